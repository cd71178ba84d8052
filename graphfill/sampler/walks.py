"""A node's context: the visible nodes that random walks from it reach most often."""

from __future__ import annotations

import numpy as np

from graphfill.sampler.pairs import holds
from graphfill.sampler.random import HALF, LOW_HALF, Key, below, draw, draw_each
from graphfill.store.budget import Budget
from graphfill.store.jit import kernel, warm
from graphfill.store.topology import Topology

# Visits are counted in bands of steps: 1, 2, 3, 4, 5-8 and 9-16. Far steps say less about the
# start, so only one walk in two goes past step 4, and one in four past step 8.
BAND_OF_STEP = np.array([0, 1, 2, 3] + [4] * 4 + [5] * 8)
STRIDE_OF_STEP = np.array([1] * 4 + [2] * 4 + [4] * 8)
BANDS = 6
STEPS = len(BAND_OF_STEP)
WORTH = 60  # of a visit in the first band; in band b it is worth this over b + 1
LEVEL_SHIFT = 20  # the bits of a float32 that ranking by strength leaves out
AHEAD = 32
CACHE_BYTES = 1 << 30
ROUND_WALKS = 1 << 19  # that take their steps together, when the lists are far


class Walker:
    """Finds contexts, and remembers them if the whole graph's would fit in the budget."""

    def __init__(
        self,
        topology: Topology,
        visible: np.ndarray,
        walks: int,
        size: int,
        stream: Key,
        budget: Budget,
        strangers: bool = False,
    ) -> None:
        """With `strangers`, a node's neighbours are left out of its context."""
        self.strangers = strangers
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
        step = max(1, ROUND_WALKS // self.walks if topology.near is None else len(rows))
        for own in np.split(rows, range(step, len(rows), step)):
            starts = nodes[own]
            streams = draw_each(self.stream, topology.stable_ids[starts])
            _contexts(
                topology.indptr,
                topology.near,
                topology.stable_ids,
                self.visible,
                starts,
                streams,
                self._far_trails(starts, streams) if topology.near is None else self._trails(1),
                topology.around(starts) if self.strangers else None,
                own,
                visited,
                visits,
            )
        return visited, visits

    def _trails(self, count: int) -> np.ndarray:
        return np.empty((count, STEPS, self.walks), np.int32)

    def _far_trails(self, starts: np.ndarray, streams: np.ndarray) -> np.ndarray:
        """All the walks take each step together, which costs one call to each owner."""
        topology, trails = self.topology, self._trails(len(starts))
        points = np.empty((len(starts), self.walks), np.uint64)
        for step, stride in enumerate(STRIDE_OF_STEP):
            entries = _aim_all(
                topology.indptr, topology.starts, starts, streams, step, trails, points
            )
            trails[:, step, ::stride] = topology.lists.take(entries.ravel()).reshape(entries.shape)
        return trails


@kernel
def _aim(
    indptr: np.ndarray,
    addresses: np.ndarray,
    start: int,
    stream: Key,
    step: int,
    trail: np.ndarray,
    points: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Set `entries` to where in the lists each of one node's walks finds its next node.

    Each walk is a fair random walk, but together they are stratified. A walk holds a point in
    [0, 1), which picks a neighbour and is then stretched over that neighbour's share. The points
    start evenly spread, so the walks divide almost exactly among the first few hops.
    """
    walks = trail.shape[1]
    if step == 0:  # fixed point, 32 bits
        shift = draw(stream, 0) >> HALF  # so that every thinned subset of walks is fair too
        for walk in range(walks):
            point = (np.uint64(walk) << HALF | draw(stream, walk + 1) >> HALF) // np.uint64(walks)
            points[walk] = (point + shift) & LOW_HALF
    for place, walk in enumerate(range(0, walks, STRIDE_OF_STEP[step])):
        node = np.uint64(trail[step - 1, walk] if step else start)
        degree = np.uint64(indptr[node + np.uint64(1)] - indptr[node])
        stretched = points[walk] * degree + below(draw(stream, (step + 1) * walks + walk), degree)
        points[walk] = stretched & LOW_HALF
        entries[place] = np.uint64(addresses[node]) + (stretched >> HALF)


@kernel
def _aim_all(
    indptr: np.ndarray,
    addresses: np.ndarray,
    starts: np.ndarray,
    streams: np.ndarray,
    step: int,
    trails: np.ndarray,
    points: np.ndarray,
) -> np.ndarray:
    entries = np.empty((len(starts), -(-trails.shape[2] // STRIDE_OF_STEP[step])), np.int64)
    for i, start in enumerate(starts):
        _aim(indptr, addresses, start, streams[i], step, trails[i], points[i], entries[i])
    return entries


@kernel
def walk_from(
    indptr: np.ndarray, neighbors: np.ndarray, start: int, stream: Key, trail: np.ndarray
) -> None:
    """Fill `trail[step, walk]` with the node that each walk has reached."""
    points, entries = np.empty((2, trail.shape[1]), np.uint64)
    for step, stride in enumerate(STRIDE_OF_STEP):
        _aim(indptr, indptr, start, stream, step, trail, points, entries)
        for place, walk in enumerate(range(0, trail.shape[1], stride)):
            warm(neighbors, entries[min(place + AHEAD, (len(entries) - 1) // stride)])
            trail[step, walk] = neighbors[entries[place]]
            warm(indptr, np.uint32(trail[step, walk]))


@kernel
def _contexts(
    indptr: np.ndarray,
    neighbors: np.ndarray | None,
    stable_ids: np.ndarray,
    visible: np.ndarray,
    starts: np.ndarray,
    streams: np.ndarray,
    trails: np.ndarray,
    erased: tuple[np.ndarray, np.ndarray, np.ndarray] | None,
    rows: np.ndarray,
    visited: np.ndarray,
    visits: np.ndarray,
) -> None:
    """Fill these `rows` of `visited` and `visits`. Without `neighbors`, the trails are given."""
    most = trails.shape[1] * trails.shape[2]
    seen = np.empty(most, np.int32)
    counts = np.empty((most, BANDS), np.int16)
    slots = np.empty(1 << int(np.ceil(np.log2(2 * most))), np.int32)
    for i, start in enumerate(starts):
        trail = trails[i % len(trails)]
        if neighbors is not None:
            walk_from(indptr, neighbors, start, streams[i], trail)
        if erased is not None:
            _erase(trail, erased[0][erased[1][i] : erased[2][i]], stable_ids, start)
        found = _count_visits(trail, visible, start, slots, seen, counts)
        for place, entry in enumerate(_strongest(indptr, seen[:found], counts, visited.shape[1])):
            visited[rows[i], place] = seen[entry]
            for band in range(BANDS):
                visits[rows[i], place, band] = counts[entry, band]


@kernel
def _erase(trail: np.ndarray, around: np.ndarray, stable_ids: np.ndarray, start: int) -> None:
    """Turn visits to the start's neighbours into visits to the start, which never count."""
    for step, stride in enumerate(STRIDE_OF_STEP):
        for walk in range(0, trail.shape[1], stride):
            if holds(around, trail[step, walk], stable_ids):
                trail[step, walk] = start


@kernel
def _count_visits(
    trail: np.ndarray,
    visible: np.ndarray,
    start: int,
    slots: np.ndarray,
    seen: np.ndarray,
    counts: np.ndarray,
) -> int:
    """List the visible nodes in the order first met, through the hash table `slots`."""
    slots[:] = -1
    mask, found = np.uint64(len(slots) - 1), 0
    met = np.empty(trail.shape[1] + 1, np.int32)
    for step, stride in enumerate(STRIDE_OF_STEP):
        count = 0
        for node in trail[step, ::stride]:
            met[count] = node
            count += visible[np.uint32(node)] & (node != start)
        for node in met[:count]:
            slot = (np.uint64(node) * np.uint64(0x9E3779B1) >> np.uint64(12)) & mask
            while slots[slot] >= 0 and seen[slots[slot]] != node:
                slot = (slot + np.uint64(1)) & mask
            if slots[slot] < 0:
                slots[slot], seen[found] = found, node
                for band in range(BANDS):
                    counts[found, band] = 0
                found += 1
            counts[slots[slot], BAND_OF_STEP[step]] += 1
    return found


@kernel
def _strongest(indptr: np.ndarray, seen: np.ndarray, counts: np.ndarray, size: int) -> np.ndarray:
    """The `size` entries with most visits. Near visits count for more, and hubs' for less."""
    if len(seen) <= size:
        return np.arange(len(seen))
    # Strengths are ranked by a counting sort on their leading bits; ties go to the first met.
    strength = np.empty(len(seen), np.float32)
    for entry, node in enumerate(seen):
        total = 0
        for band in range(BANDS):
            total += counts[entry, band] * (WORTH // (band + 1))
        strength[entry] = np.float32(total * total) / np.float32(indptr[node + 1] - indptr[node])
    levels = strength.view(np.uint32) >> np.uint32(LEVEL_SHIFT)
    tally = np.zeros(1 << (31 - LEVEL_SHIFT), np.int32)
    for level in levels:
        tally[level] += 1
    cutoff, room = len(tally) - 1, size
    while tally[cutoff] < room:
        room -= tally[cutoff]
        cutoff -= 1

    chosen, count = np.empty(size + 1, np.int64), 0
    for entry, level in enumerate(levels):
        tied = (level == cutoff) & (room > 0)
        chosen[count] = entry
        count += (level > cutoff) | tied
        room -= tied
    return chosen[:size]
