"""A node's context: the visible nodes that random walks from it reach most often."""

from __future__ import annotations

import numpy as np

from graphfill.sampler.pairs import holds
from graphfill.sampler.random import HALF, LOW_HALF, Key, below, draw
from graphfill.store.jit import kernel
from graphfill.store.topology import Topology

# Visits are counted in bands of steps: 1, 2, 3, 4, 5-8 and 9-16. Far steps say less about the
# start, so only one walk in two goes past step 4, and one in four past step 8.
BAND_OF_STEP = np.array([0, 1, 2, 3] + [4] * 4 + [5] * 8)
STRIDE_OF_STEP = np.array([1] * 4 + [2] * 4 + [4] * 8)
BANDS = 6
CACHE_BYTES = 1 << 30


class Walker:
    """Finds contexts, and remembers them if the whole graph's would fit in `CACHE_BYTES`."""

    def __init__(
        self,
        topology: Topology,
        visible: np.ndarray,
        walks: int,
        size: int,
        stream: Key,
        strangers: bool = False,
    ) -> None:
        """With `strangers`, a node's neighbours are left out of its context."""
        self.strangers = strangers
        self.topology, self.visible = topology, visible
        self.walks, self.size, self.stream = walks, size, stream
        kept = topology.nodes if topology.nodes * size * (4 + 2 * BANDS) <= CACHE_BYTES else 0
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
        topology = self.topology
        return _contexts(
            topology.indptr,
            topology.neighbors,
            topology.stable_ids,
            self.visible,
            nodes.astype(np.int32),
            self.walks,
            self.size,
            self.stream,
            self.strangers,
        )


@kernel
def walk_from(
    indptr: np.ndarray, neighbors: np.ndarray, start: int, stream: Key, trail: np.ndarray
) -> None:
    """Fill `trail[step, walk]` with the node that each walk has reached.

    Each walk is a fair random walk, but together they are stratified. A walk holds a point in
    [0, 1), which picks a neighbour and is then stretched over that neighbour's share. The points
    start evenly spread, so the walks divide almost exactly among the first few hops.
    """
    walks = trail.shape[1]
    points = np.empty(walks, np.uint64)  # fixed point, 32 bits
    shift = draw(stream, 0) >> HALF  # so that every thinned subset of walks is fair too
    for walk in range(walks):
        point = (np.uint64(walk) << HALF | draw(stream, walk + 1) >> HALF) // np.uint64(walks)
        points[walk] = (point + shift) & LOW_HALF
    positions = np.empty(walks, np.uint64)
    for step, stride in enumerate(STRIDE_OF_STEP):
        for walk in range(0, walks, stride):
            node = np.uint64(trail[step - 1, walk] if step else start)
            degree = np.uint64(indptr[node + np.uint64(1)] - indptr[node])
            stretched = points[walk] * degree + below(
                draw(stream, (step + 1) * walks + walk), degree
            )
            points[walk] = stretched & LOW_HALF
            positions[walk] = np.uint64(indptr[node]) + (stretched >> HALF)
        for walk in range(0, walks, stride):
            trail[step, walk] = neighbors[positions[walk]]


@kernel
def _contexts(
    indptr: np.ndarray,
    neighbors: np.ndarray,
    stable_ids: np.ndarray,
    visible: np.ndarray,
    starts: np.ndarray,
    walks: int,
    size: int,
    stream: Key,
    strangers: bool,
) -> tuple[np.ndarray, np.ndarray]:
    visited = np.repeat(starts, size).reshape(len(starts), size)
    visits = np.zeros((len(starts), size, BANDS), np.int16)
    trail = np.empty((len(BAND_OF_STEP), walks), np.int32)
    seen, counts = np.empty(trail.size, np.int32), np.empty((trail.size, BANDS), np.int16)
    slots = np.empty(1 << int(np.ceil(np.log2(2 * trail.size))), np.int32)

    for i, start in enumerate(starts):
        if indptr[start] == indptr[start + 1]:
            continue
        walk_from(indptr, neighbors, start, draw(stream, stable_ids[start]), trail)
        if strangers:
            _erase(trail, neighbors[indptr[start] : indptr[start + 1]], stable_ids, start)
        found = _count_visits(trail, visible, start, slots, seen, counts)
        for place, entry in enumerate(_strongest(indptr, seen[:found], counts, size)):
            visited[i, place] = seen[entry]
            for band in range(BANDS):
                visits[i, place, band] = counts[entry, band]
    return visited, visits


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
            total += counts[entry, band] * (60 // (band + 1))
        strength[entry] = np.float32(total * total) / np.float32(indptr[node + 1] - indptr[node])
    levels = strength.view(np.uint32) >> np.uint32(20)
    tally = np.zeros(1 << 11, np.int32)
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
