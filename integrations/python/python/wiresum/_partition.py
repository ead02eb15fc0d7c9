"""Splitting a matrix's columns between the ranks of a group, and putting their weights together."""

import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import UsageError
from ._native import Group, Shard

# Dense rows are converted about this many values at a time, so that X is copied only once.
_BLOCK = 1 << 20
_SMALLEST = float(np.finfo(np.float32).smallest_normal)


class ColumnPartition:
    """One rank's share of `matrix`, which is a NumPy array or a SciPy CSR matrix.

    `tolerance` is the error that rounding a value to `float32` may leave in a large matrix.
    """

    def __init__(self, matrix: Any, group: Group | None, tolerance: float) -> None:
        self.group = group
        rank, ranks = (group.rank, group.world_size) if group else (0, 1)
        dense = isinstance(matrix, np.ndarray)
        if not dense and not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        if tolerance < _SMALLEST:
            _refuse_underflow(matrix)
        rounding = (matrix.size, tolerance)
        self.bounds = _bounds(matrix, ranks)
        start, end = self.bounds[rank : rank + 2]
        own = matrix[:, start:end] if ranks > 1 else matrix
        if dense:
            self.shard = Shard.dense(start, len(own), end - start, _blocks(own), rounding)
        else:
            self.shard = Shard.sparse(start, end - start, *_csr_arrays(own), rounding)
        self.fingerprint = _fingerprint(matrix) if ranks > 1 else 0

    def gather_weights(self, weights: bytes, outputs: int) -> NDArray[np.float64]:
        """All ranks' weights, outputs × features, from this rank's."""
        own = np.frombuffer(weights, np.float64)
        parts = []
        for rank, (start, end) in enumerate(pairwise(self.bounds)):
            part = np.empty((outputs, end - start), np.float64)
            if self.group is None or rank == self.group.rank:
                part[:] = own.reshape(part.shape)
            if self.group is not None:
                self.group.broadcast(part, rank)
            parts.append(part)
        return np.hstack(parts)


def _bounds(matrix: Any, ranks: int) -> list[int]:
    """Where each rank's columns start, and where the last one's end."""
    features = matrix.shape[1]
    if ranks == 1 or isinstance(matrix, np.ndarray):
        return [features * rank // ranks for rank in range(ranks + 1)]
    # A column costs its stored values, and one more for its weight.
    work = np.cumsum(np.bincount(matrix.indices, minlength=features) + 1)
    shares = work[-1] * np.arange(ranks + 1) // ranks
    return [int(bound) for bound in np.searchsorted(work, shares, side="right")]


def _refuse_underflow(matrix: Any) -> None:
    if isinstance(matrix, np.ndarray):
        sizes = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
    else:
        sizes = np.zeros(matrix.shape[1])
        np.maximum.at(sizes, matrix.indices, np.abs(matrix.data))
    for column in np.flatnonzero((sizes > 0) & (sizes < _SMALLEST)):
        raise UsageError(f"column {column} of X is too small for float32; scale that feature")


def _contiguous(values: NDArray[Any]) -> NDArray[np.floating]:
    return np.require(values, values.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])


def _blocks(dense: NDArray[Any]) -> Iterator[NDArray[np.floating]]:
    rows = 1 + _BLOCK // max(dense.shape[1], 1)
    return (_contiguous(dense[start : start + rows]) for start in range(0, len(dense), rows))


def _csr_arrays(sparse: Any) -> tuple[NDArray[np.uint64], NDArray[np.uint32], NDArray[np.floating]]:
    offsets, indices = sparse.indptr.astype(np.uint64), sparse.indices.astype(np.uint32)
    return offsets, indices, _contiguous(sparse.data)


def _fingerprint(matrix: Any) -> int:
    """Tells apart ranks that were given different data."""
    checksum = 0
    for piece in _blocks(matrix) if isinstance(matrix, np.ndarray) else _csr_arrays(matrix):
        checksum = zlib.crc32(piece.data, checksum)
    return int(matrix.shape[1]) << 32 | checksum
