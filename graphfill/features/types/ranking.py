"""Ranking a discrete column's values, with calibrated probabilities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfill.features.types.base import Calibration, Totals, Truth
from graphfill.ops.platt import Platt
from graphfill.runtime.sparse import Sparse

FITTED_RANKS = 10  # what `predict` gives by default
CUTOFFS = (10, 20, 50)


@dataclass(frozen=True)
class RankCalibration(Platt, Calibration):
    has_unseen: bool = False  # whether cells often hold only values that training never saw


def log_odds(fractions: np.ndarray) -> np.ndarray:
    clipped = fractions.clip(1e-6, 1 - 1e-6)
    return np.log(clipped / (1 - clipped))


def bound_tail(probabilities: np.ndarray, fractions: np.ndarray, exclusive: bool) -> None:
    """The calibration knows only the first ranks. Past them, odds fall at least as fast as the
    model's fractions. If the values are `exclusive`, their probabilities add up to at most 1."""
    head, tail = np.split(probabilities, [FITTED_RANKS], axis=1)
    if exclusive:
        head /= head.sum(1, keepdims=True).clip(min=1)
    last, firsts = head[:, -1:].astype(np.float64), fractions[:, :FITTED_RANKS].astype(np.float64)
    rate = last / (1 - last).clip(min=1e-9) / firsts[:, -1:].clip(min=1e-30)
    if exclusive:
        room, rest = (1 - part.sum(1, keepdims=True) for part in (head, firsts))
        rate = np.minimum(rate, room.clip(min=0) / rest.clip(min=1e-6))
    odds = rate * fractions[:, FITTED_RANKS:]
    np.minimum(tail, odds / (1 + odds), out=tail)


def hits_of(ranked: np.ndarray, truth: Truth, width: int) -> np.ndarray:
    """[cells, ranks]: whether each ranked value is true."""
    true = truth.cells.matrix
    assert isinstance(true, Sparse)
    firsts = np.arange(len(ranked)) * width
    return np.isin(firsts[:, None] + ranked, np.repeat(firsts, true.sizes) + true.indices)


def ranking_totals(hits: np.ndarray, sizes: np.ndarray) -> Totals:
    """Recall and NDCG summed over cells, from `hits` [cells, ranks].

    As in the SAT paper, NDCG divides by the ideal score of all the true values, not the top k.
    """
    discounts = 1 / np.log2(2 + np.arange(max(hits.shape[1], sizes.max())))
    ideal = discounts.cumsum()[sizes - 1]
    gains = hits * discounts[: hits.shape[1]]
    recalls = {f"recall@{k}": hits[:, :k].sum(1) / sizes for k in CUTOFFS}
    ndcgs = {f"ndcg@{k}": gains[:, :k].sum(1) / ideal for k in CUTOFFS}
    return {name: float(values.sum()) for name, values in (recalls | ndcgs).items()}
