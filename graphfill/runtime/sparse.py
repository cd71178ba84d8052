"""Sparse rows in CSR form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import kernel, prefetch_item


@dataclass(frozen=True)
class Sparse:
    """Row `i` holds `values[indptr[i]:indptr[i + 1]]` at the same slice of `indices`."""

    indptr: np.ndarray  # [rows + 1] int64
    indices: np.ndarray  # [entries] int32
    values: np.ndarray  # [entries] float32

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: np.ndarray) -> Sparse:
        indptr = offsets(self.indptr[rows + 1] - self.indptr[rows])
        return Sparse(
            indptr,
            take_ragged(self.indptr, self.indices, rows, indptr),
            take_ragged(self.indptr, self.values, rows, indptr),
        )

    @classmethod
    def from_entries(cls, rows: np.ndarray, indices: np.ndarray, count: int) -> Sparse:
        """`count` rows with a one at each (row, index). A repeated pair counts once."""
        rows, indices = sorted_pairs(rows, indices)
        indptr = offsets(np.bincount(rows, minlength=count))
        return cls(indptr, indices, np.ones(len(indices), np.float32))

    @classmethod
    def concatenate(cls, parts: Sequence[Sparse]) -> Sparse:
        return cls(
            offsets(np.concatenate([part.sizes for part in parts])),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.values for part in parts]),
        )

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.indptr)

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes + self.values.nbytes

    def dense(self, width: int) -> np.ndarray:
        return _dense(self.indptr, self.indices, self.values, width)

    def renumber(self, rows: np.ndarray, mapping: np.ndarray, keep: np.ndarray) -> Sparse:
        """These rows, with each index mapped. Those that map to -1 are dropped, and so are all
        where `keep` is false."""
        return Sparse(*_renumber(self.indptr, self.indices, self.values, rows, mapping, keep))


def offsets(sizes: np.ndarray) -> np.ndarray:
    """Where each run starts, and where the last one ends."""
    indptr = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=indptr[1:])
    return indptr


def spans(indptr: np.ndarray, entries: int) -> list[tuple[int, int]]:
    """The rows of a CSR matrix in runs of about so many entries, as (start, stop)."""
    cuts = indptr.searchsorted(np.arange(entries, indptr[-1], entries))
    return list(pairwise(np.unique([0, *cuts, len(indptr) - 1]).tolist()))


def merge_arrays(parts: Sequence[np.ndarray], positions: np.ndarray) -> np.ndarray:
    """`np.concatenate(parts)[positions]` in one copy. Each row's position must come once."""
    if parts[0].ndim == 1:
        return np.concatenate(parts).take(positions)
    out = reused((len(positions), parts[0].shape[1]), parts[0].dtype)
    targets, done = np.empty(len(positions), np.int64), 0
    targets[positions] = np.arange(len(positions))
    for part in parts:
        _scatter_rows(part.view(np.uint8), targets[done:], out.view(np.uint8))
        done += len(part)
    return out


@kernel
def _scatter_rows(rows: np.ndarray, targets: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        source, target = rows[i], out[targets[i]]
        for k in range(len(source)):
            target[k] = source[k]


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each pair of non-negative 32-bit integers as one number, which sorts as the pair does."""
    codes = first.astype(np.int64)
    codes <<= 32
    codes |= second
    return codes


def sorted_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs of two arrays of non-negative 32-bit integers, in order."""
    keys = pair_codes(first, second)
    keys.sort()
    fresh = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=fresh[1:])
    halves = keys[fresh].view(np.int32)
    return halves[1::2].copy(), halves[::2].copy()


@kernel
def take_ragged(
    indptr: np.ndarray, items: np.ndarray, rows: np.ndarray, out_indptr: np.ndarray
) -> np.ndarray:
    out = np.empty(out_indptr[-1], items.dtype)
    for i, row in enumerate(rows):
        source = items[indptr[row] : indptr[row + 1]]
        target = out[out_indptr[i] : out_indptr[i + 1]]
        for k in range(len(source)):
            target[k] = source[k]
    return out


@kernel
def _dense(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    out = np.zeros((len(indptr) - 1, width), np.float32)
    for row, target in enumerate(out):
        for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            target[np.uint32(indices[k])] = values[k]
    return out


@kernel
def _renumber(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    mapping: np.ndarray,
    keep: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    out_indptr, most = np.zeros(len(rows) + 1, np.int64), 0
    for i, row in enumerate(rows):
        most += keep[i] * (indptr[row + 1] - indptr[row])
    out_indices = np.empty(most, np.int32)
    out_values = np.empty(most, np.float32)
    count = np.uint64(0)
    for i, row in enumerate(rows):
        ahead = np.uint64(indptr[rows[min(i + 4, len(rows) - 1)]])
        prefetch_item(indices, ahead)
        prefetch_item(values, ahead)
        if keep[i]:
            for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                index = mapping[np.uint32(indices[k])]
                out_indices[count] = index
                out_values[count] = values[k]
                count += np.uint64(index >= 0)
        out_indptr[i + 1] = count
    return out_indptr, out_indices[: out_indptr[-1]], out_values[: out_indptr[-1]]
