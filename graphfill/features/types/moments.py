"""Sums over a column's known cells, which workers compute apart and add up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphfill.runtime.jit import kernel
from graphfill.runtime.sparse import Sparse
from graphfill.store.columns import Cells


@dataclass(frozen=True)
class Moments:
    origin: np.ndarray  # [width]. Dense values are summed less this, to keep their precision.
    cells: int
    entries: int  # that are stored
    empty: int  # cells without entries
    whole: bool  # whether all entries are whole numbers. It is not checked for dense vectors.
    sums: np.ndarray  # [width]
    squares: np.ndarray  # [width]
    row_fractions: np.ndarray  # [width], of a sparse column: the sum of 1 / the row's entries
    least: np.ndarray  # [width], or for a sparse column [1]
    greatest: np.ndarray

    @staticmethod
    def about(width: int, sample: Cells) -> Callable[[Cells], Moments]:
        """A function that gives any cells' moments, with the sample's first cell as the origin."""
        if isinstance(sample.matrix, Sparse):
            return partial(_of_sparse, width)
        known = sample.matrix[sample.known]
        return partial(_of_dense, known[0].astype(np.float64) if len(known) else np.zeros(width))

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            self.origin,
            self.cells + other.cells,
            self.entries + other.entries,
            self.empty + other.empty,
            self.whole and other.whole,
            self.sums + other.sums,
            self.squares + other.squares,
            self.row_fractions + other.row_fractions,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
        )

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.sums / max(self.cells, 1)

    @property
    def variance(self) -> np.ndarray:
        count = max(self.cells, 1)
        return np.maximum(self.squares / count - (self.sums / count) ** 2, 0)

    @property
    def extremes(self) -> np.ndarray:
        return np.stack([self.least, self.greatest])


def _of_sparse(width: int, cells: Cells) -> Moments:
    matrix = cells.matrix
    assert isinstance(matrix, Sparse)
    values, sizes = matrix.values.astype(np.float64), matrix.sizes
    terms = values, values**2, 1 / np.repeat(sizes, sizes)
    sums, squares, row_fractions = (np.bincount(matrix.indices, term, width) for term in terms)
    return Moments(
        origin=np.zeros(1),
        cells=int(cells.known.sum()),
        entries=len(values),
        empty=int(np.count_nonzero(cells.known & (sizes == 0))),
        whole=bool((values == np.rint(values)).all()),
        sums=sums,
        squares=squares,
        row_fractions=row_fractions,
        least=values.min(initial=0, keepdims=True),
        greatest=values.max(initial=0, keepdims=True),
    )


def _of_dense(origin: np.ndarray, cells: Cells) -> Moments:
    count, matrix = int(cells.known.sum()), np.asarray(cells.matrix)
    whole = len(origin) == 1 and not (matrix[cells.known] % 1).any()
    sums, squares, least, greatest = _dense_sums(matrix, cells.known, origin)
    entries = count * len(origin)
    return Moments(origin, count, entries, 0, whole, sums, squares, np.zeros(1), least, greatest)


@kernel
def _dense_sums(matrix: np.ndarray, known: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """[4, width]: the sums, the sums of squares, the least and the greatest."""
    out = np.zeros((4, len(origin)))
    sums, squares, least, greatest = out[0], out[1], out[2], out[3]
    least[:] = greatest[:] = origin
    for row in np.flatnonzero(known):
        for k in range(len(origin)):
            value = matrix[row, k] - origin[k]
            sums[k] += value
            squares[k] += value * value
            least[k] = min(least[k], matrix[row, k])
            greatest[k] = max(greatest[k], matrix[row, k])
    return out
