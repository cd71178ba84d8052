"""Turning log-odds into calibrated probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads each of its parts on first use

BINS = 10  # of the calibration error
PIECES = 4


@dataclass(frozen=True)
class Platt:
    """Platt's logistic regression (1999), with a separate slope for each quarter of the inputs.

    The slopes are positive, so rankings are kept.
    """

    knots: Sequence[float]  # [PIECES - 1]
    slopes: Sequence[float]  # [PIECES]
    intercept: float

    @staticmethod
    def fit(log_odds: np.ndarray, hits: np.ndarray, offset: float = 0.0) -> Platt:
        """Where there are few cases, the fit stays near adding `offset` to the log-odds."""
        knots = np.quantile(log_odds if len(log_odds) else 0, np.arange(1, PIECES) / PIECES)
        inputs = np.stack([*_pieces(log_odds, knots), np.ones_like(log_odds)], 1)
        prior = np.array([*[1.0] * PIECES, offset + knots[0]])

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits, drift = inputs @ weights, weights - prior
            value = (np.logaddexp(0, logits) - hits * logits).sum() + drift @ drift / 2
            return value, (scipy.special.expit(logits) - hits) @ inputs + drift

        bounds = [*[(0.01, None)] * PIECES, (None, None)]
        *slopes, intercept = scipy.optimize.minimize(
            loss, prior, jac=True, bounds=bounds
        ).x.tolist()
        return Platt(knots.tolist(), slopes, intercept)

    def __call__(self, log_odds: np.ndarray) -> np.ndarray:
        pieces = _pieces(log_odds, np.array(self.knots, log_odds.dtype))
        logits = sum(piece * slope for piece, slope in zip(pieces, self.slopes))
        return scipy.special.expit(logits + self.intercept)


def reliability_bins(probabilities: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """[3, BINS], by stated probability: how many cases, their probabilities' sum, their hits."""
    stated = probabilities.ravel()
    bins = np.minimum(stated * BINS, BINS - 1).astype(int)
    return np.stack([np.bincount(bins, weights, BINS) for weights in (None, stated, hits.ravel())])


def _pieces(log_odds: np.ndarray, knots: np.ndarray) -> list[np.ndarray]:
    """The piecewise-linear basis. The pieces add up to the log-odds minus the first knot."""
    ends = zip([-np.inf, *knots], [*knots, np.inf], [knots[0], *knots])
    return [log_odds.clip(low, high) - origin for low, high, origin in ends]
