"""From a model's estimates to probabilities, numbers and intervals, fitted on validation nodes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from graphfill.sampler.codecs import Codec
from graphfill.tasks.complete.estimates import Estimate, strongest
from graphfill.tasks.complete.problem import Completer, Problem
from graphfill.tasks.complete.scores import Outcome, outcomes
from graphfill.tasks.platt import PARAMETERS, apply_platt, fit_platt

FITTED_RANKS = 10  # what `predict` gives by default
UNSEEN = 0.02  # a share of cells with unseen values that is small enough to ignore
COVERAGE = 0.9
NORMAL_QUANTILE = 1.645
ERRORS = 29  # quantiles that stand for a skewed number's errors
WIDTH = 3 + ERRORS
LIKELY = 0.5
LONGEST_SET = 100


def calibrate(completer: Completer, problem: Problem) -> np.ndarray:
    """[targets, WIDTH]. A discrete column has its Platt fit, and whether its cells often hold
    values that training never saw. A number has its interval's ends, the share by which it falls
    back on the mean, and its errors' quantiles."""
    codecs = [problem.view.codecs[target] for target in problem.targets]
    samples: list[list[np.ndarray]] = [[np.empty((0, 3))] for _ in codecs]
    for found in outcomes(problem, completer.estimate(problem.view, problem.monitored)):
        for column, codec, outcome in zip(samples, codecs, found):
            column.append(_sample(codec, outcome))
    shares = problem.team.gather([np.concatenate(column) for column in samples])
    fits = (_fit(codec, np.concatenate(parts)) for codec, parts in zip(codecs, zip(*shares)))
    return np.array([np.pad(fit, (0, WIDTH - len(fit))) for fit in fits])


def rank(estimate: Estimate, top: int, codec: Codec, fit: np.ndarray) -> tuple[Tensor, Tensor]:
    """The `top` values of each row of a discrete column, and the chance that each is true."""
    platt, has_unseen = fit[:PARAMETERS], fit[PARAMETERS:].any()
    category = codec.column.kind == "category"
    shares, values, _ = _ranked(estimate, max(top, FITTED_RANKS), codec)
    chances = apply_platt(_log_odds(shares), platt)
    if category and isinstance(estimate, Tensor) and not has_unseen:  # exactly one is true
        every = estimate / estimate.sum(1, keepdim=True).clamp(min=1e-30)
        chances /= apply_platt(_log_odds(every), platt).sum(1, keepdims=True)
    else:
        _bound(chances, shares.numpy(), at_most_one=category)
    return values[:, :top], torch.from_numpy(chances[:, :top])


