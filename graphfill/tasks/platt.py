"""Turning log-odds into calibrated probabilities."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


def platt(log_odds: np.ndarray, hits: np.ndarray, offset: float = 0.0) -> np.ndarray:
    """A slope and an offset by logistic regression (Platt 1999). Where there are few cases they
    stay near 1 and `offset`. The slope is positive, so rankings are kept."""
    inputs, guess = np.stack([log_odds, np.ones_like(log_odds)], 1), np.array([1.0, offset])

    def loss(fit: np.ndarray) -> tuple[float, np.ndarray]:
        logits, drift = inputs @ fit, fit - guess
        value = (np.logaddexp(0, logits) - hits * logits).sum() + drift @ drift / 2
        return value, (expit(logits) - hits) @ inputs + drift

    return minimize(loss, guess, jac=True, bounds=[(0.01, None), (None, None)]).x
