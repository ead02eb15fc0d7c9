"""The process group that PyTorch calls, from Python and from DDP's C++."""

# The base class's methods have further overloads, which it turns into calls of these.
# mypy: disable-error-code="override,assignment"

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn
from weakref import WeakSet

import torch.distributed as dist
from torch import Tensor

from .._errors import Error, UsageError
from .._native import Group
from ._rendezvous import agree_on_job
from ._tensors import (
    TensorOps,
    as_real,
    check,
    check_parts,
    check_reducible,
    check_size,
    fill,
    precision,
)
from ._work import Call, Worker

_NO_SWITCH = (
    "the wiresum backend needs a switch: set WIRESUM_SWITCH and WIRESUM_KEY_FILE to those of a "
    "running `wiresum switch`, or start this script with `wiresum run -n N -- python ...`"
)
# The library's default, least and greatest limits on a rank's silence, in seconds.
_LIVENESS_TIMEOUT, _MIN_TIMEOUT, _MAX_TIMEOUT = 30.0, 0.1, 30 * 86_400.0
_groups: WeakSet[Group] = WeakSet()


def _check_switchml(size: int) -> None:
    """Such a switch gives way to the next job. Only all ranks together know that it has none."""
    is_part = dist.is_initialized() and size < dist.get_world_size()
    if is_part or not all(group.closed for group in _groups):
        raise UsageError(
            "switchml has one job at a time, so there can be one wiresum process group, of all "
            'ranks; make others with torch.distributed.new_group(backend="gloo")'
        )


def _unsupported(what: str) -> Callable[..., NoReturn]:
    def refuse(*_arguments: object, **_keywords: object) -> NoReturn:
        raise UsageError(
            f"the wiresum backend does not have {what}; make such calls on a group from "
            'torch.distributed.new_group(backend="gloo")'
        )

    return refuse


