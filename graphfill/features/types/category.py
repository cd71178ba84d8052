"""A category: each cell holds one value, such as a brand."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import time
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.features.types.base import Estimate, Totals, Truth, Writer
from graphfill.features.types.discrete import Discrete, as_values, index_values
from graphfill.features.types.ranking import FITTED_RANKS, RankCalibration, hits_of
from graphfill.features.types.source import SourceColumn
from graphfill.ops.platt import reliability_bins
from graphfill.runtime.arrow import is_number, pieces
from graphfill.schema import Column
from graphfill.store.columns import Attribute, Cells


@dataclass(frozen=True, kw_only=True)
class Category(Discrete):
    kind: ClassVar = "category"
    wide_above: ClassVar = 2048

    @classmethod
    def recognizes(cls, source: SourceColumn) -> bool:
        return True  # whatever no other type has taken

    @classmethod
    def parse(cls, source: SourceColumn, like: Column | None = None) -> Attribute:
        runs = ((len(run), as_values(np.arange(len(run)), run)) for run in pieces(source.texts))
        matrix, vocabulary = index_values(runs, source.budget)
        return Attribute.of(source.name, cls.kind, Cells(source.known, matrix), vocabulary)

    def totals(self, estimate: Estimate, truth: Truth, calibration: RankCalibration) -> Totals:
        ranked, probabilities = self.rank(estimate, calibration, FITTED_RANKS)
        hits = hits_of(ranked, truth, self.column.width)
        return {
            "right": int(hits[:, 0].sum()),
            "reliability": reliability_bins(probabilities, hits),
        }

    def scores(self, totals: Totals, cells: int) -> dict[str, float]:
        return {"accuracy": totals["right"] / cells} | super().scores(totals, cells)

    def fills(
        self, estimate: Estimate, calibration: RankCalibration, min_score: float
    ) -> tuple[np.ndarray, pa.Array]:
        ranked, probabilities = self.rank(estimate, calibration, 1)
        likely = probabilities[:, 0] >= min_score
        return likely, self.names.take(ranked[likely, 0])

    @classmethod
    def writer(cls, source: SourceColumn) -> Writer:
        dtype = source.values.type
        if pa.types.is_time(dtype):
            return lambda names: pa.array(map(time.fromisoformat, names.to_pylist()), dtype)
        if is_number(dtype):  # a run may know the code 7 as 7.0
            return lambda names: pc.replace_substring_regex(names, r"\.0$", "").cast(dtype)
        return lambda names: names.cast(dtype)
