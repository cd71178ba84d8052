"""Who is linked to whom."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphfill.store.jit import kernel
from graphfill.store.sparse import offsets, sorted_pairs, take_ragged

MAX_NODES = 2**31 - 1


@dataclass(frozen=True)
class Topology:
    """An undirected graph in CSR form, with both directions of each edge.

    Partitioning renumbers the nodes. A node's *stable id* is its number at import, and never
    changes. Neighbours are listed in the order of their stable ids, so "the third neighbour" is
    the same node however the graph is partitioned.
    """

    indptr: np.ndarray  # [nodes + 1] int64
    neighbors: np.ndarray  # [2 * edges] int32
    stable_ids: np.ndarray  # [nodes] int32

    @classmethod
    def from_edges(cls, sources: np.ndarray, targets: np.ndarray, nodes: int) -> Topology:
        """Repeated edges become one, and self loops are left out."""
        low, high = sorted_pairs(np.minimum(sources, targets), np.maximum(sources, targets))
        return cls(*_link(low, high, nodes), np.arange(nodes, dtype=np.int32))

    @property
    def nodes(self) -> int:
        return len(self.stable_ids)

    @property
    def edges(self) -> int:
        return len(self.neighbors) // 2

    @cached_property
    def by_stable_id(self) -> np.ndarray:
        """The node that has each stable id."""
        return inverse(self.stable_ids)

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        return self.indptr[nodes + 1] - self.indptr[nodes]

    def edge_list(self) -> np.ndarray:
        """[edges, 2] stable ids, the lower first, in order."""
        plain = self.reorder(self.by_stable_id)
        sources = np.repeat(plain.stable_ids, np.diff(plain.indptr))
        once = sources < plain.neighbors
        return np.stack([sources[once], plain.neighbors[once]], axis=1)

    def with_edges(self, edges: np.ndarray) -> Topology:
        """The same nodes under the same numbers, linked by these pairs of stable ids."""
        return Topology.from_edges(edges[:, 0], edges[:, 1], self.nodes).reorder(self.stable_ids)

    def reorder(self, order: np.ndarray) -> Topology:
        """The same graph, where node `i` is the present node `order[i]`."""
        indptr = offsets(self.degrees(order))
        neighbors = take_ragged(self.indptr, self.neighbors, order, indptr)
        return Topology(indptr, inverse(order)[neighbors], self.stable_ids[order])


def inverse(permutation: np.ndarray) -> np.ndarray:
    result = np.empty(len(permutation), np.int32)
    result[permutation] = np.arange(len(permutation), dtype=np.int32)
    return result


@kernel
def _link(low: np.ndarray, high: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs come sorted, so each node's list fills in ascending order."""
    indptr = np.zeros(nodes + 1, np.int64)
    for a, b in zip(low, high):
        indptr[a + 1] += a != b
        indptr[b + 1] += a != b
    indptr = np.cumsum(indptr)
    free = indptr[:-1].copy()
    neighbors = np.empty(indptr[-1], np.int32)
    for a, b in zip(low, high):
        if a != b:
            neighbors[free[a]] = b
            neighbors[free[b]] = a
            free[a] += 1
            free[b] += 1
    return indptr, neighbors