class ProcessGroup(dist.ProcessGroup):
    """One job on the switch. Each method checks its arguments at once, and queues the rest."""

    def __init__(self, options: Any) -> None:
        self._rank, self._size = options.group_rank, options.group_size
        super().__init__(self._rank, self._size)  # type: ignore[call-arg]
        if not os.environ.get("WIRESUM_SWITCH"):
            raise UsageError(_NO_SWITCH)
        longest_silence = _LIVENESS_TIMEOUT
        if os.environ.get("WIRESUM_PROTOCOL") == "switchml":
            _check_switchml(self._size)
            # With no heartbeats, a rank that computes is as silent as a dead one.
            longest_silence = _MAX_TIMEOUT
        choice, seconds = precision(), options.timeout.total_seconds()
        liveness_timeout = max(min(seconds, longest_silence), _MIN_TIMEOUT)
        job, user = agree_on_job(options.store, self._rank, self._size, seconds)
        self._group = Group(
            job=job,
            user=user,
            rank=self._rank,
            world_size=self._size,
            timeout=None if os.environ.get("WIRESUM_TIMEOUT") else liveness_timeout,
        )
        _groups.add(self._group)
        self._timeout: float = max(seconds, _MIN_TIMEOUT)
        self._name: str = options.group_id
        self._global_ranks: list[int] = options.global_ranks_in_group
        self._ops = TensorOps(self._group, choice)
        self._worker = Worker()
        # A thread that is inside PyTorch when the interpreter ends would abort the process.
        atexit.register(self.abort)

    def _submit(self, call: Call, tensors: list[Tensor], opts: Any) -> dist.Work:
        timeout = _timeout(opts) or self._timeout

        def naming_global_ranks() -> None:
            self._group.call_timeout = timeout
            try:
                call()
            except Error as error:
                if error.rank is None or not self._global_ranks:
                    raise
                rank = self._global_ranks[error.rank]
                raise Error(f"{error}; that is global rank {rank}", rank) from None

        return self._worker.submit(naming_global_ranks, tensors, getattr(opts, "asyncOp", True))

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        tensors, op = _as_list(tensors), _op(opts)
        for tensor in tensors:
            check_reducible(tensor, op)

        def call() -> None:
            for tensor in tensors:
                self._ops.allreduce(tensor, op)

        return self._submit(call, tensors, opts)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        op = _op(opts)
        [tensor] = [as_real(tensor, op) for tensor in tensors]
        check_reducible(tensor, op)
        root = self._root(opts)
        return self._submit(lambda: self._ops.reduce(tensor, op, root), tensors, opts)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        [tensor], root = _as_list(tensors), self._root(opts)
        check(tensor)
        return self._submit(lambda: self._ops.broadcast(tensor, root), [tensor], opts)

    def allgather(
        self, outputs: list[list[Tensor]], tensors: list[Tensor], opts: Any = None
    ) -> dist.Work:
        check_parts(outputs[0], tensors[0], self._size)
        return self._gather(outputs[0], tensors[0], opts)

    def gather(self, outputs: list[list[Tensor]], tensors: list[Tensor], opts: Any) -> dist.Work:
        if self._root(opts) == self._rank:
            return self.allgather(outputs, tensors, opts)
        check(tensors[0])
        return self._gather([], tensors[0], opts)

    def _gather(self, parts: list[Tensor], tensor: Tensor, opts: Any) -> dist.Work:
        def call() -> None:
            for part, row in zip(parts, self._ops.gathered(tensor), strict=False):
                fill(part, row)

        return self._submit(call, parts, opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> dist.Work:
        check_size(output, tensor, self._size)
        return self._submit(lambda: fill(output, self._ops.gathered(tensor)), [output], opts)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> dist.Work:
        [output], root = outputs, self._root(opts)
        parts = inputs[0] if root == self._rank else []
        check(output)
        check_parts(parts, output, self._size if root == self._rank else 0)
        return self._submit(lambda: self._ops.scatter(output, parts, root), [output], opts)

    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None
    ) -> dist.Work:
        check_parts(inputs[0], outputs[0], self._size)
        return self._reduce_scatter(outputs[0], inputs[0], opts)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> dist.Work:
        check_size(tensor, output, self._size)
        return self._reduce_scatter(output, [tensor], opts)

    def _reduce_scatter(self, output: Tensor, parts: list[Tensor], opts: Any) -> dist.Work:
        op = _op(opts)
        real, *parts = (as_real(tensor, op) for tensor in [output, *parts])
        check_reducible(real, op)
        return self._submit(lambda: self._ops.reduce_scatter(real, parts, op), [output], opts)

    def barrier(self, opts: Any = None) -> dist.Work:
        return self._submit(self._group.barrier, [], opts)

    # Their names in earlier releases of PyTorch.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single

    send = recv = recv_anysource = _unsupported("send and recv")
    alltoall = alltoall_base = all_to_all_single = _unsupported("all_to_all")
    allgather_coalesced = all_gather_single_coalesced = _unsupported("coalesced gathers")
    reduce_scatter_single_coalesced = _unsupported("coalesced scatters")

    def _root(self, opts: Any) -> int:
        root: int = getattr(opts, "rootRank", opts)
        if not 0 <= root < self._size:
            raise UsageError(f"the root is rank {root}, but the group has {self._size} ranks")
        return root

    def set_timeout(self, timeout: timedelta) -> None:
        if timeout <= timedelta(0):
            raise UsageError(f"the timeout must be above 0, but is {timeout.total_seconds()} s")
        self._timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        """Finishes the queued calls, and leaves the job."""
        self._worker.stop()
        self.abort()

    def abort(self) -> None:
        """Leaves the job, and fails the queued calls."""
        self._group.close()
        self._worker.stop()
        atexit.unregister(self.abort)

    def getBackendName(self) -> str:
        return "wiresum"

    def getGroupName(self) -> str:
        return self._name


def _as_list(tensors: Tensor | list[Tensor]) -> list[Tensor]:
    """A group's own methods also take a bare tensor, with a bare operation or root."""
    return tensors if isinstance(tensors, list) else [tensors]


def _timeout(opts: Any) -> float:
    """A call's own limit in seconds, or 0. Options without one hold a negative time."""
    timeout = getattr(opts, "timeout", opts)
    return max(timeout.total_seconds(), 0) if isinstance(timeout, timedelta) else 0


def _op(opts: Any) -> int:
    """The number of the operation in `opts`, which is options, an operation, or None for a sum."""
    op = getattr(opts, "reduceOp", opts)
    return dist.ReduceOp.SUM.value if op is None else int(getattr(op, "op", op))
