"""A node's context: the visible nodes that random walks from it reach most often."""

from __future__ import annotations

import numpy as np

from graphfill.runtime.budget import Budget
from graphfill.runtime.jit import kernel, prefetch_item
from graphfill.runtime.random import Key, draw_each
from graphfill.sampler.pairs import holds
from graphfill.sampler.random_walks import random_walks
from graphfill.store.relation import Relation

# Visits are counted in bands of steps: 1, 2, 3, 4, 5-8 and 9-16.
BAND_OF_STEP = np.array([0, 1, 2, 3] + [4] * 4 + [5] * 8)
BANDS = 6
WORTH = 60  # of a visit in the first band; in band b it is worth this over b + 1
LEVEL_SHIFT = 20  # the bits of a float32 that ranking by strength leaves out
CACHE_BYTES = 1 << 30
ROUND_WALKS = 1 << 19  # that take their steps together


class Walker:
    """Finds contexts, and remembers them if the whole graph's would fit in the budget."""

    def __init__(
        self,
        topology: Relation,
        visible: np.ndarray,
        walks: int,
        size: int,
        stream: Key,
        budget: Budget,
        negatives: bool = False,
    ) -> None:
        """With `negatives`, a node's neighbours are left out of its context."""
        self.negatives = negatives
        self.topology, self.visible = topology, visible
        self.walks, self.size, self.stream = walks, size, stream
        fits = topology.nodes * size * (4 + 2 * BANDS) <= min(CACHE_BYTES, budget.largest)
        kept = topology.nodes if fits else 0
        self._done = np.zeros(kept, bool)
        self._visited = np.empty((kept, size), np.int32)
        self._visits = np.empty((kept, size, BANDS), np.int16)

    def contexts(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The visited nodes [nodes, size], and their visits by band [nodes, size, BANDS].

        A node is never in its own context. Places left over hold the node itself, with no visits.
        """
        if not len(self._done):
            return self._walk(nodes)
        new = nodes[~self._done[nodes]]
        self._visited[new], self._visits[new] = self._walk(new)
        self._done[new] = True
        return self._visited[nodes], self._visits[nodes]

    def _walk(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        topology, nodes = self.topology, nodes.astype(np.int32)
        visited = np.repeat(nodes, self.size).reshape(len(nodes), self.size)
        visits = np.zeros((len(nodes), self.size, BANDS), np.int16)
        rows = np.flatnonzero(topology.degrees(nodes))
        step = max(1, ROUND_WALKS // self.walks)
        for first in range(0, len(rows), step):
            starts = nodes[own := rows[first : first + step]]
            streams = draw_each(self.stream, topology.stable_ids[starts])
            _contexts(
                topology.indptr,
                topology.stable_ids,
                self.visible.view(np.uint8),  # on booleans, the compiler would branch
                starts,
                *random_walks(topology, starts, streams, self.walks),
                topology.around(starts) if self.negatives else None,
                own,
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
    trails: np.ndarray,
    widths: np.ndarray,
    erased: tuple[np.ndarray, np.ndarray, np.ndarray] | None,
    rows: np.ndarray,
    visited: np.ndarray,
    visits: np.ndarray,
) -> None:
    """Fill these `rows` of `visited` and `visits`, leaving out the nodes of the lists `erased`."""
    most = widths.sum() + 1
    met, seen, totals = np.empty((3, most), np.int32)
    counts = np.empty((most, BANDS), np.int16)
    slots = np.empty((_table_size(most), 2), np.int32)
    for i in range(len(starts)):
        ends = _meet(trails, widths, starts, i, visible, met)
        found = _count_visits(indptr, met, ends, slots, seen, counts, totals)
        if erased is not None:
            around = erased[0][erased[1][i] : erased[2][i]]
            found = _erase(around, stable_ids, seen[:found], counts, totals)
        for place, entry in enumerate(_strongest(indptr, seen[:found], totals, visited.shape[1])):
            visited[rows[i], place] = seen[entry]
            for band in range(BANDS):
                visits[rows[i], place, band] = counts[entry, band]


@kernel
def _meet(
    trails: np.ndarray,
    widths: np.ndarray,
    starts: np.ndarray,
    row: int,
    visible: np.ndarray,
    met: np.ndarray,
) -> np.ndarray:
    """List one start's visits to other visible nodes. Returns where each band of them ends."""
    ends, count, start = np.empty(BANDS, np.int64), np.uint64(0), starts[row]
    first, following = 0, min(row + 1, len(starts) - 1)
    for step, width in enumerate(widths):
        own, coming = trails[first + row * width :], trails[first + following * width :]
        for place in range(width):
            prefetch_item(visible, np.uint32(coming[place]))
            met[count] = node = own[place]
            count += np.uint64(visible[np.uint32(node)]) & np.uint64(node != start)
        ends[BAND_OF_STEP[step]] = count
        first += len(starts) * width
    return ends


@kernel
def _count_visits(
    indptr: np.ndarray,
    met: np.ndarray,
    ends: np.ndarray,
    slots: np.ndarray,
    seen: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
) -> int:
    """List the nodes in the order first met, with their visits by band and the worth of those.

    `slots` is a hash table of a node and its entry. Only a collision takes a branch.
    """
    most = min(ends[-1], len(indptr))
    slots = slots[: _table_size(most)]
    slots[:] = -1
    counts[:most] = totals[:most] = 0
    mask, found, first = np.uint64(len(slots) - 1), np.uint64(0), 0
    for band, end in enumerate(ends):
        worth = np.int32(WORTH // (band + 1))
        for node in met[first:end]:
            prefetch_item(indptr, np.uint32(node))  # for `_strongest`
            slot = (np.uint64(node) * np.uint64(0x9E3779B1) >> np.uint64(12)) & mask
            while (slots[slot, 0] != node) & (slots[slot, 0] >= 0):
                slot = (slot + np.uint64(1)) & mask
            entry = min(np.uint64(np.uint32(slots[slot, 1])), found)
            found += np.uint64(entry == found)
            slots[slot, 0], slots[slot, 1], seen[entry] = node, entry, node
            counts[entry, band] += 1
            totals[entry] += worth
        first = end
    return int(found)


@kernel
def _table_size(entries: int) -> int:
    return 1 << int(np.ceil(np.log2(3 * entries + 1)))


@kernel
def _erase(
    around: np.ndarray,
    stable_ids: np.ndarray,
    seen: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
) -> int:
    """Drop the entries whose nodes are `around`. Returns how many are left."""
    kept = 0
    for entry, node in enumerate(seen):
        seen[kept], totals[kept] = node, totals[entry]
        for band in range(BANDS):
            counts[kept, band] = counts[entry, band]
        kept += not holds(around, node, stable_ids)
    return kept


@kernel
def _strongest(indptr: np.ndarray, seen: np.ndarray, totals: np.ndarray, size: int) -> np.ndarray:
    """The `size` entries with most visits. Near visits count for more, and hubs' for less."""
    if len(seen) <= size:
        return np.arange(len(seen))
    strength = np.empty(len(seen), np.float32)
    for entry, node in enumerate(seen):
        strength[entry] = indptr[np.uint64(node) + np.uint64(1)] - indptr[np.uint64(node)]
    for entry in range(len(seen)):
        strength[entry] = np.float32(np.int64(totals[entry]) ** 2) / strength[entry]
    # Strengths are ranked by their leading bits; ties go to the first met.
    bits, cutoff = strength.view(np.int32), 0
    for bit in range(30, LEVEL_SHIFT - 1, -1):
        if _count_from(bits, cutoff | 1 << bit) >= size:
            cutoff |= 1 << bit
    above = cutoff + (1 << LEVEL_SHIFT)
    chosen, count, room = np.empty(size, np.int64), 0, size - _count_from(bits, above)
    for entry in range(len(bits)):
        if bits[entry] >= (cutoff if room else above):
            chosen[count] = entry
            count += 1
            room -= bits[entry] < above
    return chosen


@kernel
def _count_from(bits: np.ndarray, least: int) -> int:
    count = np.int32(0)
    for entry in range(len(bits)):
        count = np.int32(count + (bits[entry] >= np.int32(least)))
    return int(count)
