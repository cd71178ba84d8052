"""A relation's edges in CSR form: each node's list of neighbours, and perhaps their weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from graphfill.runtime.jit import AHEAD, prefetch_item, row_kernel
from graphfill.runtime.sparse import offsets

MAX_NODES = 2**31 - 1

# An array, and where each of some nodes' lists starts and stops in it.
Slices = tuple[np.ndarray, np.ndarray, np.ndarray]


class RemoteArray(Protocol):
    """An array in a bucket or on other workers. A call is slow, so each asks for many rows."""

    def take(self, rows: np.ndarray, /) -> np.ndarray: ...

    def whole(self) -> np.ndarray: ...


class EdgeArray(RemoteArray, Protocol):
    """A stored array with a row for each edge id. See `StoredArray`."""

    @property
    def is_local(self) -> bool: ...

    def cached(self) -> np.ndarray | None: ...

    def take_ranges(self, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Relation:
    """A node's list holds the sources of its edges, so an undirected edge is in two lists. An
    entry's position in the CSR is its *edge id*.

    Partitioning renumbers the nodes. A node's *stable id* is its number at import, and never
    changes. Neighbours are listed in the order of their stable ids, so "the third neighbour" is
    the same node however the graph is partitioned.

    The arrays with a row for each node are always in memory. The lists may be remote: a sampler
    then works out which entries it wants, and takes them in one call.
    """

    indptr: np.ndarray  # [nodes + 1] int64
    lists: np.ndarray | RemoteArray  # [entries] int32
    stable_ids: np.ndarray  # [nodes] int32
    # [nodes] int64: where each list starts in `lists`, if a cache has moved some from `indptr`.
    addresses: np.ndarray | None = None
    weights: np.ndarray | EdgeArray | None = None  # [entries] float32, all positive
    # [entries] int64: each list's running total of its weights, scaled to whole numbers. None if
    # all of a node's neighbours are equally likely.
    cumulative_weights: np.ndarray | EdgeArray | None = None

    @property
    def nodes(self) -> int:
        return len(self.stable_ids)

    @property
    def edges(self) -> int:
        """The undirected edges, if each is in the lists of both its ends."""
        return int(self.indptr[-1]) // 2

    @property
    def sampler_bytes(self) -> int:
        """The size of the arrays with a row for each entry that sampling reads."""
        return int(self.indptr[-1]) * (4 if self.cumulative_weights is None else 12)

    @property
    def local_lists(self) -> np.ndarray | None:
        """The lists, if they are in memory or mapped."""
        return self.lists if isinstance(self.lists, np.ndarray) else None

    @property
    def starts(self) -> np.ndarray:
        """The address of each node's first entry in `lists`."""
        return self.indptr if self.addresses is None else self.addresses

    @cached_property
    def neighbors(self) -> np.ndarray:
        """All the lists, fetched if they are remote."""
        return whole(self.lists)

    @cached_property
    def by_stable_id(self) -> np.ndarray:
        """The node that has each stable id."""
        return inverse(self.stable_ids)

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        return self.indptr[1:].take(nodes) - self.indptr.take(nodes)

    def take(self, addresses: np.ndarray, out: np.ndarray) -> np.ndarray:
        """The nodes at these addresses in the lists, in `out`."""
        if self.local_lists is None:
            out[:] = self.lists.take(addresses)
        else:
            _take(self.local_lists, addresses, out)
        return out

    def neighbor_lists(self, nodes: np.ndarray) -> Slices:
        """These nodes' whole lists of neighbours."""
        if self.local_lists is not None:
            return self.local_lists, self.indptr[nodes], self.indptr[nodes + 1]
        distinct, index = np.unique(nodes, return_inverse=True)
        degrees = self.degrees(distinct)
        bounds = offsets(degrees)
        addresses = np.repeat(self.starts[distinct] - bounds[:-1], degrees) + np.arange(bounds[-1])
        return self.lists.take(addresses), bounds[index], bounds[index + 1]

    def consecutive_lists(self, start: int, stop: int) -> np.ndarray:
        """The lists of a range of nodes, end to end."""
        first, last = self.indptr[start], self.indptr[stop]
        if self.local_lists is None:
            return self.lists.take(np.arange(first, last))
        return self.local_lists[first:last]

    def cumulative_weights_of(self, nodes: np.ndarray) -> Slices:
        """These nodes' whole lists of cumulative weights."""
        cumulative = self._cumulative_weights
        if isinstance(cumulative, np.ndarray):
            return cumulative, self.indptr[nodes], self.indptr[nodes + 1]
        # A search in place would wait for the bucket at each probe.
        distinct, index = np.unique(nodes, return_inverse=True)
        degrees = self.degrees(distinct)
        bounds = offsets(degrees)
        return (
            cumulative.take_ranges(self.indptr[distinct], degrees),
            bounds[index],
            bounds[index + 1],
        )

    def weights_of(self, edge_ids: np.ndarray) -> np.ndarray:
        """The weights of these edges as imported, or ones if the relation has none."""
        if self.weights is None:
            return np.ones(len(edge_ids), np.float32)
        return self._weights.take(edge_ids)

    def with_weights_held(self) -> Relation:
        """The same edges, with their weights in memory if there is room for them now."""
        cumulative = None if self.cumulative_weights is None else self._cumulative_weights
        weights = self.weights if cumulative is None else self._weights
        return replace(self, weights=weights, cumulative_weights=cumulative)

    @property
    def streamed_weights(self) -> list[str]:
        """The names of the arrays of weights that samplers read, and that are not in memory."""
        names = ["weights", "cumulative_weights"] * (self.cumulative_weights is not None)
        return [name for name in names if not isinstance(getattr(self, name), np.ndarray)]

    @cached_property
    def _cumulative_weights(self) -> np.ndarray | EdgeArray:
        return self._held_if_possible(self.cumulative_weights)

    @cached_property
    def _weights(self) -> np.ndarray | EdgeArray:
        return self._held_if_possible(self.weights)

    def _held_if_possible(self, array: np.ndarray | EdgeArray | None) -> np.ndarray | EdgeArray:
        """Caches that had no room for all the lists are not filled with all the weights."""
        assert array is not None
        if isinstance(array, np.ndarray) or (self.local_lists is None and not array.is_local):
            return array
        held = array.cached()
        return array if held is None else held


def whole(array: np.ndarray | RemoteArray) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.whole()


@row_kernel
def _take(lists: np.ndarray, addresses: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(addresses)):
        prefetch_item(lists, np.uint64(addresses[min(i + AHEAD, len(addresses) - 1)]))
        out[i] = lists[np.uint64(addresses[i])]


def inverse(permutation: np.ndarray) -> np.ndarray:
    result = np.empty(len(permutation), np.int32)
    result[permutation] = np.arange(len(permutation), dtype=np.int32)
    return result
