"""Turning log-odds into calibrated probabilities.

This is Platt's logistic regression (1999), with a slope of its own for each quarter of the inputs.
The slopes are positive, so rankings are kept.
"""

from __future__ import annotations

import numpy as np
import scipy  # which loads each of its parts on first use

BINS = 10  # of the calibration error
PIECES = 4
PARAMETERS = 2 * PIECES  # the knots between the pieces, their slopes, and an offset


def fit_platt(log_odds: np.ndarray, hits: np.ndarray, offset: float = 0.0) -> np.ndarray:
    """Where there are few cases, the fit stays near adding `offset` to the log-odds."""
    knots = np.quantile(log_odds if len(log_odds) else 0, np.arange(1, PIECES) / PIECES)
    inputs = np.stack([*_pieces(log_odds, knots), np.ones_like(log_odds)], 1)
    guess = np.array([*[1.0] * PIECES, offset + knots[0]])

    def loss(fit: np.ndarray) -> tuple[float, np.ndarray]:
        logits, drift = inputs @ fit, fit - guess
        value = (np.logaddexp(0, logits) - hits * logits).sum() + drift @ drift / 2
        return value, (scipy.special.expit(logits) - hits) @ inputs + drift

    bounds = [*[(0.01, None)] * PIECES, (None, None)]
    return np.concatenate([knots, scipy.optimize.minimize(loss, guess, jac=True, bounds=bounds).x])


def apply_platt(log_odds: np.ndarray, fit: np.ndarray) -> np.ndarray:
    knots, slopes, offset = np.split(fit.astype(log_odds.dtype), [PIECES - 1, -1])
    return scipy.special.expit(sum(map(np.multiply, _pieces(log_odds, knots), slopes), offset))


def binned(chances: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """[3, BINS], by the stated chance: how many cases, their chances' sum, and their hits."""
    bins = np.minimum(chances.ravel() * BINS, BINS - 1).astype(int)
    return np.stack(
        [np.bincount(bins, weights, BINS) for weights in (None, chances.ravel(), hits.ravel())]
    )


def _pieces(log_odds: np.ndarray, knots: np.ndarray) -> list[np.ndarray]:
    """They add up to the log-odds less the first knot."""
    ends = zip([-np.inf, *knots], [*knots, np.inf], [knots[0], *knots])
    return [log_odds.clip(low, high) - origin for low, high, origin in ends]
