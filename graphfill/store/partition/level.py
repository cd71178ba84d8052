"""A graph as the partitioner sees it: the original, or a coarsened one whose nodes are clusters."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from graphfill.runtime.jit import kernel
from graphfill.runtime.pool import Pool
from graphfill.store.relation import Relation


@dataclass(frozen=True)
class NodeRange:
    """The lists of consecutive nodes, which one worker streams over."""

    first: int
    indptr: np.ndarray  # [nodes + 1], from 0
    neighbors: np.ndarray
    edge_weights: np.ndarray | None
    node_weights: np.ndarray  # [nodes, 2]

    @property
    def arguments(self) -> tuple[int, np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
        """As a kernel takes them."""
        return self.first, self.indptr, self.neighbors, self.edge_weights, self.node_weights


@dataclass(frozen=True)
class Level:
    indptr: np.ndarray  # [nodes + 1] int64
    neighbors: np.ndarray  # [entries] int32
    edge_weights: np.ndarray | None  # [entries] float32: the original edges merged in each, or 1
    node_weights: np.ndarray  # [nodes, 2] float32: its fraction of the original nodes and edges
    original_entries: int
    _shared: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, topology: Relation, pool: Pool) -> Level:
        node_weights = pool.budget.zeros((topology.nodes, 2), np.float32)
        entries = max(1, 2 * topology.edges)
        node_weights[:, 0] = 1 / topology.nodes
        node_weights[:, 1] = np.diff(topology.indptr) / entries
        return cls(topology.indptr, topology.neighbors, None, node_weights, entries)

    @property
    def nodes(self) -> int:
        return len(self.node_weights)

    @property
    def work(self) -> int:
        return len(self.neighbors) + 2 * self.nodes

    def node_range(self, start: int, stop: int) -> NodeRange:
        indptr = self.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        edge_weights = None if self.edge_weights is None else self.edge_weights[entries]
        return NodeRange(
            start,
            indptr - indptr[0] if start else indptr,
            self.neighbors[entries],
            edge_weights,
            self.node_weights[start:stop],
        )

    def node_ranges(self, pool: Pool) -> list[Any]:
        """One for each worker, with even numbers of entries. Each is sent to its worker once."""
        if not self._shared:
            targets = np.arange(1, pool.workers) * len(self.neighbors) // pool.workers
            bounds = [0, *self.indptr.searchsorted(targets).tolist(), self.nodes]
            self._shared.extend(pool.put(self.node_range(*span)) for span in pairwise(bounds))
        return self._shared

    def totals(self, labels: np.ndarray, count: int) -> np.ndarray:
        """[count, 2]: the summed weights of each label's nodes."""
        return _totals(labels, self.node_weights, count)


@kernel
def _totals(labels: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """`np.bincount` would copy both arrays into wider types."""
    totals = np.empty((count, 2), np.float32)
    for side in range(2):
        sums = np.zeros(count)
        for node, label in enumerate(labels):
            sums[label] += weights[node, side]
        totals[:, side] = sums
    return totals
