"""Scoring estimates against held-out cells."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfill.features.types import ColumnType
from graphfill.features.types.base import Calibration, Estimate, Truth
from graphfill.features.view import View
from graphfill.models.completion.base import AnyCellPredictor, CompletionProblem
from graphfill.models.completion.estimates import select
from graphfill.ops.platt import BINS


@dataclass(frozen=True)
class ColumnScores:
    scores: dict[str, float]
    cells: int
    reliability: np.ndarray  # see `reliability_bins`


def calibrate(predictor: AnyCellPredictor, problem: CompletionProblem) -> list[Calibration]:
    """One for each target, from the validation nodes. All workers must call it."""
    view = problem.view
    stats = [view.column_stats[target] for target in predictor.setup.targets]
    samples = [[np.empty((0, 3))] for _ in stats]
    for _, position, estimate, truth in _held_out(predictor, view, [problem.split.monitored]):
        samples[position].append(stats[position].calibration_sample(estimate, truth))
    by_worker = predictor.process_group.all_gather([np.concatenate(column) for column in samples])
    return [each.calibrate(np.concatenate(parts)) for each, parts in zip(stats, zip(*by_worker))]


def score(
    predictor: AnyCellPredictor,
    view: View,
    calibrations: Sequence[Calibration],
    groups: Sequence[np.ndarray],
) -> list[list[ColumnScores]]:
    """For each target, its scores on each group of held-out nodes. All workers must call it."""
    stats = [view.column_stats[target] for target in predictor.setup.targets]
    local: list[list[Counter[Any]]] = [[Counter() for _ in groups] for _ in stats]
    for group, position, estimate, truth in _held_out(predictor, view, groups):
        totals = stats[position].totals(estimate, truth, calibrations[position])
        local[position][group].update(totals, cells=len(truth.sizes))
    return [
        [_column_scores(each, parts) for parts in zip(*by_worker)]
        for each, by_worker in zip(stats, zip(*predictor.process_group.all_gather(local)))
    ]


def _column_scores(stats: ColumnType, by_worker: Sequence[Counter[Any]]) -> ColumnScores:
    totals: Counter[Any] = Counter()
    for part in by_worker:
        totals.update(part)
    cells, bins = totals["cells"], np.zeros((3, BINS)) + totals["reliability"]
    return ColumnScores(stats.scores(totals, cells) if cells else {}, cells, bins)


def _held_out(
    predictor: AnyCellPredictor, view: View, groups: Sequence[np.ndarray]
) -> Iterator[tuple[int, int, Estimate, Truth]]:
    """Chunks of the known cells of this worker's shard of each group of nodes, with the group's
    number and the column's position among the targets. The groups share one pass over the graph."""
    shards = [predictor.process_group.shard(nodes) for nodes in groups]
    numbers = np.repeat(np.arange(len(shards)), [len(shard) for shard in shards])
    for chunk, estimates in predictor.predict(view, np.concatenate(shards)):
        truths, (group_of, numbers) = view.truths(chunk), np.split(numbers, [len(chunk)])
        for position, (target, estimate) in enumerate(zip(predictor.setup.targets, estimates)):
            cells, sizes = truths[target].cells, truths[target].sizes
            is_scored = cells.known & view.column_stats[target].is_scored(sizes)
            for group in np.unique(group_of[is_scored]).tolist():
                rows = np.flatnonzero(is_scored & (group_of == group))
                yield group, position, select(estimate, rows), Truth(cells[rows], sizes[rows])


def main_score(scores: dict[str, float]) -> float:
    """A column's main score, with the sign that makes more of it better."""
    return scores.get("accuracy", scores.get("recall@10", -scores.get("rmse", math.inf)))


def beats(scores: dict[str, float], reference: dict[str, float], cells: int) -> bool:
    """Whether the main score is better by more than about one standard error."""
    if "rmse" in reference:
        return scores["rmse"] < reference["rmse"] * (1 - min(0.05, 0.5 / math.sqrt(cells)))
    # With ten values or fewer, any order recalls them all.
    name = next(
        n for n in ("accuracy", "recall@10", "ndcg@10") if reference.get(n, 1) < 1 or n == "ndcg@10"
    )
    ours, theirs = scores.get(name, 1), reference.get(name, 1)
    return ours > theirs + math.sqrt(max(theirs * (1 - theirs), 0) / cells)


def mean_scores(columns: Sequence[dict[str, float]]) -> dict[str, float]:
    """Each score's mean over the columns that have it."""
    names = dict.fromkeys(name for scores in columns for name in scores)
    return {name: float(np.mean([s[name] for s in columns if name in s])) for name in names}
