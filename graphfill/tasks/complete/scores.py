"""Scoring estimates against held-out cells."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphfill.features.types.base import Calibration, Estimate, Truth
from graphfill.ops.platt import BINS
from graphfill.tasks.complete.estimates import select
from graphfill.tasks.complete.problem import Completer, Problem


@dataclass(frozen=True)
class ColumnScores:
    scores: dict[str, float]
    cells: int
    reliability: np.ndarray  # see `reliability_bins`


def calibrate(completer: Completer, problem: Problem) -> list[Calibration]:
    """One for each target, from the validation nodes. All workers must call it."""
    stats = [problem.view.column_stats[target] for target in problem.targets]
    samples = [[np.empty((0, 3))] for _ in stats]
    for position, estimate, truth in _held_out(completer, problem, problem.monitored):
        samples[position].append(stats[position].calibration_sample(estimate, truth))
    by_worker = problem.process_group.all_gather([np.concatenate(column) for column in samples])
    return [each.calibrate(np.concatenate(parts)) for each, parts in zip(stats, zip(*by_worker))]


def score(
    completer: Completer, problem: Problem, calibrations: Sequence[Calibration], nodes: np.ndarray
) -> list[ColumnScores]:
    """Each target's scores on these held-out nodes. All workers must call it."""
    stats = [problem.view.column_stats[target] for target in problem.targets]
    local: list[Counter[Any]] = [Counter() for _ in stats]
    for position, estimate, truth in _held_out(
        completer, problem, problem.process_group.shard(nodes)
    ):
        local[position].update(stats[position].totals(estimate, truth, calibrations[position]))
        local[position].update(cells=len(truth.sizes))
    results = []
    for each, by_worker in zip(stats, zip(*problem.process_group.all_gather(local))):
        totals: Counter[Any] = Counter()
        for part in by_worker:
            totals.update(part)
        cells, bins = totals["cells"], np.zeros((3, BINS)) + totals["reliability"]
        results.append(ColumnScores(each.scores(totals, cells) if cells else {}, cells, bins))
    return results


def _held_out(
    completer: Completer, problem: Problem, nodes: np.ndarray
) -> Iterator[tuple[int, Estimate, Truth]]:
    """Runs of known cells, each with its column's position among the targets."""
    view = problem.view
    for chunk, estimates in completer.estimate(view, nodes):
        truths = view.truths(chunk)
        for position, (target, estimate) in enumerate(zip(problem.targets, estimates)):
            cells, sizes = truths[target].cells, truths[target].sizes
            if len(
                rows := np.flatnonzero(cells.known & view.column_stats[target].is_scored(sizes))
            ):
                yield position, select(estimate, rows), Truth(cells[rows], sizes[rows])


def merit(scores: dict[str, float]) -> float:
    """A column's main score, with the sign that makes more of it better."""
    return scores.get("accuracy", scores.get("recall@10", -scores.get("rmse", math.inf)))


def beats(scores: dict[str, float], plain: dict[str, float], cells: int) -> bool:
    """Whether the main score is better by more than about one standard error."""
    if "rmse" in plain:
        return scores["rmse"] < plain["rmse"] * (1 - min(0.05, 0.5 / math.sqrt(cells)))
    # With ten values or fewer, any order recalls them all.
    name = next(
        n for n in ("accuracy", "recall@10", "ndcg@10") if plain.get(n, 1) < 1 or n == "ndcg@10"
    )
    ours, theirs = scores.get(name, 1), plain.get(name, 1)
    return ours > theirs + math.sqrt(max(theirs * (1 - theirs), 0) / cells)


def mean_scores(columns: Sequence[dict[str, float]]) -> dict[str, float]:
    """Each score's mean over the columns that have it."""
    names = dict.fromkeys(name for scores in columns for name in scores)
    return {name: float(np.mean([s[name] for s in columns if name in s])) for name in names}


def discrepancy(first: Tensor, second: Tensor) -> float:
    """The maximum mean discrepancy of two samples, under a Gaussian kernel as wide as the prior."""

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return (-torch.cdist(a, b).square() / (2 * a.shape[1])).exp().mean()

    squared = kernel(first, first) + kernel(second, second) - 2 * kernel(first, second)
    return float(squared.clamp(min=0).sqrt())
