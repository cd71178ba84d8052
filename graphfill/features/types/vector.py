"""A vector: each cell holds the same number of real values, such as an embedding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.features.types.base import Calibration, Encoder, Estimate, Totals, Truth, Writer
from graphfill.features.types.lists import list_writer
from graphfill.features.types.moments import Moments
from graphfill.features.types.quantity import Quantity, to_cells
from graphfill.features.types.source import SourceColumn
from graphfill.runtime.arrow import is_real, lists_as_json
from graphfill.runtime.sparse import Sparse
from graphfill.store.columns import Attribute, Cells, Column

if TYPE_CHECKING:
    from graphfill.ops.likelihoods import Likelihood


@dataclass(frozen=True, kw_only=True)
class Vector(Quantity):
    kind: ClassVar = "vector"
    filled_by_default: ClassVar = False

    counts: bool = False  # whether it is sparse, and holds only whole, positive numbers

    @classmethod
    def recognizes(cls, source: SourceColumn) -> bool:
        """Lists of floats, or of integers that are all of one length."""
        if (lists := source.lists) is None:
            return False
        items = lists.type.value_type
        return is_real(items) or (pa.types.is_integer(items) and len(_lengths(lists)) == 1)

    @classmethod
    def parse(cls, source: SourceColumn, like: Column | None = None) -> Attribute:
        lists = source.values if source.is_blank else source.lists
        if lists is None:
            raise ValueError("its cells are not lists; --list-separator splits text")
        width, *others = [like.width if like else 1] if source.is_blank else _lengths(lists)
        if others:
            raise ValueError(f"its rows have {width} and {others[0]} entries")
        cells = to_cells(lists, pc.list_flatten, width, np.float32, source.budget)
        return Attribute(Column(source.name, cls.kind, width, sparse=False), cells)

    @classmethod
    def fit(
        cls, column: Column, vocabulary: list[str], moments: Moments, sample: Cells, is_target: bool
    ) -> Self:
        if not column.sparse:
            return cls(**cls.standardized(column, moments))
        counts = moments.whole and bool(moments.least.min() >= 0)
        # One scale for all, and no shift: zeros stay zeros, and rare dimensions stay small.
        deviation = 1.0 if counts or not moments.variance.any() else moments.variance.mean() ** 0.5
        scale = np.full(column.width, deviation)
        return cls(
            column=column,
            cells=moments.cells,
            density=moments.entries / max(moments.cells * column.width, 1),
            mean=(moments.mean / scale).astype(np.float32),
            shift=np.zeros(column.width),
            scale=scale,
            bounds=(moments.extremes / scale).astype(np.float32),
            counts=counts,
        )

    @classmethod
    def of_embeddings(cls, name: str, width: int) -> Self:
        """The statistics of a column that a model makes for itself, and that needs no scaling."""
        zeros, ones = np.zeros(width), np.ones(width)
        column, bounds = (
            Column(name, cls.kind, width, sparse=False),
            np.outer([-1, 1], ones * np.inf),
        )
        return cls(
            column=column, cells=0, density=1, mean=zeros, shift=zeros, scale=ones, bounds=bounds
        )

    def check_reads(self, column: Column, vocabulary: Sequence[str]) -> str | None:
        found, wanted = (
            f"a {'sparse' if each.sparse else 'dense'} vector of width {each.width}"
            for each in (column, self.column)
        )
        return None if found == wanted else f"is {found}, but the run was trained on {wanted}"

    def encoder(self, vocabulary: Sequence[str]) -> Encoder:
        if not self.column.sparse:
            return super().encoder(vocabulary)
        return _SparseScaling(np.arange(self.column.width, dtype=np.int32), self.scale[0])

    def likelihood(self, paper: bool = False) -> Likelihood:
        from graphfill.ops.likelihoods import Poisson

        return Poisson(self.mean, self.cells) if self.counts and not paper else super().likelihood()

    def totals(self, estimate: Estimate, truth: Truth, calibration: Calibration) -> Totals:
        true = truth.cells.matrix
        true = true.dense(self.column.width) if isinstance(true, Sparse) else true
        errors = (estimate.dense - true) * self.scale
        return {"rmse": float(np.sqrt(np.square(errors).mean(1)).sum())}

    def scores(self, totals: Totals, cells: int) -> dict[str, float]:
        """The mean of each node's RMSE, as in the papers."""
        return {"rmse": totals["rmse"] / cells}

    def predictions(
        self, estimate: Estimate, calibration: Calibration, top: int, min_score: float
    ) -> tuple[np.ndarray, dict[str, Any]]:
        _, vectors = self.fills(estimate, calibration, min_score)
        return np.arange(len(vectors)), {"value": lists_as_json(vectors)}

    def fills(
        self, estimate: Estimate, calibration: Calibration, min_score: float
    ) -> tuple[np.ndarray, pa.Array]:
        flat = self.restored(estimate, calibration).astype(np.float32).ravel()
        vectors = pa.FixedSizeListArray.from_arrays(flat, self.column.width)
        return np.ones(len(vectors), bool), vectors

    def restored(self, estimate: Estimate, calibration: Calibration) -> np.ndarray:
        return self.decode(estimate.dense)

    @classmethod
    def writer(cls, source: SourceColumn) -> Writer:
        return list_writer(source.values, source.list_separator, source.spelling)


@dataclass
class _SparseScaling(Encoder):
    dimensions: np.ndarray  # 0, 1, 2...
    scale: float

    def __call__(self, cells: Cells, rows: np.ndarray, visible: np.ndarray) -> Cells:
        assert isinstance(cells.matrix, Sparse)
        known = self.usable(cells, rows) & visible
        matrix = cells.matrix.renumber(rows, self.dimensions, known)
        np.divide(matrix.values, np.float32(self.scale), out=matrix.values)
        return Cells(known, matrix)


def _lengths(lists: pa.ChunkedArray) -> list[int]:
    return pc.unique(pc.list_value_length(lists).drop_null()).to_pylist()
