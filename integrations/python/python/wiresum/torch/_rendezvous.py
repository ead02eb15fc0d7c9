"""How the ranks of a process group agree on a job's name and user, through PyTorch's store.

The store outlives a group, and under torchrun a crash too, so any key with a fixed name may be
stale. Each rank therefore writes a fresh nonce under its fixed key, and trusts only the answer to
that. Polling, unlike `Store.wait`, heeds Ctrl-C.
"""

import secrets
import time
from collections.abc import Callable

from torch.distributed import Store

from .._errors import Error
from .._native import default_user

_MAX_BACKOFF = 0.05


def agree_on_job(store: Store, rank: int, size: int, seconds: float) -> tuple[str, str]:
    """Returns the same new name on all ranks, once all have come, and rank 0's user.

    Login names may differ between hosts, as in containers.
    """
    deadline = time.monotonic() + seconds
    name = _lead(store, size, deadline) if rank == 0 else _follow(store, rank, deadline)
    return f"torch-{name}", store.get(f"{name}/0").decode()


def _lead(store: Store, size: int, deadline: float) -> str:
    name, missing = secrets.token_hex(8), set(range(1, size))

    def all_have_come() -> bool:
        for rank in sorted(missing):
            if store.check([f"{name}/{rank}"]):
                missing.remove(rank)
            elif store.check([f"nonce/{rank}"]):
                store.set(f"answer/{store.get(f'nonce/{rank}').decode()}", name)
        return not missing

    if not _poll(all_have_come, deadline):
        raise _timed_out(min(missing))
    store.set(f"{name}/0", default_user())
    return name


def _follow(store: Store, rank: int, deadline: float) -> str:
    nonce = secrets.token_hex(8)
    store.set(f"nonce/{rank}", nonce)
    if not _poll(lambda: store.check([f"answer/{nonce}"]), deadline):
        raise _timed_out(0)
    name = store.get(f"answer/{nonce}").decode()
    store.set(f"{name}/{rank}", "")
    if not _poll(lambda: store.check([f"{name}/0"]), deadline):
        raise Error("not all ranks made the process group within its timeout; rank 0 says which")
    return name


def _poll(condition: Callable[[], bool], deadline: float) -> bool:
    backoff = 0.001
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(backoff)
        backoff = min(2 * backoff, _MAX_BACKOFF)
    return True


def _timed_out(rank: int) -> Error:
    return Error(f"rank {rank} did not make the process group within its timeout", rank)
