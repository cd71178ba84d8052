"""Neighbour lists that are spread over workers: the local, the remote and the cached ones.

An entry is a position in the CSR's array of neighbours. Every worker has the whole `indptr`, so a
sampler works out which entries it wants, and takes them in one call.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphfill.features.peers import Peers
from graphfill.features.routing import route
from graphfill.runtime.sparse import offsets, spans
from graphfill.store.relation import Relation, RemoteArray
from graphfill.store.stored import StoredGraph

ENTRY_BYTES = 4


class LocalLists:
    """The lists of some consecutive nodes. With `ahead`, they are loaded if there is room."""

    def __init__(
        self, graph: StoredGraph, nodes: range, ahead: bool = True, walks: bool = True
    ) -> None:
        """Walks read the lists sixteen times a step, so for them any of the disk cache may go to
        the lists. Otherwise most of it must be left for the rows."""
        self.entries = range(*graph.sampled.indptr[[nodes.start, nodes.stop]].tolist())
        self._stored = graph.sampled_lists
        on_disk = (
            walks
            or self._stored.is_local
            or 4 * ENTRY_BYTES * len(self.entries) <= graph.caches.disk.capacity
        )
        self.loaded = self._stored.cached(self.entries, ahead, on_disk)

    def take(self, entries: np.ndarray) -> np.ndarray:
        """The neighbours at these entries, which count from the first node's first."""
        if self.loaded is None:
            return self._stored.take(entries.astype(np.int64) + self.entries.start)
        return self.loaded.take(entries)


class RemoteLists:
    """Every node's list: the local ones, and the rest from the workers that own them."""

    def __init__(self, local: LocalLists, peers: Peers) -> None:
        self._local, self._peers, self._graph = local, peers, peers.sharding.graph
        bounds = self._graph.sampled.indptr[peers.sharding.node_bounds]
        self._starts = bounds[:-1]
        # An entry is as large as its answer, so half-width requests save a third of the traffic.
        self._dtype = np.uint32 if np.diff(bounds).max() < 2**32 else np.int64

    def take(self, entries: np.ndarray) -> np.ndarray:
        groups, positions = route(entries, self._starts)
        requests = [group.astype(self._dtype, copy=False) for group in groups]
        answers = self._peers.scatter_gather("read_lists", requests, self._local.take)
        return np.concatenate(answers).take(positions)

    def whole(self) -> np.ndarray:
        return self._graph.sampled.neighbors


class CachedLists:
    """Other lists, followed by copies of the hottest. Entries past the end are in those copies."""

    def __init__(self, lists: RemoteArray, length: int, copies: np.ndarray) -> None:
        self._lists, self._copies = lists, copies
        self._starts = np.array([0, length])

    def take(self, entries: np.ndarray) -> np.ndarray:
        (misses, hits), positions = route(entries, self._starts)
        return np.concatenate([self._lists.take(misses), self._copies.take(hits)]).take(positions)

    def whole(self) -> np.ndarray:
        return self._lists.whole()


def with_cached_lists(topology: Relation, hot: np.ndarray, size: int, chunk: int) -> Relation:
    """The same edges, with the lists of as many of the first `hot` nodes as fit in `size` bytes
    copied here. They are fetched about `chunk` bytes at a time."""
    assert not isinstance(topology.lists, np.ndarray)
    indptr = offsets(topology.degrees(hot))
    indptr = indptr[: indptr.searchsorted(size // ENTRY_BYTES, "right")]
    batches = [np.sort(hot[start:stop]) for start, stop in spans(indptr, chunk // 8)]
    nodes = np.concatenate([hot[:0], *batches])
    copies = np.concatenate(
        [np.empty(0, np.int32), *(topology.neighbor_lists(b)[0] for b in batches)]
    )

    length = int(topology.indptr[-1])
    addresses = topology.indptr[:-1].copy()
    addresses[nodes] = length + offsets(topology.degrees(nodes))[:-1]
    return replace(topology, lists=CachedLists(topology.lists, length, copies), addresses=addresses)
