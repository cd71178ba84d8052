"""A graph as the partitioner sees it: the real one, or that of its clusters."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from graphfill.runtime.pool import Pool
from graphfill.store.relation import Relation


@dataclass(frozen=True)
class Stretch:
    """The lists of a run of nodes, which one worker streams over."""

    first: int
    indptr: np.ndarray  # [nodes + 1], from 0
    neighbors: np.ndarray
    weights: np.ndarray | None
    shares: np.ndarray  # [nodes, 2]

    @property
    def parts(self) -> tuple[int, np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
        """As a kernel takes them."""
        return self.first, self.indptr, self.neighbors, self.weights, self.shares


@dataclass(frozen=True)
class Level:
    indptr: np.ndarray  # [nodes + 1] int64
    neighbors: np.ndarray  # [arcs] int32
    weights: np.ndarray | None  # [arcs] float32: the real arcs that each stands for; None for one
    shares: np.ndarray  # [nodes, 2] float32: each one's share of the real nodes, and of the arcs
    real_arcs: int
    _shared: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, topology: Relation, pool: Pool) -> Level:
        shares = pool.budget.zeros((topology.nodes, 2), np.float32)
        arcs = max(1, 2 * topology.edges)
        shares[:, 0], shares[:, 1] = 1 / topology.nodes, np.diff(topology.indptr) / arcs
        return cls(topology.indptr, topology.neighbors, None, shares, arcs)

    @property
    def nodes(self) -> int:
        return len(self.shares)

    @property
    def work(self) -> int:
        return len(self.neighbors) + 2 * self.nodes

    def stretch(self, start: int, stop: int) -> Stretch:
        indptr = self.indptr[start : stop + 1]
        arcs = slice(indptr[0], indptr[-1])
        weights = None if self.weights is None else self.weights[arcs]
        return Stretch(
            start, indptr - indptr[0], self.neighbors[arcs], weights, self.shares[start:stop]
        )

    def stretches(self, pool: Pool) -> list[Any]:
        """One for each worker, with even numbers of arcs. Each is sent to its worker once."""
        if not self._shared:
            aims = np.arange(1, pool.workers) * len(self.neighbors) // pool.workers
            bounds = [0, *self.indptr.searchsorted(aims).tolist(), self.nodes]
            self._shared.extend(pool.share(self.stretch(*span)) for span in pairwise(bounds))
        return self._shared

    def totals(self, labels: np.ndarray, count: int) -> np.ndarray:
        """[count, 2]: the shares of each label's nodes."""
        sums = [np.bincount(labels, shares, count).astype(np.float32) for shares in self.shares.T]
        return np.stack(sums, 1)
