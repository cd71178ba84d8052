"""What sets and text have in common: a cell holds any number of values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa

from graphfill.features.types.base import Estimate, Totals, Truth
from graphfill.features.types.discrete import Discrete
from graphfill.features.types.ranking import (
    FITTED_RANKS,
    RankCalibration,
    hits_of,
    ranking_totals,
)
from graphfill.ops.platt import reliability_bins
from graphfill.runtime.sparse import offsets

if TYPE_CHECKING:
    from graphfill.ops.likelihoods import Likelihood

MOST_WRITTEN = 100  # values in a filled cell


@dataclass(frozen=True, kw_only=True)
class Multivalued(Discrete):
    multivalued: ClassVar = True

    def likelihood(self, paper: bool = False) -> Likelihood:
        from graphfill.ops.likelihoods import WeightedBernoulli

        return WeightedBernoulli(self.column.width, self.density) if paper else super().likelihood()

    def probability_of_empty(self, estimate: Estimate) -> np.ndarray | float:
        return 0.0

    def totals(self, estimate: Estimate, truth: Truth, calibration: RankCalibration) -> Totals:
        ranked, probabilities = self.rank(estimate, calibration, MOST_WRITTEN)
        hits = hits_of(ranked, truth, self.column.width)
        written, _ = self._written(estimate, probabilities, min_score=0)
        totals = {
            "reliability": reliability_bins(
                probabilities[:, :FITTED_RANKS], hits[:, :FITTED_RANKS]
            ),
            "right": int(hits[written].sum()),
            "written": int(written.sum()),
            "true": int(truth.sizes.sum()),
        }
        if (filled := truth.sizes > 0).any():  # a ranking means nothing for an empty set
            totals |= {"ranked": int(filled.sum())}
            totals |= ranking_totals(hits[filled], truth.sizes[filled])
        return totals

    def scores(self, totals: Totals, cells: int) -> dict[str, float]:
        return {
            **{name: total / totals["ranked"] for name, total in totals.items() if "@" in name},
            "precision": totals["right"] / max(totals["written"], 1),
            "recall": totals["right"] / max(totals["true"], 1),
            **super().scores(totals, cells),
        }

    def fills(
        self, estimate: Estimate, calibration: RankCalibration, min_score: float
    ) -> tuple[np.ndarray, pa.Array]:
        ranked, probabilities = self.rank(estimate, calibration, MOST_WRITTEN)
        written, filled = self._written(estimate, probabilities, min_score)
        bounds = offsets(written.sum(1)[filled])
        return filled, pa.LargeListArray.from_arrays(bounds, self.names.take(ranked[written]))

    def _written(
        self, estimate: Estimate, probabilities: np.ndarray, min_score: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which of the ranked values are written, and which cells are filled at all.

        A cell gets each value that is likelier than not. If none is, it gets the likeliest, or the
        empty set if that is likelier still.
        """
        written, of_empty = probabilities > 0.5, self.probability_of_empty(estimate)
        empty = ~written[:, 0] & (of_empty > probabilities[:, 0])
        written[:, 0] = ~empty
        written &= probabilities >= min_score
        return written, written[:, 0] | (empty & (of_empty >= min_score))
