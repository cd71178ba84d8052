"""A node's context: the visible nodes that random walks from it reach most often."""

from __future__ import annotations

import numpy as np

from graphfill.runtime.budget import Budget
from graphfill.runtime.jit import kernel, prefetch_item
from graphfill.runtime.random import Key, draw_each
from graphfill.sampler.pairs import contains
from graphfill.sampler.random_walks import random_walks
from graphfill.store.relation import Relation, Slices

# Visits are counted in bands of steps: 1, 2, 3, 4, 5-8 and 9-16.
BAND_OF_STEP = np.array([0, 1, 2, 3] + [4] * 4 + [5] * 8)
BANDS = 6
VISIT_SCORE = 60  # of a visit in the first band; in band b it is this over b + 1
RANK_SHIFT = 20  # the bits of a float32 that ranking by strength leaves out
CACHE_BYTES = 1 << 30
ROUND_WALKS = 1 << 19  # that take their steps together


class Walker:
    """Finds contexts, and caches them if the whole graph's would fit in the budget."""

    def __init__(
        self,
        relation: Relation,
        visible: np.ndarray,
        walks: int,
        size: int,
        key: Key,
        budget: Budget,
        negatives: bool = False,
    ) -> None:
        """With `negatives`, a node's neighbours are left out of its context."""
        self.exclude_neighbors = negatives
        self.relation, self.visible = relation, visible
        self.walks, self.size, self.key = walks, size, key
        fits = relation.nodes * size * (4 + 2 * BANDS) <= min(CACHE_BYTES, budget.largest)
        kept = relation.nodes if fits else 0
        self._done = np.zeros(kept, bool)
        self._visited = np.empty((kept, size), np.int32)
        self._visits = np.empty((kept, size, BANDS), np.int16)

    def contexts(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The visited nodes [nodes, size], and their visits by band [nodes, size, BANDS].

        A node is never in its own context. Slots left over hold the node itself, with no visits.
        """
        if not len(self._done):
            return self._walk(nodes)
        new = nodes[~self._done[nodes]]
        self._visited[new], self._visits[new] = self._walk(new)
        self._done[new] = True
        return self._visited[nodes], self._visits[nodes]

    def _walk(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        relation, nodes = self.relation, nodes.astype(np.int32)
        visited = np.repeat(nodes, self.size).reshape(len(nodes), self.size)
        visits = np.zeros((len(nodes), self.size, BANDS), np.int16)
        rows = np.flatnonzero(relation.degrees(nodes))
        step = max(1, ROUND_WALKS // self.walks)
        for first in range(0, len(rows), step):
            starts = nodes[batch := rows[first : first + step]]
            keys = draw_each(self.key, relation.stable_ids[starts])
            _contexts(
                relation.indptr,
                relation.stable_ids,
                self.visible.view(np.uint8),  # on booleans, the compiler would branch
                starts,
                *random_walks(relation, starts, keys, self.walks),
                relation.around(starts) if self.exclude_neighbors else None,
                batch,
                visited,
                visits,
            )
        return visited, visits


@kernel
def _contexts(
    indptr: np.ndarray,
    stable_ids: np.ndarray,
    visible: np.ndarray,
    starts: np.ndarray,
    paths: np.ndarray,
    widths: np.ndarray,
    excluded: Slices | None,
    rows: np.ndarray,
    visited: np.ndarray,
    visits: np.ndarray,
) -> None:
    """Fill these `rows` of `visited` and `visits`, without the nodes of the lists `excluded`."""
    most = widths.sum() + 1
    hits, seen, totals = np.empty((3, most), np.int32)
    counts = np.empty((most, BANDS), np.int16)
    slots = np.empty((_table_size(most), 2), np.int32)
    for i in range(len(starts)):
        ends = _list_visits(paths, widths, starts, i, visible, hits)
        found = _count_visits(indptr, hits, ends, slots, seen, counts, totals)
        if excluded is not None:
            neighbors = excluded[0][excluded[1][i] : excluded[2][i]]
            found = _exclude(neighbors, stable_ids, seen[:found], counts, totals)
        for rank, entry in enumerate(_strongest(indptr, seen[:found], totals, visited.shape[1])):
            visited[rows[i], rank] = seen[entry]
            for band in range(BANDS):
                visits[rows[i], rank, band] = counts[entry, band]


@kernel
def _list_visits(
    paths: np.ndarray,
    widths: np.ndarray,
    starts: np.ndarray,
    row: int,
    visible: np.ndarray,
    hits: np.ndarray,
) -> np.ndarray:
    """List one start's visits to other visible nodes. Returns where each band of them ends."""
    ends, count, start = np.empty(BANDS, np.int64), np.uint64(0), starts[row]
    first, following = 0, min(row + 1, len(starts) - 1)
    for step, width in enumerate(widths):
        reached, next_reached = paths[first + row * width :], paths[first + following * width :]
        for walk in range(width):
            prefetch_item(visible, np.uint32(next_reached[walk]))
            hits[count] = node = reached[walk]
            count += np.uint64(visible[np.uint32(node)]) & np.uint64(node != start)
        ends[BAND_OF_STEP[step]] = count
        first += len(starts) * width
    return ends


@kernel
def _count_visits(
    indptr: np.ndarray,
    hits: np.ndarray,
    ends: np.ndarray,
    slots: np.ndarray,
    seen: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
) -> int:
    """List the nodes in the order of first visit, with their visits by band and the score of those.

    `slots` is a hash table of a node and its entry. Only a collision takes a branch.
    """
    most = min(ends[-1], len(indptr))
    slots = slots[: _table_size(most)]
    slots[:] = -1
    counts[:most] = totals[:most] = 0
    mask, found, first = np.uint64(len(slots) - 1), np.uint64(0), 0
    for band, end in enumerate(ends):
        score = np.int32(VISIT_SCORE // (band + 1))
        for node in hits[first:end]:
            prefetch_item(indptr, np.uint32(node))  # for `_strongest`
            slot = (np.uint64(node) * np.uint64(0x9E3779B1) >> np.uint64(12)) & mask
            while (slots[slot, 0] != node) & (slots[slot, 0] >= 0):
                slot = (slot + np.uint64(1)) & mask
            entry = min(np.uint64(np.uint32(slots[slot, 1])), found)
            found += np.uint64(entry == found)
            slots[slot, 0], slots[slot, 1], seen[entry] = node, entry, node
            counts[entry, band] += 1
            totals[entry] += score
        first = end
    return int(found)


@kernel
def _table_size(entries: int) -> int:
    return 1 << int(np.ceil(np.log2(3 * entries + 1)))


@kernel
def _exclude(
    neighbors: np.ndarray,
    stable_ids: np.ndarray,
    seen: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
) -> int:
    """Drop the entries whose nodes are among `neighbors`. Returns how many are left."""
    kept = 0
    for entry, node in enumerate(seen):
        seen[kept], totals[kept] = node, totals[entry]
        for band in range(BANDS):
            counts[kept, band] = counts[entry, band]
        kept += not contains(neighbors, node, stable_ids)
    return kept


@kernel
def _strongest(indptr: np.ndarray, seen: np.ndarray, totals: np.ndarray, size: int) -> np.ndarray:
    """The `size` entries with most visits. Early visits count for more, and hubs' for less."""
    if len(seen) <= size:
        return np.arange(len(seen))
    strength = np.empty(len(seen), np.float32)
    for entry, node in enumerate(seen):
        strength[entry] = indptr[np.uint64(node) + np.uint64(1)] - indptr[np.uint64(node)]
    for entry in range(len(seen)):
        strength[entry] = np.float32(np.int64(totals[entry]) ** 2) / strength[entry]
    # Strengths are ranked by their leading bits; ties go to the first visited.
    bits, cutoff = strength.view(np.int32), 0
    for bit in range(30, RANK_SHIFT - 1, -1):
        if _count_from(bits, cutoff | 1 << bit) >= size:
            cutoff |= 1 << bit
    above = cutoff + (1 << RANK_SHIFT)
    chosen, count, ties_left = np.empty(size, np.int64), 0, size - _count_from(bits, above)
    for entry in range(len(bits)):
        if bits[entry] >= (cutoff if ties_left else above):
            chosen[count] = entry
            count += 1
            ties_left -= bits[entry] < above
    return chosen


@kernel
def _count_from(bits: np.ndarray, least: int) -> int:
    count = np.int32(0)
    for entry in range(len(bits)):
        count = np.int32(count + (bits[entry] >= np.int32(least)))
    return int(count)
