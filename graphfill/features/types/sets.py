"""A set: each cell holds some values from a vocabulary, such as tags, or none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.features.types.base import Encoder, Estimate, Writer
from graphfill.features.types.discrete import Renumbering, as_values, index_values
from graphfill.features.types.lists import list_spelling, list_writer
from graphfill.features.types.moments import Moments
from graphfill.features.types.multivalued import Multivalued
from graphfill.features.types.ranking import FITTED_RANKS
from graphfill.features.types.source import SourceColumn
from graphfill.features.types.tokens import Tokens
from graphfill.runtime.arrow import is_list, pieces
from graphfill.runtime.sparse import Sparse, offsets
from graphfill.store.columns import Attribute, Cells, Column

# If some training sets are empty, this is the vocabulary's last value, and those sets hold it. So
# a model learns where sets are empty as it learns any other value.
EMPTY = ""


@dataclass(frozen=True, kw_only=True)
class Set(Multivalued):
    kind: ClassVar = "set"
    wide_above: ClassVar = 8192
    wants_long_context: ClassVar = True

    @classmethod
    def recognizes(cls, source: SourceColumn) -> bool:
        return source.lists is not None

    @classmethod
    def parse(cls, source: SourceColumn, like: Column | None = None) -> Attribute:
        def values(run: pa.Array) -> Tokens:
            if is_list(run.type):
                return as_values(pc.list_parent_indices(run).to_numpy(), pc.list_flatten(run))
            return as_values(np.arange(len(run)), run)

        cells = source.texts if source.lists is None else source.lists
        runs = ((len(run), values(run)) for run in pieces(cells))
        matrix, vocabulary = index_values(runs, source.budget)
        known = cells.is_valid().to_numpy()
        spelling = list_spelling(source.values, source.list_separator, source.spelling)
        column = Column(source.name, cls.kind, len(vocabulary), sparse=True, spelling=spelling)
        return Attribute(column, Cells(known, matrix), vocabulary)

    @classmethod
    def fit(
        cls, column: Column, vocabulary: list[str], moments: Moments, sample: Cells, is_target: bool
    ) -> Self:
        stats = super().fit(column, vocabulary, moments, sample, is_target)
        if not (moments.empty and stats.vocabulary):
            return stats
        width, fraction = stats.column.width + 1, np.float32(moments.empty / moments.cells)
        return replace(
            stats,
            column=replace(column, width=width),
            density=(moments.entries + moments.empty) / (moments.cells * width),
            mean=np.append(stats.mean, fraction),
            vocabulary=[*stats.vocabulary, EMPTY],
            frequencies=np.append(stats.frequencies, fraction),
        )

    @property
    def has_empty(self) -> bool:
        return self.vocabulary[-1:] == [EMPTY]

    def encoder(self, vocabulary: Sequence[str]) -> Encoder:
        if not self.has_empty:
            return super().encoder(vocabulary)
        return _MarkingEmpty(self.mapping(vocabulary), self.column.width - 1)

    def top_values(self, estimate: Estimate, top: int) -> tuple[np.ndarray, np.ndarray]:
        fractions, ranked = super().top_values(estimate, top + self.has_empty)
        if not self.has_empty:
            return fractions, ranked
        others = np.argsort(ranked == self.column.width - 1, axis=1, kind="stable")[:, :-1]
        return np.take_along_axis(fractions, others, 1), np.take_along_axis(ranked, others, 1)

    def probability_of_empty(self, estimate: Estimate) -> np.ndarray | float:
        if not self.has_empty:
            return 0.0
        fractions, ranked = super().top_values(estimate, FITTED_RANKS)
        return (fractions * (ranked == self.column.width - 1)).sum(1)

    @classmethod
    def writer(cls, source: SourceColumn) -> Writer:
        return list_writer(source.values, source.list_separator, source.spelling)


@dataclass
class _MarkingEmpty(Renumbering):
    index: int  # of `EMPTY`

    def __call__(self, cells: Cells, rows: np.ndarray, visible: np.ndarray) -> Cells:
        encoded = super().__call__(cells, rows, visible)
        matrix = encoded.matrix
        assert isinstance(matrix, Sparse)
        empty = encoded.known & (self.sizes(cells, rows) == 0)
        starts = matrix.indptr[:-1][empty]
        indices = np.insert(matrix.indices, starts, self.index)
        marked = Sparse(offsets(matrix.sizes + empty), indices, np.insert(matrix.values, starts, 1))
        return Cells(encoded.known, marked)
