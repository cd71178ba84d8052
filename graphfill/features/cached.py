"""A static cache of hot rows, in front of another feature store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from graphfill.features.routing import route
from graphfill.features.store import FeatureStore, PartitionFunction, merge_rows, take_rows
from graphfill.store.arrays import BLOCK_BYTES
from graphfill.store.columns import Cells
from graphfill.store.stored import StoredGraph


class CachedFeatureStore(FeatureStore):
    """Copies the rows of the `hot` nodes once, and passes reads of any others on to `store`."""

    def __init__(self, store: FeatureStore, graph: StoredGraph, hot: np.ndarray) -> None:
        self._store, self._traffic = store, graph.caches.traffic
        self.topology, self.streams = store.topology, store.streams
        self.planner = store.planner
        hot, nodes = np.sort(hot), graph.manifest.nodes
        size = graph.manifest.size("column") * len(hot) // nodes
        chunks = np.array_split(hot, 1 + size // max(graph.budget.chunk, BLOCK_BYTES))
        parts = [store.read_stored(None, chunk) for chunk in chunks]
        self._copies = [Cells.concatenate(column) for column in zip(*parts)]
        # A node's address is its id, or if it is cached then `nodes` plus its row in the copies.
        self._addresses = np.arange(nodes, dtype=np.uint32)
        self._addresses[hot] = nodes + np.arange(len(hot))
        self._starts = np.array([0, nodes])

    def read_stored(self, columns: Sequence[int] | None, ids: np.ndarray) -> list[Cells]:
        (misses, hits), positions = route(self._addresses[ids], self._starts)
        if not len(hits):
            return self._store.read_stored(columns, ids)
        missed = self._store.read_stored(columns, misses)  # first, since a planned read pauses
        cached = take_rows(self._copies, columns, hits)
        self._traffic.count("memory", sum(cells.nbytes for cells in cached))
        return merge_rows([missed, cached], positions)

    def expect(self, columns: Sequence[int] | None, ids: np.ndarray) -> None:
        self._store.expect(columns, ids[self._addresses[ids] == ids])

    def map_partitions[Result](self, function: PartitionFunction[Result]) -> list[Result]:
        return self._store.map_partitions(function)

    @property
    def remote_rows(self) -> int:
        return self._store.remote_rows

    def actor_traffic(self) -> Counter[str]:
        return self._store.actor_traffic()
