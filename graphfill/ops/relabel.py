"""Relabelling: from the graph's node ids to a batch's local ones."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import AHEAD, kernel, prefetch_item

HASHED_FROM = (
    1 << 24
)  # nodes. From here on, a table with an entry for each is too large to be quick.

_idle_tables: list[np.ndarray] = []


def relabel(seeds: np.ndarray, neighbours: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct nodes, starting with `seeds`, and each neighbour's index among them.

    The indices overwrite `neighbours`. A table with an entry for each of the graph's `nodes` is
    several times faster than hashing, unless the graph is very large.
    """
    most = min(len(neighbours), nodes) + len(seeds)
    distinct = reused((most + 1,), np.int32)
    if nodes >= max(HASHED_FROM, 16 * most):
        slots = reused((1 << (2 * most).bit_length(), 2), np.int32)
        return distinct[: _relabel_by_hash(seeds, neighbours, slots, distinct)], neighbours
    with scratch_table(nodes) as table:
        return distinct[: _relabel(seeds, neighbours, table, distinct)], neighbours


@contextmanager
def scratch_table(nodes: int) -> Iterator[np.ndarray]:
    """Borrow a table of an int32 for each node. Whoever uses it leaves it all zero."""
    table = np.empty(0, np.int32)
    with suppress(IndexError):
        table = _idle_tables.pop()
    if len(table) < nodes:
        table = np.zeros(nodes, np.int32)
    yield table[:nodes]
    _idle_tables.append(table)


@kernel
def _relabel_by_hash(
    seeds: np.ndarray, neighbours: np.ndarray, slots: np.ndarray, nodes: np.ndarray
) -> int:
    """As `_relabel`. Each of `slots` holds a node and its index."""
    slots[:] = -1
    mask, count = np.uint64(len(slots) - 1), 0
    for i in range(-len(seeds), len(neighbours)):
        node = seeds[i] if i < 0 else neighbours[i]
        slot = (np.uint64(node) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
        while (slots[slot, 0] != node) & (slots[slot, 0] >= 0):
            slot = (slot + np.uint64(1)) & mask
        if i < 0 or slots[slot, 0] < 0:
            slots[slot, 0], slots[slot, 1], nodes[count] = node, count, node
            count += 1
        if i >= 0:
            neighbours[i] = slots[slot, 1]
    return count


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
