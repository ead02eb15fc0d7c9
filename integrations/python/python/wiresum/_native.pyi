from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Literal, Self, TypeAlias, TypedDict, TypeVar, final, type_check_only

import numpy as np
from numpy.typing import NDArray

__all__ = ["Group", "Shard", "__version__", "default_user", "rounding_tolerance", "train"]
__version__: str

_Element = TypeVar("_Element", bound=np.generic)
_Op: TypeAlias = Literal["sum", "prod", "min", "max", "band", "bor", "bxor", "land", "lor", "lxor"]
_Precision: TypeAlias = Literal["exact", "block"]

@final
class Group:
    def __new__(
        cls,
        *,
        switch: str | None = None,
        job: str | None = None,
        user: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        transport: Literal["udp", "afxdp", "dpdk", "verbs"] | None = None,
        iface: str | None = None,
        timeout: float | None = None,
        key_file: str | PathLike[str] | None = None,
        call_timeout: float | None = None,
    ) -> Self: ...
    call_timeout: float | None
    @property
    def rank(self) -> int: ...
    @property
    def world_size(self) -> int: ...
    @property
    def engine(self) -> str: ...
    @property
    def combines_floats_in_switch(self) -> bool: ...
    @property
    def closed(self) -> bool: ...
    def allreduce(
        self, array: NDArray[Any], op: _Op = "sum", precision: _Precision = "exact"
    ) -> None: ...
    def reduce(self, array: NDArray[Any], op: _Op = "sum", root: int = 0) -> None: ...
    def reduce_scatter(
        self, array: NDArray[_Element], op: _Op = "sum", out: NDArray[_Element] | None = None
    ) -> NDArray[_Element]: ...
    def broadcast(self, array: NDArray[Any], root: int = 0) -> None: ...
    def allgather(
        self, array: NDArray[_Element], out: NDArray[_Element] | None = None
    ) -> NDArray[_Element]: ...
    def barrier(self) -> None: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Shard:
    @staticmethod
    def dense(
        first: int,
        rows: int,
        columns: int,
        blocks: Iterable[NDArray[np.floating]],
        rounding: tuple[int, float],
    ) -> Shard: ...
    @staticmethod
    def sparse(
        first: int,
        columns: int,
        offsets: NDArray[np.uint64],
        indices: NDArray[np.uint32],
        values: NDArray[np.floating],
        rounding: tuple[int, float],
    ) -> Shard: ...

@type_check_only
class _Fitted(TypedDict):
    weights: bytes
    bias: list[float]
    objective: float
    epochs: int
    shortfall: str | None

def default_user() -> str: ...
def rounding_tolerance(l2: float) -> float: ...
def train(
    shard: Shard,
    targets: NDArray[np.uint32] | NDArray[np.float64],
    classes: int,
    parameters: Mapping[str, object],
    fingerprint: int,
    group: Group | None,
) -> _Fitted: ...
