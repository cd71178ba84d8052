"""Partition actors, and reading from them. Nothing here imports torch."""

from __future__ import annotations

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import ray

from graphfill.cluster.session import on_this_node, unwrapped
from graphfill.features.hot import likeliest_first
from graphfill.features.store import Job, Result, Shard
from graphfill.runtime.jit import kernel
from graphfill.runtime.sparse import offsets, spans
from graphfill.store.columns import Cells
from graphfill.store.narrow import widened
from graphfill.store.stored import StoredGraph

CALLS = 4  # that an actor serves at once


def owned_partitions(rank: int, workers: int, parts: int) -> range:
    """A worker's run of partitions. With more workers than partitions, some have none."""
    return range(-(-rank * parts // workers), -(-(rank + 1) * parts // workers))


class PartitionActor(Shard):
    def traffic(self) -> Counter[str]:
        return self._traffic.bytes.copy()


class ClusterFeatureStore:
    """A worker copies what its budget allows: the neighbour lists, and then the
    rows too. Otherwise it reads its own partitions, keeps the remote lists and rows that it is
    likeliest to sample, and asks the other workers' actors for the rest."""

    def __init__(
        self, graph: StoredGraph, rank: int, workers: int, gather: Callable[[Any], list[Any]]
    ) -> None:
        """Every worker must call this. `gather` exchanges one item among them."""
        manifest, self._rank, self._gather = graph.manifest, rank, gather
        self._graph, self._lock = graph, threading.Lock()
        owned = [owned_partitions(other, workers, manifest.parts) for other in range(workers)]
        self._owned = [range(*manifest.bounds[part : part + 2]) for part in owned[rank]]
        firsts = [manifest.bounds[own.start] for own in owned]
        self._node_bounds = np.array([*firsts, manifest.nodes])
        self._arc_bounds = graph.sampled.indptr[self._node_bounds]
        self._actor_traffic: Counter[str] = Counter()
        self.remote_rows = 0  # that have come from other workers' actors

        lists, rows = graph.sampled_lists.spec.size, manifest.size("column")
        fits = [graph.has_room(2 * lists, lists), graph.has_room(lists + rows, lists + rows)]
        copies_lists, self._copies_all = np.all(gather(fits), axis=0)
        self._actors = [] if self._copies_all else self._start_actors(owned[rank])
        self._shard = Shard(graph, None if self._copies_all else owned[rank])
        self.waits = self._shard.waits or not self._copies_all
        held = self._shard.lists if self._copies_all else None
        if copies_lists and not self._copies_all:
            held = graph.sampled_lists.held()
        self.topology = graph.sampled if held is None else replace(graph.sampled, lists=held)
        if not self._copies_all:
            hot = likeliest_first(graph, self._shard)
            self._keep_rows(hot[: graph.budget.memory // 4 * manifest.nodes // max(rows, 1)])
            if held is None:
                self._keep_lists(hot, graph.budget.memory // 8)

    def fetch(self, nodes: np.ndarray, columns: Sequence[int] | None = None) -> list[Cells]:
        if self._copies_all:
            return self._shard.fetch(nodes, columns)
        return list(map(widened, self._stored(nodes, columns)))

    def mapped(self, reads: int) -> list[Cells] | None:
        return self._shard.mapped(reads)

    def take(self, entries: np.ndarray) -> np.ndarray:
        """The topology's `FarArray`. Addresses past the last arc are those of the kept lists."""
        places, shares = _route(entries, self._arc_bounds)
        owners = zip(shares, np.diff(self._arc_bounds))
        asked = [share.astype(np.uint32) if size < 2**32 else share for share, size in owners]
        calls = self._call("entries", asked)
        own = self._shard.entries(shares[self._rank])
        kept = self._kept_lists.take(shares[-1])
        return np.concatenate([*self._answers(calls, asked, own), kept]).take(places)

    def whole(self) -> np.ndarray:
        return self._graph.sampled.neighbors

    def map_partitions(self, job: Job[Result]) -> list[Result]:
        """Every worker must call this, with the same job."""
        own = [job(self._shard, nodes) for nodes in self._owned]
        return [result for results in self._gather(own) for result in results]

    def actor_traffic(self) -> Counter[str]:
        """What this worker's actor has read for the others."""
        if self._actors:
            with suppress(ray.exceptions.RayError):  # it is busy, starting or lost
                self._actor_traffic = ray.get(self._actors[self._rank].traffic.remote(), timeout=1)
        return self._actor_traffic

    def _start_actors(self, partitions: range) -> list[Any]:
        name = f"partitions-{uuid.uuid4().hex}"
        kind = ray.remote(PartitionActor).options(
            name=name, num_cpus=0, max_concurrency=CALLS, scheduling_strategy=on_this_node()
        )
        smaller = replace(self._graph.budget, memory=self._graph.budget.memory // 4)
        self._own_actor = kind.remote(self._graph.within(smaller), partitions)
        return [ray.get_actor(name) for name in self._gather(name)]

    def _keep_rows(self, nodes: np.ndarray) -> None:
        count = self._graph.manifest.nodes
        self._addresses = np.arange(count, dtype=np.uint32)
        self._kept_rows = self._shard.stored(nodes[:0])
        size = self._graph.manifest.size("column") * len(nodes) // count
        chunks = np.array_split(np.sort(nodes), 1 + size // self._graph.budget.chunk)
        self._kept_rows = list(map(Cells.concatenate, zip(*map(self._stored, chunks))))
        self._addresses[np.sort(nodes)] = count + np.arange(len(nodes))

    def _keep_lists(self, nodes: np.ndarray, size: int) -> None:
        topology = replace(self._graph.sampled, lists=self)
        bounds = offsets(topology.degrees(nodes))
        bounds = bounds[: bounds.searchsorted(size // 4, "right")]
        nodes = nodes[: len(bounds) - 1]
        self._kept_lists = np.empty(0, np.int32)
        chunks = spans(bounds, self._graph.budget.chunk // 8)
        runs = [np.sort(nodes[start:stop]) for start, stop in chunks]
        nodes = np.concatenate([nodes[:0], *runs])
        self._kept_lists = np.concatenate(
            [self._kept_lists, *(topology.around(run)[0] for run in runs)]
        )
        addresses = topology.indptr[:-1].copy()
        addresses[nodes] = topology.indptr[-1] + offsets(topology.degrees(nodes))[:-1]
        self.topology = replace(topology, addresses=addresses)

    def _stored(self, nodes: np.ndarray, columns: Sequence[int] | None = None) -> list[Cells]:
        """One call to each other owner, under way while the local rows are read."""
        places, shares = _route(self._addresses[nodes].astype(np.int64), self._node_bounds)
        asked = [
            (share + first).astype(np.int32) for share, first in zip(shares, self._node_bounds[:-1])
        ]
        calls = self._call("stored", asked, columns)
        own = self._shard.stored(asked[self._rank], columns)
        wanted = range(len(self._kept_rows)) if columns is None else columns
        kept = [self._kept_rows[column][shares[-1]] for column in wanted]
        self._graph.caches.traffic.count("memory", _bytes(kept))
        with self._lock:
            self.remote_rows += sum(len(asked[owner]) for owner in calls)
        parts = *self._answers(calls, asked, own), kept
        return [Cells.concatenate(column)[places] for column in zip(*parts)]

    def _call(
        self, method: str, asked: list[np.ndarray], *arguments: Any
    ) -> dict[int, ray.ObjectRef]:
        return {
            owner: getattr(actor, method).remote(asked[owner], *arguments)
            for owner, actor in enumerate(self._actors)
            if owner != self._rank and len(asked[owner])
        }

    def _answers(
        self, calls: dict[int, ray.ObjectRef], asked: list[np.ndarray], own: Any
    ) -> list[Any]:
        """In the order of the owners, with this worker's among them."""
        with unwrapped():
            answers = dict(zip(calls, ray.get(list(calls.values()))))
        self._graph.caches.traffic.count("remote", _bytes([[asked[o], answers[o]] for o in calls]))
        return [answer for _, answer in sorted((answers | {self._rank: own}).items())]


def _bytes(item: Any) -> int:
    return sum(map(_bytes, item)) if isinstance(item, list) else item.nbytes


def _route(addresses: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each address's place among the shares end to end, and the share from each bound on, counted
    from that bound."""
    places, sorted_, starts = _sort_by_owner(addresses, bounds)
    return places, np.split(sorted_, starts[1:-1])


@kernel
def _sort_by_owner(
    addresses: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    places = np.zeros(len(addresses), np.int64)
    starts = np.zeros(len(bounds) + 1, np.int64)
    for i, address in enumerate(addresses):
        owner, left = 0, len(bounds)
        while left > 1:  # a binary search without branches
            owner += (bounds[owner + left // 2] <= address) * (left // 2)
            left -= left // 2
        places[i] = owner
        starts[owner + 1] += 1
    starts = np.cumsum(starts)
    free = starts.copy()
    out = np.empty(len(addresses), np.int64)
    for i, address in enumerate(addresses):
        owner = places[i]
        places[i], out[free[owner]] = free[owner], address - bounds[owner]
        free[owner] += 1
    return places, out, starts
