"""Who is linked to whom."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from graphfill.runtime.jit import AHEAD, prefetch_item, row_kernel
from graphfill.runtime.sparse import offsets

MAX_NODES = 2**31 - 1


class FarArray(Protocol):
    """An array that is elsewhere. A call is slow, so each asks for much."""

    def take(self, rows: np.ndarray, /) -> np.ndarray: ...

    def whole(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Relation:
    """An undirected graph in CSR form, with both directions of each edge.

    Partitioning renumbers the nodes. A node's *stable id* is its number at import, and never
    changes. Neighbours are listed in the order of their stable ids, so "the third neighbour" is
    the same node however the graph is partitioned.

    The arrays with an entry for each node are always at hand. The lists may be far: a sampler
    then works out which entries it wants from the degrees, and takes them in one call.
    """

    indptr: np.ndarray  # [nodes + 1] int64
    lists: np.ndarray | FarArray  # [2 * edges] int32
    stable_ids: np.ndarray  # [nodes] int32
    addresses: np.ndarray | None = None  # [nodes] int64: where each list starts, if not at `indptr`

    @property
    def nodes(self) -> int:
        return len(self.stable_ids)

    @property
    def edges(self) -> int:
        return int(self.indptr[-1]) // 2

    @property
    def near(self) -> np.ndarray | None:
        return self.lists if isinstance(self.lists, np.ndarray) else None

    @property
    def starts(self) -> np.ndarray:
        return self.indptr if self.addresses is None else self.addresses

    @cached_property
    def neighbors(self) -> np.ndarray:
        """All the lists, brought here if they are far."""
        return self.lists if isinstance(self.lists, np.ndarray) else self.lists.whole()

    @cached_property
    def by_stable_id(self) -> np.ndarray:
        """The node that has each stable id."""
        return inverse(self.stable_ids)

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        return self.indptr[1:].take(nodes) - self.indptr.take(nodes)

    def take(self, entries: np.ndarray, out: np.ndarray) -> np.ndarray:
        """The nodes at these addresses in the lists, in `out`."""
        if self.near is None:
            out[:] = self.lists.take(entries)
        else:
            _take(self.near, entries, out)
        return out

    def around(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An array that holds these nodes' lists, and where each starts and stops in it."""
        if self.near is not None:
            return self.near, self.indptr[nodes], self.indptr[nodes + 1]
        distinct, places = np.unique(nodes, return_inverse=True)
        degrees = self.degrees(distinct)
        bounds = offsets(degrees)
        entries = np.repeat(self.starts[distinct] - bounds[:-1], degrees) + np.arange(bounds[-1])
        return self.lists.take(entries), bounds[places], bounds[places + 1]


@row_kernel
def _take(lists: np.ndarray, entries: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(entries)):
        prefetch_item(lists, np.uint64(entries[min(i + AHEAD, len(entries) - 1)]))
        out[i] = lists[np.uint64(entries[i])]


def inverse(permutation: np.ndarray) -> np.ndarray:
    result = np.empty(len(permutation), np.int32)
    result[permutation] = np.arange(len(permutation), dtype=np.int32)
    return result
