"""From a model's estimates to probabilities and intervals, fitted on validation nodes."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from graphfill.sampler.codecs import Codec
from graphfill.tasks.complete.problem import Completer, Problem
from graphfill.tasks.complete.scores import Outcome, outcomes
from graphfill.tasks.platt import PARAMETERS, apply_platt, fit_platt

FITTED_RANKS = 10  # what `predict` gives by default; deeper ranks follow another curve
COVERAGE = 0.9
NORMAL_QUANTILE = 1.645


def calibrate(completer: Completer, problem: Problem) -> np.ndarray:
    """[targets, PARAMETERS]: a discrete column's Platt fit, or first a number's interval ends."""
    codecs = [problem.view.codecs[target] for target in problem.targets]
    samples: list[list[np.ndarray]] = [[np.empty((0, 2))] for _ in codecs]
    for found in outcomes(problem, completer.estimate(problem.view, problem.monitored)):
        for column, codec, outcome in zip(samples, codecs, found):
            column.append(_sample(codec, outcome))
    shares = problem.team.gather([np.concatenate(column) for column in samples])
    return np.array(
        [_fit(codec, np.concatenate(parts)) for codec, parts in zip(codecs, zip(*shares))]
    )


def rank(estimate: Tensor, top: int, codec: Codec, fit: np.ndarray) -> tuple[Tensor, Tensor]:
    """The `top` values of each row of a discrete column, and the chance that each is true."""
    best, values = estimate.topk(min(top, estimate.shape[1]))
    chances = apply_platt(_log_odds(best, estimate), fit)
    if codec.column.kind == "category":  # exactly one is true
        chances /= apply_platt(_log_odds(estimate, estimate), fit).sum(1, keepdims=True)
    return values, torch.from_numpy(chances)


def _log_odds(entries: Tensor, estimate: Tensor) -> np.ndarray:
    return (entries / estimate.sum(1, keepdim=True).clamp(min=1e-30)).logit(1e-6).numpy()


def _sample(codec: Codec, outcome: Outcome) -> np.ndarray:
    """[n, 2]: what was estimated, and what was true."""
    estimate, truth = outcome.estimate, outcome.truth
    if codec.column.discrete:
        best, values = estimate.topk(min(FITTED_RANKS, estimate.shape[1]))
        return np.stack([_log_odds(best, estimate).flatten(), truth.gather(1, values).flatten()], 1)
    return np.stack([estimate[:, 0], truth[:, 0]], 1)


def _fit(codec: Codec, sample: np.ndarray) -> np.ndarray:
    estimates, truths = sample.T
    if codec.column.discrete:
        return fit_platt(estimates, truths, np.log(max(codec.mean.sum(), 1e-3)))
    return np.pad(_interval(codec, truths - estimates), (0, PARAMETERS - 2))


def _interval(codec: Codec, errors: np.ndarray) -> np.ndarray:
    tail = (1 - COVERAGE) / 2
    if len(errors) * tail < 1:  # too few to see the tails: take the column's own spread
        return np.array([-NORMAL_QUANTILE, NORMAL_QUANTILE]) * (np.ptp(codec.bounds) > 0)
    low, high = np.quantile(errors, [tail, 1 - tail], method="weibull")
    return np.array([min(low, 0), max(high, 0)])
