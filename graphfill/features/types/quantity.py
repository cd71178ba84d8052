"""What numbers and vectors have in common: their cells hold real values, which are standardised."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.features.types.base import ColumnType, Encoder
from graphfill.features.types.moments import Moments
from graphfill.ops.gather import gather_scaled
from graphfill.runtime.arrow import is_text, pieces
from graphfill.runtime.budget import Budget
from graphfill.runtime.buffers import reused
from graphfill.schema import Column
from graphfill.store.columns import Cells

if TYPE_CHECKING:
    from graphfill.ops.likelihoods import Likelihood


@dataclass(frozen=True, kw_only=True)
class Quantity(ColumnType):
    """An encoded value is `(value - shift) / scale`."""

    shift: np.ndarray  # [width] float64
    scale: np.ndarray  # [width] float64
    bounds: np.ndarray  # [2, width] float32, encoded: the least and greatest values seen

    @staticmethod
    def standardized(column: Column, moments: Moments) -> dict[str, Any]:
        """The fields that give each dimension of a dense column mean 0 and variance 1."""
        shift, scale = moments.mean, np.where(moments.variance > 0, np.sqrt(moments.variance), 1)
        return {
            "column": column,
            "cells": moments.cells,
            "density": 1.0,
            "mean": np.zeros(column.width, np.float32),
            "shift": shift,
            "scale": scale,
            "bounds": ((moments.extremes - shift) / scale).astype(np.float32),
        }

    def encoder(self, vocabulary: Sequence[str]) -> Encoder:
        return Standardizing(self.shift, self.scale)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        return encoded * self.scale + self.shift

    def likelihood(self, paper: bool = False) -> Likelihood:
        from graphfill.ops.likelihoods import Gaussian

        return Gaussian(self.mean, self.bounds, predicted=len(self.shift))


class Standardizing(Encoder):
    def __init__(self, shift: np.ndarray, scale: np.ndarray) -> None:
        self.shift, self.factor = self.affine = shift, 1 / scale

    def __call__(self, cells: Cells, rows: np.ndarray, visible: np.ndarray) -> Cells:
        return self.scaled(np.asarray(cells.matrix), rows, self.usable(cells, rows) & visible)

    def scaled(self, matrix: np.ndarray, rows: np.ndarray, known: np.ndarray) -> Cells:
        out = reused((len(rows), matrix.shape[1]))
        shift, factor = self.shift.astype(matrix.dtype), self.factor.astype(matrix.dtype)
        gather_scaled(matrix, rows, known, shift, factor, out)
        return Cells(known, out)


def to_cells(
    values: pa.ChunkedArray,
    entries: Callable[[pa.Array], pa.Array],
    width: int,
    dtype: type,
    budget: Budget,
) -> Cells:
    """A dense matrix. `entries` gives some known cells' numbers, end to end, perhaps as text."""
    matrix, start = budget.zeros((len(values), width), dtype), 0
    for run in pieces(values):
        rows, known = matrix[start : start + len(run)], np.asarray(run.is_valid())
        if known.any():
            flat = entries(run.drop_null())
            flat = pc.utf8_trim_whitespace(flat) if is_text(flat.type) else flat
            flat = flat.cast(pa.from_numpy_dtype(dtype), safe=False)
            rows[known] = flat.to_numpy(zero_copy_only=False).reshape(known.sum(), width)
        if len(bad := np.argwhere(~np.isfinite(rows))):
            value = rows[tuple(bad[0])]
            raise ValueError(f"row {start + bad[0, 0] + 1} holds {value}, which is not finite")
        start += len(run)
    return Cells(values.is_valid().to_numpy(), matrix)
