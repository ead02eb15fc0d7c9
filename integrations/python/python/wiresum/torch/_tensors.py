"""The collectives on tensors, in terms of those on arrays. Each blocks until it is done."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributed import ReduceOp

from .._errors import UsageError
from .._native import Group

if TYPE_CHECKING:
    from .._native import _Op

_PRECISION = "WIRESUM_TORCH_PRECISION"
# "auto" keeps sums of up to this many elements exact, which takes one round trip and not two:
# where ranks add the floats themselves, and where the switch adds them in XDP, with no FPU.
_AUTO_AT_RANKS = 1024
_AUTO_IN_XDP = 4096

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
_HALF_FLOATS = (torch.float16, torch.bfloat16)
# NumPy has no bfloat16, so the extension knows its bits by this type.
_BFLOAT16 = np.dtype([("bfloat16", "u2")])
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


def as_real(tensor: Tensor, op: int) -> Tensor:
    """A complex tensor's pairs of floats, for a sum. PyTorch does this only for `all_reduce`."""
    is_complex_sum = tensor.is_complex() and _OPS.get(op) == "sum"
    return torch.view_as_real(tensor) if is_complex_sum else tensor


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


def precision() -> str:
    choice = os.environ.get(_PRECISION) or "exact"
    if choice not in ("exact", "auto", "block"):
        raise UsageError(f"{_PRECISION} is {choice!r}; use exact, auto or block")
    return choice


def _block_scaling_thresholds(choice: str, group: Group) -> dict[torch.dtype, int]:
    """For each type whose sums may be block-scaled, the most elements that are summed exactly."""
    is_exact_fastest = group.combines_floats_in_switch and group.engine != "xdp"
    if choice == "exact" or group.world_size == 1 or (choice == "auto" and is_exact_fastest):
        return {}
    if choice == "block":
        return dict.fromkeys(_FLOATS, 0)
    most = _AUTO_IN_XDP if group.combines_floats_in_switch else _AUTO_AT_RANKS
    return dict.fromkeys([torch.float32, *_HALF_FLOATS], most)


class TensorOps:
    """A group's calls on tensors that have passed the checks above."""

    def __init__(self, group: Group, precision: str) -> None:
        self._group = group
        self._rank, self._size = group.rank, group.world_size
        self._thresholds = _block_scaling_thresholds(precision, group)

    def _is_scaled(self, tensor: Tensor, op: int) -> bool:
        most = self._thresholds.get(tensor.dtype)
        return most is not None and _OPS[op] == "sum" and tensor.numel() > most

    def _finish(self, output: Tensor, result: Tensor, op: int) -> None:
        if op == _AVERAGE:
            result.div_(self._size)
        if result is not output and result.data_ptr() != output.data_ptr():
            fill(output, result)

    def allreduce(self, tensor: Tensor, op: int) -> None:
        block = self._is_scaled(tensor, op)
        work = _operand(tensor, op, block)
        self._group.allreduce(_numbers(work), _OPS[op], "block" if block else "exact")
        self._finish(tensor, work, op)

    def reduce(self, tensor: Tensor, op: int, root: int) -> None:
        if self._is_scaled(tensor, op):
            self.allreduce(tensor if self._rank == root else tensor.detach().clone(), op)
            return
        work = _operand(tensor, op)
        self._group.reduce(_numbers(work), _OPS[op], root)
        if self._rank == root:
            self._finish(tensor, work, op)

    def reduce_scatter(self, output: Tensor, parts: list[Tensor], op: int) -> None:
        """Reduces `parts`, laid end to end, which stay as they are."""
        whole = _concatenated(parts) if len(parts) > 1 else parts[0].detach().reshape(-1)
        if self._is_scaled(whole, op):
            whole = whole.clone()
            self.allreduce(whole, op)
            fill(output, self._own_part(whole))
            return
        work = _operand(output, op)
        self._group.reduce_scatter(_numbers(_operand(whole, op)), _OPS[op], _numbers(work))
        self._finish(output, work, op)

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

    def scatter(self, output: Tensor, parts: list[Tensor], root: int) -> None:
        """Only the root passes `parts`."""
        whole = _concatenated(parts) if parts else output.new_empty(self._size * output.numel())
        self.broadcast(whole, root)
        fill(output, self._own_part(whole))

    def _own_part(self, whole: Tensor) -> Tensor:
        return whole.view(self._size, whole.numel() // self._size)[self._rank]


def fill(target: Tensor, values: Tensor) -> None:
    target.detach().copy_(values.view(target.shape))


def _concatenated(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.detach().reshape(-1) for part in parts])


def _operand(tensor: Tensor, op: int, block: bool = False) -> Tensor:
    """The tensor as it travels: itself, if it can."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    # A sum that was rounded to 16 bits might overflow, and its mean would be rounded twice.
    if tensor.dtype in _HALF_FLOATS and (block or op == _AVERAGE):
        tensor = tensor.float()
    return tensor.contiguous()


def _numbers(contiguous: Tensor) -> NDArray[Any]:
    if contiguous.dtype is torch.bfloat16:
        return contiguous.view(torch.int16).numpy().view(_BFLOAT16)
    return contiguous.numpy()


def _contiguous(tensor: Tensor) -> Tensor:
    """The tensor with its values in order in memory: itself, if they are."""
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def _bytes(contiguous: Tensor) -> NDArray[Any]:
    # A contiguous tensor of one element or none may have any stride, which `view` would refuse.
    return contiguous.as_strided([contiguous.numel()], [1]).view(torch.uint8).numpy()
