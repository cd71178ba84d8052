"""Partition actors, and reading rows from them. Nothing here imports torch."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphfill.store.columns import Cells
from graphfill.store.rows import Job, Result, Shard
from graphfill.store.stored import StoredGraph
from graphfill.store.topology import inverse


def owned_partitions(rank: int, workers: int, parts: int) -> range:
    """A worker's run of partitions. With more workers than partitions, some have none."""
    return range(-(-rank * parts // workers), -(-(rank + 1) * parts // workers))


class ClusterRows:
    """One worker's `Rows`: its own partitions by memory map, and the rest from their actors."""

    def __init__(
        self, graph: StoredGraph, rank: int, workers: int, gather: Callable[[Any], list[Any]]
    ) -> None:
        """Every worker must call this. `gather` exchanges one item among them."""
        manifest, self._rank, self._gather = graph.manifest, rank, gather
        owned = [owned_partitions(other, workers, manifest.parts) for other in range(workers)]
        self._starts = np.array([manifest.bounds[partitions.start] for partitions in owned])

        name, node = f"partitions-{uuid.uuid4().hex}", ray.get_runtime_context().get_node_id()
        here = NodeAffinitySchedulingStrategy(node, soft=False)
        actor = ray.remote(Shard).options(name=name, num_cpus=0, scheduling_strategy=here)
        self._own_actor = actor.remote(graph, owned[rank])
        self._shard = Shard(graph, owned[rank])
        self._actors = [ray.get_actor(name) for name in gather(name)]
        self.remote_rows = 0  # that have come from other workers' actors

    def fetch(self, nodes: np.ndarray) -> list[Cells]:
        """One call to each other owner, under way while the local rows are read."""
        owners = np.searchsorted(self._starts, nodes, side="right") - 1
        order = np.argsort(owners.astype(np.uint16), kind="stable")
        wanted = np.split(nodes[order], np.cumsum(np.bincount(owners, minlength=len(self._actors))))
        calls = {
            owner: actor.fetch.remote(wanted[owner])
            for owner, actor in enumerate(self._actors)
            if owner != self._rank and len(wanted[owner])
        }
        parts = {self._rank: self._shard.fetch(wanted[self._rank])}
        parts |= zip(calls, ray.get(list(calls.values())))
        self.remote_rows += len(nodes) - len(wanted[self._rank])
        places = inverse(order)
        return [
            Cells.concatenate(column)[places] for column in zip(*(parts[o] for o in sorted(parts)))
        ]

    def map_partitions(self, job: Job[Result]) -> list[Result]:
        """Every worker must call this, with the same job."""
        return [result for own in self._gather(self._shard.map_partitions(job)) for result in own]
