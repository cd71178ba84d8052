"""A graph's rows and neighbour lists: the protocol to read them, and its local form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Protocol, TypeVar

import numpy as np

from graphfill.store.columns import Cells
from graphfill.store.narrow import is_narrow, widened
from graphfill.store.relation import Relation
from graphfill.store.stored import StoredGraph

Result = TypeVar("Result")
Job = Callable[["Shard", range], Result]


class FeatureStore(Protocol):
    """Every node's attributes and neighbours, wherever they are held."""

    topology: Relation
    waits: bool  # whether a read may wait for the network
    remote_rows: int  # that have come from other workers

    def fetch(self, nodes: np.ndarray, columns: Sequence[int] | None = None) -> list[Cells]:
        """These nodes' cells in these columns, or in all."""

    def mapped(self, reads: int) -> list[Cells] | None:
        """Every node's cells, if they are all here, for so many `reads` of rows without a copy."""

    def map_partitions(self, job: Job[Result]) -> list[Result]:
        """Run `job(shard, nodes)` on each partition where it is held. Results are in order."""

    def actor_traffic(self) -> Counter[str]:
        """The bytes that were read here for other workers."""


class Shard:
    """A run of partitions. It reads its blocks at once if the caches have room for them, or with
    `ahead=False` as they are asked for."""

    def __init__(self, graph: StoredGraph, partitions: range | None = None, ahead: bool = True):
        manifest, self._traffic = graph.manifest, graph.caches.traffic
        partitions = range(manifest.parts) if partitions is None else partitions
        self.bounds = manifest.bounds[partitions.start : partitions.stop + 1]
        self.nodes = range(self.bounds[0], self.bounds[-1])
        # The lists come first: a step reads them many times over, and the rows once.
        self.arcs = range(*graph.sampled.indptr[[self.nodes.start, self.nodes.stop]].tolist())
        self._stored_lists = graph.sampled_lists
        self.lists = self._stored_lists.held(self.arcs, hot=ahead)
        self.columns = [graph.column(c, self.nodes, ahead) for c in range(len(manifest.columns))]
        held = [cells for cells in self.columns if isinstance(cells, Cells)]
        self.waits = self.lists is None or len(held) < len(self.columns)
        whole = len(held) == len(self.columns) and len(self.nodes) == manifest.nodes
        self._whole = held if whole and not any(map(is_narrow, held)) else None

    def stored(self, nodes: np.ndarray, columns: Sequence[int] | None = None) -> list[Cells]:
        """The cells of some of its nodes, as narrow as they are stored."""
        local = nodes - self.nodes.start
        wanted = range(len(self.columns)) if columns is None else columns
        found = [self.columns[column][local] for column in wanted]
        self._traffic.count("local", sum(cells.nbytes for cells in found))
        return found

    def fetch(self, nodes: np.ndarray, columns: Sequence[int] | None = None) -> list[Cells]:
        return list(map(widened, self.stored(nodes, columns)))

    def mapped(self, reads: int) -> list[Cells] | None:
        if self._whole is not None:
            self._traffic.count(
                "local", reads * sum(c.nbytes for c in self._whole) // len(self.nodes)
            )
        return self._whole

    def entries(self, places: np.ndarray) -> np.ndarray:
        """Some entries of its neighbour lists, counted from its first."""
        if self.lists is None:
            return self._stored_lists.take(places.astype(np.int64) + self.arcs.start)
        return self.lists.take(places)

    def map_partitions(self, job: Job[Result]) -> list[Result]:
        return [job(self, range(*pair)) for pair in pairwise(self.bounds)]


class LocalFeatureStore(Shard):
    """The `FeatureStore` of a worker that reads the whole graph for itself."""

    remote_rows = 0

    def __init__(self, graph: StoredGraph, ahead: bool = True) -> None:
        super().__init__(graph, ahead=ahead)
        self.topology = graph.sampled
        if self.lists is not None:
            self.topology = replace(graph.sampled, lists=self.lists)

    def actor_traffic(self) -> Counter[str]:
        return Counter()
