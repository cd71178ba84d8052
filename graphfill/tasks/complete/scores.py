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

from graphfill.models.matrix import to_matrix
from graphfill.sampler.codecs import Codec
from graphfill.store.columns import Cells
from graphfill.store.sparse import Sparse
from graphfill.tasks.complete.estimates import taken
from graphfill.tasks.complete.problem import Estimates, Problem
from graphfill.tasks.platt import BINS, binned

CUTOFFS = (10, 20, 50)


@dataclass(frozen=True)
class Outcome:
    """Estimates beside the truth, for known cells of one column. All are encoded."""

    estimate: Any  # an `Estimate`, which for quantities is a tensor
    cells: Cells
    sizes: Tensor  # [cells]: true values in each, counting those outside the vocabulary
    codec: Codec

    @property
    def truth(self) -> Tensor:
        return to_matrix(self.cells, self.codec).dense()

    @property
    def sparse(self) -> Sparse:
        assert isinstance(self.cells.matrix, Sparse)
        return self.cells.matrix

    def hits(self, values: Tensor) -> Tensor:
        """[cells, ranks]: 1 where the value is true."""
        firsts = np.arange(len(values)) * self.codec.column.width
        keys = np.repeat(firsts, self.sparse.sizes) + self.sparse.indices
        return torch.from_numpy(np.isin(firsts[:, None] + values.numpy(), keys)).float()


def outcomes(problem: Problem, estimates: Estimates) -> Iterator[list[Outcome]]:
    for nodes, columns in estimates:
        answers, found = problem.view.answers(nodes), []
        for target, estimate in zip(problem.targets, columns):
            (cells, sizes), codec = answers[target], problem.view.codecs[target]
            scored = np.flatnonzero(cells.known & ((sizes > 0) | (codec.column.kind != "text")))
            counts = torch.from_numpy(sizes[scored])
            found.append(Outcome(taken(estimate, scored), cells[scored], counts, codec))
        yield found


def ranking_totals(hits: Tensor, sizes: Tensor) -> dict[str, float]:
    """Recall and NDCG summed over nodes, from `hits` [nodes, ranks].

    As in the SAT paper, NDCG divides by the ideal score of all the true values, not the top k.
    """
    reach = max(hits.shape[1], int(sizes.max()))
    discounts = 1 / torch.arange(2, reach + 2, dtype=torch.float64).log2()
    ideal = discounts.cumsum(0)[sizes - 1]
    gains = hits * discounts[: hits.shape[1]]
    recalls = {f"recall@{k}": hits[:, :k].double().sum(1) / sizes for k in CUTOFFS}
    ndcgs = {f"ndcg@{k}": gains[:, :k].sum(1) / ideal for k in CUTOFFS}
    return {name: float(values.sum()) for name, values in (recalls | ndcgs).items()}


class Scoreboard:
    """One column's running totals. Those of different workers add up."""

    def __init__(self, codec: Codec) -> None:
        self.kind, self.discrete = codec.column.kind, codec.column.discrete
        self.cells = 0
        self.ranked = 0  # the cells that are not empty sets, for which a ranking means nothing
        self.written = np.zeros(3)  # values of sets: right, written, and true
        self.totals: Counter[str] = Counter()
        self.bins = np.zeros((3, BINS))  # see `binned`

    def add_ranking(
        self, outcome: Outcome, values: Tensor, chances: Tensor, kept: np.ndarray
    ) -> None:
        """`values` [cells, ranks] are the best first, with their `chances`. Those that `kept`
        marks are written."""
        hits, filled = outcome.hits(values), outcome.sizes > 0
        self.cells += len(hits)
        self.ranked += int(filled.sum())
        self.written += hits.numpy()[kept].sum(), kept.sum(), int(outcome.sizes.sum())
        if self.kind == "category":
            self.totals.update({"accuracy": float(hits[:, 0].sum())})
        elif filled.any():
            self.totals.update(ranking_totals(hits[filled], outcome.sizes[filled]))
        self.bins += binned(chances[:, :10].numpy(), hits[:, :10].numpy())

    def add_vectors(self, outcome: Outcome, scale: np.ndarray) -> None:
        """The mean of each node's RMSE, as in the papers."""
        errors = (outcome.estimate - outcome.truth) * torch.from_numpy(scale)
        self.cells += len(errors)
        self.totals.update({"rmse": float(errors.square().mean(1).sqrt().sum())})

    def add_numbers(
        self, truths: np.ndarray, values: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> None:
        self.cells += len(truths)
        errors, inside = np.abs(values - truths), (low <= truths) & (truths <= high)
        totals = {"rmse": errors @ errors, "mae": errors.sum(), "coverage": inside.sum()}
        self.totals.update({name: float(total) for name, total in totals.items()})

    @staticmethod
    def scores(boards: Sequence[Scoreboard]) -> dict[str, float]:
        cells, totals = sum(board.cells for board in boards), Counter[str]()
        for board in boards:
            totals.update(board.totals)
        counted = sum(board.ranked for board in boards) or cells
        scores = {name: total / counted for name, total in totals.items()}
        if cells and boards[0].kind in ("set", "text"):
            right, written, true = np.sum([board.written for board in boards], axis=0).tolist()
            scores |= {"precision": right / max(written, 1), "recall": right / max(true, 1)}
        if cells and boards[0].discrete:
            counts, stated, hits = np.sum([board.bins for board in boards], axis=0)
            scores["ece"] = float(np.abs(hits - stated).sum() / counts.sum())
        if cells and boards[0].kind == "number":
            scores["rmse"] = math.sqrt(scores["rmse"])
        return scores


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
