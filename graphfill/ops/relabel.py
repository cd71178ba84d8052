"""Numbering the distinct nodes of a batch."""

from __future__ import annotations

import threading

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import AHEAD, kernel, prefetch_item

_scratch = threading.local()


def relabel(first: np.ndarray, more: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """`first`, then the other nodes of `more` once each; and the place of each of `more` in that.

    The places overwrite `more`. The graph's node count sizes a table that each thread keeps,
    which is several times faster than hashing.
    """
    room = reused((min(len(more), nodes) + len(first) + 1,), np.int32)
    return room[: _relabel(first, more, scratch_table(nodes)[:nodes], room)], more


def scratch_table(nodes: int) -> np.ndarray:
    """This thread's table of an int32 for each node. Whoever uses it leaves it all zero."""
    if len(getattr(_scratch, "table", ())) < nodes:
        _scratch.table = np.zeros(nodes, np.int32)
    return _scratch.table


@kernel
def _relabel(first: np.ndarray, more: np.ndarray, table: np.ndarray, nodes: np.ndarray) -> int:
    """How many `nodes` it wrote. `table` holds each one's place plus one, and ends all zero."""
    for place, node in enumerate(first):
        prefetch_item(table, np.uint32(first[min(place + AHEAD, len(first) - 1)]))
        nodes[place] = node
        table[np.uint32(node)] = place + 1
    count = np.uint64(len(first))
    # No branches: a wrong guess would discard the loads that are already under way.
    for i in range(len(more)):
        prefetch_item(table, np.uint32(more[min(i + AHEAD, len(more) - 1)]))
        node = np.uint32(more[i])
        seen = np.uint64(table[node])
        fresh = np.uint64(seen == 0)
        nodes[count] = node
        count += fresh
        seen += fresh * count
        table[node] = seen
        more[i] = seen - np.uint64(1)
    distinct = nodes[: np.int64(count)]
    if len(distinct) > len(table) // 16:
        table[:] = 0
    else:
        for node in distinct:
            table[np.uint32(node)] = 0
    return len(distinct)
