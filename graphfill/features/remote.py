"""The feature stores of a worker that is one of several."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from graphfill.features.peers import Peers, Sharding
from graphfill.features.routing import route
from graphfill.features.store import (
    FeatureStore,
    LocalFeatureStore,
    PartitionFunction,
    merge_rows,
)
from graphfill.store.columns import Cells
from graphfill.store.relation import Relation
from graphfill.store.stored import StoredGraph


class ReplicatedFeatureStore(LocalFeatureStore):
    """Each worker holds the whole graph. They divide only the work of `map_partitions`."""

    def __init__(self, sharding: Sharding) -> None:
        super().__init__(sharding.graph)
        self._sharding = sharding

    def map_partitions[Result](self, function: PartitionFunction[Result]) -> list[Result]:
        return self._sharding.map_partitions(partial(function, self))


class RemoteFeatureStore(FeatureStore):
    """The rows of a local store, and all others from the workers that own them."""

    streams = True

    def __init__(self, local: LocalFeatureStore, peers: Peers, topology: Relation) -> None:
        self._local, self._peers, self.topology = local, peers, topology
        self._starts = peers.sharding.node_bounds[:-1]
        self._remote_rows, self._lock = 0, threading.Lock()

    def read_stored(self, columns: Sequence[int] | None, ids: np.ndarray) -> list[Cells]:
        groups, positions = route(ids, self._starts)
        requests = [(group + start).astype(np.int32) for group, start in zip(groups, self._starts)]
        read_local = partial(self._local.read_stored, columns)
        answers = self._peers.scatter_gather("read_rows", requests, read_local, columns)
        with self._lock:
            self._remote_rows += len(ids) - len(requests[self._peers.sharding.rank])
        return merge_rows(answers, positions)

    def map_partitions[Result](self, function: PartitionFunction[Result]) -> list[Result]:
        return self._peers.sharding.map_partitions(partial(function, self._local))

    @property
    def remote_rows(self) -> int:
        return self._remote_rows

    def actor_traffic(self) -> Counter[str]:
        return self._peers.served_traffic()


class PartitionServer:
    """Answers other workers' requests for the rows and neighbour lists of some partitions."""

    def __init__(self, graph: StoredGraph, partitions: range) -> None:
        self._store = LocalFeatureStore(graph, partitions=partitions)
        self._traffic = graph.caches.traffic

    def read_rows(self, ids: np.ndarray, columns: Sequence[int] | None) -> list[Cells]:
        return self._store.read_stored(columns, ids)

    def read_lists(self, entries: np.ndarray) -> np.ndarray:
        return self._store.lists.take(entries)

    def traffic(self) -> Counter[str]:
        return self._traffic.bytes.copy()
