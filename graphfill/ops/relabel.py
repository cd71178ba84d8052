"""Relabelling: from the graph's node ids to a batch's local ones."""

from __future__ import annotations

import threading

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import AHEAD, kernel, prefetch_item

_scratch = threading.local()


def relabel(seeds: np.ndarray, neighbours: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct nodes, starting with `seeds`, and each neighbour's index among them.

    The indices overwrite `neighbours`. Each thread keeps a table with an entry for each of the
    graph's `nodes`, which is several times faster than hashing.
    """
    distinct = reused((min(len(neighbours), nodes) + len(seeds) + 1,), np.int32)
    return distinct[
        : _relabel(seeds, neighbours, scratch_table(nodes)[:nodes], distinct)
    ], neighbours


def scratch_table(nodes: int) -> np.ndarray:
    """This thread's table of an int32 for each node. Whoever uses it leaves it all zero."""
    if len(getattr(_scratch, "table", ())) < nodes:
        _scratch.table = np.zeros(nodes, np.int32)
    return _scratch.table


@kernel
def _relabel(
    seeds: np.ndarray, neighbours: np.ndarray, table: np.ndarray, nodes: np.ndarray
) -> int:
    """How many `nodes` it wrote. `table` holds each one's index plus one, and ends all zero."""
    for index, node in enumerate(seeds):
        prefetch_item(table, np.uint32(seeds[min(index + AHEAD, len(seeds) - 1)]))
        nodes[index] = node
        table[np.uint32(node)] = index + 1
    count = np.uint64(len(seeds))
    # No branches: a misprediction would discard the loads that are already under way.
    for i in range(len(neighbours)):
        prefetch_item(table, np.uint32(neighbours[min(i + AHEAD, len(neighbours) - 1)]))
        node = np.uint32(neighbours[i])
        seen = np.uint64(table[node])
        fresh = np.uint64(seen == 0)
        nodes[count] = node
        count += fresh
        seen += fresh * count
        table[node] = seen
        neighbours[i] = seen - np.uint64(1)
    distinct = nodes[: np.int64(count)]
    if len(distinct) > len(table) // 16:
        table[:] = 0
    else:
        for node in distinct:
            table[np.uint32(node)] = 0
    return len(distinct)
