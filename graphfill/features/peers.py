"""Which worker owns which partitions, and asking the other owners for their data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfill.store.stored import StoredGraph


def owned_partitions(rank: int, workers: int, parts: int) -> range:
    """A worker's consecutive partitions. With more workers than partitions, some have none."""
    return range(-(-rank * parts // workers), -(-(rank + 1) * parts // workers))


@dataclass(frozen=True)
class Sharding:
    """A graph's partitions divided among workers, as one of those workers sees it."""

    graph: StoredGraph
    rank: int
    workers: int
    all_gather: Callable[[Any], list[Any]]  # every worker's item, by rank

    @property
    def partitions(self) -> range:
        """This worker's."""
        return owned_partitions(self.rank, self.workers, self.graph.manifest.parts)

    @property
    def node_bounds(self) -> np.ndarray:
        """[workers + 1]: each worker's first node, and then the number of nodes."""
        manifest, ranks = self.graph.manifest, range(self.workers + 1)
        firsts = [owned_partitions(rank, self.workers, manifest.parts).start for rank in ranks]
        return np.array(manifest.bounds, np.int64)[firsts]

    def map_partitions[Answer](self, function: Callable[[range], Answer]) -> list[Answer]:
        """Each worker calls the function on the nodes of its partitions. All get every result."""
        bounds = self.graph.manifest.bounds
        local = [function(range(*bounds[part : part + 2])) for part in self.partitions]
        return [result for results in self.all_gather(local) for result in results]


class Peers(ABC):
    """The other workers' servers. Each has `read_rows(ids, columns)` and `read_lists(entries)`."""

    def __init__(self, sharding: Sharding) -> None:
        self.sharding = sharding

    def scatter_gather[Answer](
        self,
        method: str,
        requests: Sequence[np.ndarray],
        read_local: Callable[[np.ndarray], Answer],
        *arguments: Any,
    ) -> list[Answer]:
        """The answers to one request for each rank, in order. Empty remote requests get none.

        It makes one call to each other owner, and those are under way while this worker reads.
        """
        rank = self.sharding.rank
        remote = {to: request for to, request in enumerate(requests) if to != rank and len(request)}
        receive = self.send(method, remote, *arguments)
        local = read_local(requests[rank])
        answers = dict(zip(remote, receive()))
        self.sharding.graph.caches.traffic.count(
            "remote", _bytes([*remote.values(), *answers.values()])
        )
        answers[rank] = local
        return [answers[owner] for owner in sorted(answers)]

    @abstractmethod
    def send(
        self, method: str, requests: dict[int, np.ndarray], *arguments: Any
    ) -> Callable[[], list[Any]]:
        """Start `method(request, *arguments)` on each rank. The result waits for the answers."""

    @abstractmethod
    def served_traffic(self) -> Counter[str]:
        """The bytes, by tier, that this worker's server has read for the others."""


def _bytes(item: Any) -> int:
    return sum(map(_bytes, item)) if isinstance(item, list) else item.nbytes