def chosen(
    estimate: Estimate, chances: Tensor, codec: Codec, min_score: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the ranked values are written, and which cells are written at all.

    A cell gets each value that is likelier than not. If none is, it gets the likeliest, or the
    empty set if that is likelier still.
    """
    scores = chances.numpy()
    kept = scores > LIKELY
    empty = _ranked(estimate, FITTED_RANKS, codec)[2].numpy() if codec.has_empty else -1
    is_empty = ~kept[:, 0] & (empty > scores[:, 0])
    kept[:, 0] = ~is_empty
    kept &= scores >= min_score
    return kept, kept[:, 0] | (is_empty & (empty >= min_score))


def _ranked(estimate: Estimate, top: int, codec: Codec) -> tuple[Tensor, Tensor, Tensor]:
    """The greatest shares and their values, and apart from them the share of the empty set."""
    shares, values = strongest(estimate, min(top + codec.has_empty, codec.column.width))
    if not codec.has_empty:
        return shares, values, torch.zeros(len(shares))
    is_empty = values == codec.column.width - 1
    others = is_empty.int().argsort(dim=1, stable=True)[:, :-1]
    return shares.gather(1, others), values.gather(1, others), (shares * is_empty).sum(1)


def _bound(chances: np.ndarray, shares: np.ndarray, at_most_one: bool) -> None:
    """The fit knows only the first ranks. Past them, odds fall at least as fast as the shares."""
    head, tail = np.split(chances, [FITTED_RANKS], axis=1)
    if at_most_one:
        head /= head.sum(1, keepdims=True).clip(min=1)
    last, firsts = head[:, -1:].astype(np.float64), shares[:, :FITTED_RANKS].astype(np.float64)
    rate = last / (1 - last).clip(min=1e-9) / firsts[:, -1:].clip(min=1e-30)
    if at_most_one:
        room, rest = (1 - own.sum(1, keepdims=True) for own in (head, firsts))
        rate = np.minimum(rate, room.clip(min=0) / rest.clip(min=1e-6))
    odds = rate * shares[:, FITTED_RANKS:]
    np.minimum(tail, odds / (1 + odds), out=tail)


def numbers(estimate: np.ndarray, codec: Codec, fit: np.ndarray) -> np.ndarray:
    """[3, rows] in the column's units: the expected values, and their intervals' ends.

    A skewed number is estimated on a warped scale. Its expected value is then the mean over the
    validation errors, each added before the warp is undone (Duan 1983).
    """
    centre = estimate[:, :1]
    spread = estimate[:, 1:] if estimate.shape[1] > 1 else 1
    ends = centre + spread * fit[:2]
    ends = codec.decode(ends.clip(*codec.bounds) if estimate.shape[1] > 1 else ends)
    outcomes = (centre + spread * fit[3:]).clip(*codec.bounds) if codec.knee else centre
    value = (1 - fit[2]) * codec.decode(outcomes).mean(1) + fit[2] * codec.average
    value, (low, high) = codec.nearest_valid(value), ends.T
    if len(codec.extremes):
        low, high = ends.clip(*codec.extremes).T
    if codec.whole:  # inward, so that the interval holds the same whole numbers
        low, high = np.ceil(low - 1e-6) + 0.0, np.floor(high + 1e-6)
    return np.stack([value, np.minimum(low, value), np.maximum(high, value)])


def _log_odds(shares: Tensor) -> np.ndarray:
    return shares.logit(1e-6).numpy()


def _sample(codec: Codec, outcome: Outcome) -> np.ndarray:
    """[n, 3]: what was estimated, the expected size of its error, and what was true. For a
    discrete column, the second is whether the cell holds only unseen values."""
    if codec.column.discrete:
        shares, values, _ = _ranked(outcome.estimate, FITTED_RANKS, codec)
        unseen = np.repeat(outcome.sparse.sizes == 0, values.shape[1])
        return np.stack([_log_odds(shares).ravel(), unseen, outcome.hits(values).flatten()], 1)
    estimate, truth = outcome.estimate, outcome.truth
    spread = estimate[:, 1] if estimate.shape[1] > truth.shape[1] else torch.ones(len(truth))
    return np.stack([estimate[:, 0], spread, truth[:, 0]], 1)


def _fit(codec: Codec, sample: np.ndarray) -> np.ndarray:
    if codec.column.discrete:
        log_odds, unseen, hits = sample.T
        platt = fit_platt(log_odds, hits, np.log(max(codec.mean.sum(), 1e-3)))
        return np.append(platt, unseen.sum() > UNSEEN * len(unseen))
    estimates, spreads, truths = sample.T
    errors, tail = (truths - estimates) / spreads, (1 - COVERAGE) / 2
    if codec.column.kind != "number" or len(errors) * tail < 1:  # too few to see the tails
        return np.array([-NORMAL_QUANTILE, NORMAL_QUANTILE]) * (np.ptp(codec.bounds) > 0)
    # Stopping and trust were chosen on these same cells, which makes their errors a little small.
    tail -= min(tail / 2, 0.1 / len(errors) ** 0.5)
    low, high = np.quantile(errors, [tail, 1 - tail], method="weibull")
    fit = np.array(
        [min(low, 0), max(high, 0), 0, *np.quantile(errors, (np.arange(ERRORS) + 0.5) / ERRORS)]
    )

    found = numbers(sample[:, :2], replace(codec, whole=False, levels=np.empty(0)), fit)[0]
    true = codec.decode(truths)
    costs = [
        np.square(found + share * (codec.average - found) - true).sum() for share in (0, 0.5, 1)
    ]
    fit[2] = np.argmin(costs) / 2 if costs[2] < costs[0] else 0
    return fit
