"""Registers the backend's name. `import torch` calls this through an entry point, in every program
of an environment that has the package, so the backend itself is imported only when it is used."""

from typing import Any


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "WIRESUM"):
        dist.Backend.register_backend("wiresum", _create, extended_api=True, devices=["cpu"])


def _create(options: Any, _backend_options: object) -> object:
    from .torch._process_group import ProcessGroup

    return ProcessGroup(options)
