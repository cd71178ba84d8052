"""Splitting a request for rows among the workers or caches that hold them."""

from __future__ import annotations

import numpy as np

from graphfill.runtime.jit import kernel


def route(addresses: np.ndarray, starts: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Group addresses by range, where range i runs from `starts[i]` up to the next start.

    Returns the groups, each counted from the start of its range, and each address's position among
    the groups end to end. Indexing the concatenated answers by those restores the request's order.
    """
    grouped, indptr, positions = _counting_sort(addresses.astype(np.int64, copy=False), starts)
    return np.split(grouped, indptr[1:-1]), positions


@kernel
def _counting_sort(
    addresses: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    positions = np.zeros(len(addresses), np.int64)
    indptr = np.zeros(len(starts) + 1, np.int64)
    for i, address in enumerate(addresses):
        group, remaining = 0, len(starts)
        while remaining > 1:  # a binary search without branches
            group += (starts[group + remaining // 2] <= address) * (remaining // 2)
            remaining -= remaining // 2
        positions[i] = group  # until the second pass replaces it
        indptr[group + 1] += 1
    indptr = np.cumsum(indptr)
    next_slot = indptr.copy()
    grouped = np.empty(len(addresses), np.int64)
    for i, address in enumerate(addresses):
        group = positions[i]
        positions[i], grouped[next_slot[group]] = next_slot[group], address - starts[group]
        next_slot[group] += 1
    return grouped, indptr, positions
