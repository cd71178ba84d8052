"""The Ray actors that serve each worker's partitions to the others. Nothing here imports torch."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import ray

from graphfill.cluster.session import on_this_node, unwrapping_errors
from graphfill.features.peers import Peers, Sharding
from graphfill.features.remote import PartitionServer

CONCURRENT_CALLS = 4


class PartitionActor(PartitionServer):
    """Ray shows this name in its dashboard and in the process list."""


class ActorPeers(Peers):
    """Starts this worker's actor on its node, and finds the others'. All workers must make one."""

    def __init__(self, sharding: Sharding) -> None:
        super().__init__(sharding)
        name, graph = f"partitions-{uuid.uuid4().hex}", sharding.graph
        actor_class = ray.remote(PartitionActor).options(
            name=name,
            num_cpus=0,
            max_concurrency=CONCURRENT_CALLS,
            scheduling_strategy=on_this_node(),
        )
        budget = replace(graph.budget, memory=graph.budget.memory // 4)
        # Ray ends the actor when this handle is dropped.
        self.local_actor: Any = actor_class.remote(graph.within(budget), sharding.partitions)
        self._actors = [ray.get_actor(name) for name in sharding.all_gather(name)]
        self._served: Counter[str] = Counter()

    def send(
        self, method: str, requests: dict[int, np.ndarray], *arguments: Any
    ) -> Callable[[], list[Any]]:
        calls = [
            getattr(self._actors[rank], method).remote(request, *arguments)
            for rank, request in requests.items()
        ]

        def receive() -> list[Any]:
            with unwrapping_errors():
                return ray.get(calls)

        return receive

    def served_traffic(self) -> Counter[str]:
        with suppress(ray.exceptions.RayError):  # the actor is busy, starting or lost
            self._served = ray.get(self.local_actor.traffic.remote(), timeout=1)
        return self._served
