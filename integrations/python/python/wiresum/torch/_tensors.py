"""The collectives on tensors, in terms of those on arrays. Each blocks until it is done."""

import os
from typing import TYPE_CHECKING, Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributed import ReduceOp

from .._errors import UsageError
from .._native import Group

if TYPE_CHECKING:
    from .._native import _Op

_PRECISION = "WIRESUM_TORCH_PRECISION"
# "auto" keeps sums of up to this many elements exact: one round trip is worth the extra traffic.
_AUTO_THRESHOLD = 1024

_OPS: dict[int, "_Op"] = {
    ReduceOp.SUM.value: "sum",
    ReduceOp.AVG.value: "sum",
    ReduceOp.PRODUCT.value: "prod",
    ReduceOp.MIN.value: "min",
    ReduceOp.MAX.value: "max",
    ReduceOp.BAND.value: "band",
    ReduceOp.BOR.value: "bor",
    ReduceOp.BXOR.value: "bxor",
}
_AVERAGE = ReduceOp.AVG.value
# These are reduced as float32, and rounded once.
_HALF_FLOATS = (torch.float16, torch.bfloat16)
_FLOATS = (torch.float32, *_HALF_FLOATS, torch.float64)
_REDUCIBLE = frozenset(
    [*_FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
)


def check(tensor: Tensor) -> None:
    if not tensor.is_cpu:
        raise UsageError(f"the wiresum backend takes CPU tensors, but one is on {tensor.device}")
    if tensor.layout is not torch.strided:
        raise UsageError(f"the wiresum backend takes dense tensors, but one is {tensor.layout}")


def check_reducible(tensor: Tensor, op: int) -> None:
    check(tensor)
    if tensor.dtype not in _REDUCIBLE:
        raise UsageError(f"the wiresum backend cannot reduce tensors of {tensor.dtype}")
    if op not in _OPS:
        name = ReduceOp.RedOpType(op).name
        raise UsageError(f"the wiresum backend does not have ReduceOp.{name}")
    if op == _AVERAGE and tensor.dtype not in _FLOATS:
        raise UsageError(f"ReduceOp.AVG is for floats, not {tensor.dtype}; sum them and divide")


def check_parts(parts: list[Tensor], like: Tensor, count: int) -> None:
    """`parts` must be `count` tensors that could each hold `like`."""
    if len(parts) != count:
        raise UsageError(f"the list must have a tensor for each of {count} ranks, not {len(parts)}")
    for part in parts:
        check_size(part, like, 1)


def check_size(whole: Tensor, like: Tensor, count: int) -> None:
    """`whole` must be able to hold `like`, `count` times over."""
    check(whole)
    check(like)
    if (whole.dtype, whole.numel()) != (like.dtype, count * like.numel()):
        raise UsageError(
            f"this call needs a tensor of {count * like.numel()} × {like.dtype}, "
            f"but was given {whole.numel()} × {whole.dtype}"
        )


def block_scaling_thresholds() -> dict[torch.dtype, int]:
    """For each type whose sums may be block-scaled, the most elements that are summed exactly."""
    choice = os.environ.get(_PRECISION) or "exact"
    limits: dict[str, dict[torch.dtype, int]] = {
        "exact": {},
        "auto": {torch.float32: _AUTO_THRESHOLD},
        "block": {torch.float32: 0, torch.float64: 0},
    }
    if choice not in limits:
        raise UsageError(f"{_PRECISION} is {choice!r}; use exact, auto or block")
    return limits[choice]


class TensorOps:
    """A group's calls on tensors that have passed the checks above."""

    def __init__(self, group: Group, thresholds: dict[torch.dtype, int]) -> None:
        self._group = group
        self._size = group.world_size
        self._thresholds = thresholds if self._size > 1 else {}

    def allreduce(self, tensor: Tensor, op: int) -> None:
        if tensor.requires_grad:
            tensor = tensor.detach()
        work = (tensor.float() if tensor.dtype in _HALF_FLOATS else tensor).contiguous()
        array, name = work.numpy(), _OPS[op]
        block = name == "sum" and array.size > self._thresholds.get(work.dtype, array.size)
        self._group.allreduce(array, name, "block" if block else "exact")
        if op == _AVERAGE:
            work.div_(self._size)
        if work is not tensor:
            tensor.copy_(work)

    def reduced(self, parts: list[Tensor], op: int) -> Tensor:
        """The reduction of `parts`, laid end to end, which stay as they are."""
        whole = _concatenated(parts)
        self.allreduce(whole, op)
        return whole

    def broadcast(self, tensor: Tensor, root: int) -> None:
        work = _contiguous(tensor)
        self._group.broadcast(_bytes(work), root)
        if work.data_ptr() != tensor.data_ptr():
            fill(tensor, work)

    def gathered(self, tensor: Tensor) -> Tensor:
        """Every rank's `tensor`, a row each."""
        rows = torch.empty((self._size, tensor.numel()), dtype=tensor.dtype, device="cpu")
        self._group.allgather(_bytes(_contiguous(tensor)), _bytes(rows))
        return rows

    def scattered(self, parts: list[Tensor], like: Tensor, root: int) -> Tensor:
        """The root's `parts`, end to end. Other ranks pass none."""
        whole = _concatenated(parts) if parts else like.new_empty(self._size * like.numel())
        self.broadcast(whole, root)
        return whole


def fill(target: Tensor, values: Tensor) -> None:
    target.detach().copy_(values.view(target.shape))


def _concatenated(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.detach().reshape(-1) for part in parts])


def _contiguous(tensor: Tensor) -> Tensor:
    """The tensor with its values in order in memory: itself, if they are."""
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def _bytes(contiguous: Tensor) -> NDArray[Any]:
    # A contiguous tensor of one element or none may have any stride, which `view` would refuse.
    return contiguous.as_strided([contiguous.numel()], [1]).view(torch.uint8).numpy()
