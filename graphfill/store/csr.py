"""From any number of pairs to a topology, within a budget."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphfill.runtime.budget import Spill
from graphfill.runtime.jit import kernel
from graphfill.runtime.pool import Pool
from graphfill.store.relation import Relation

SKIP = 256  # one arc in this many decides where the ranges of nodes are cut
# What an arc may carry. The arc in a node's list stands for the edge from that neighbour to it.
WEIGHT, ROWS, TIME = range(3)


@dataclass(frozen=True)
class Pairs:
    ends: np.ndarray  # [2, n] int32
    values: np.ndarray | None = None  # [n, 2] float64: each one's weight and time

    def __getitem__(self, rows: slice) -> Pairs:
        return Pairs(self.ends[:, rows], None if self.values is None else self.values[rows])


@dataclass(frozen=True)
class Linked:
    topology: Relation  # with both arcs of every pair, directed or not
    self_loops: int
    repeats: int
    edges: int
    weights: np.ndarray  # [arcs] float32, summed; 0 against the direction. Empty without values.
    times: np.ndarray  # [arcs] float64, the earliest


def link(pieces: Iterable[Pairs], nodes: int, pool: Pool, directed: bool = False) -> Linked:
    """Each piece becomes a sorted run of arcs. Then each range of nodes merges its slice of every
    run. Both passes read and write in order, so the runs may lie on disk."""
    step, ends, rows = pool.budget.chunk // 32, [0], 0
    chunks = (
        (pairs[at : at + step], directed)
        for pairs in pieces
        for at in range(0, pairs.ends.shape[1], step)
    )
    spills = Spill(pool.budget), Spill(pool.budget)
    for count, *run in pool.map(_sorted_arcs, chunks):
        for spill, array in zip(spills, run):
            spill.append(array)
        ends.append(ends[-1] + len(run[0]))
        rows += count
    arcs = spills[0].array(np.int64)
    values = spills[1].array(np.float64).reshape(-1, 3)

    bounds = np.unique([0, *np.sort(arcs[::SKIP] >> 32)[:: max(1, 2 * step // SKIP)], nodes])
    cuts = [first + arcs[first:end].searchsorted(bounds << 32) for first, end in pairwise(ends)]
    calls = (
        (*([array[cut[place] : cut[place + 1]] for cut in cuts] for array in (arcs, values)), *span)
        for place, span in enumerate(pairwise(bounds))
    )
    indptr, forward = pool.budget.zeros(nodes + 1, np.int64), 0
    lists, weights, times = (Spill(pool.budget) for _ in range(3))
    merges = pool.map(_merge, calls)
    for (start, stop), (degrees, neighbors, merged) in zip(pairwise(bounds), merges):
        indptr[start + 1 : stop + 1] = indptr[start] + degrees.cumsum()
        lists.append(neighbors)
        weights.append(merged[:, WEIGHT].clip(max=np.finfo(np.float32).max).astype(np.float32))
        times.append(merged[:, TIME])
        forward += int(np.count_nonzero(merged[:, ROWS]))
    topology = Relation(indptr, lists.array(np.int32), np.arange(nodes, dtype=np.int32))
    edges, kept = forward if directed else topology.edges, len(arcs) // 2
    return Linked(
        topology,
        rows - kept,
        kept - edges,
        edges,
        weights.array(np.float32),
        times.array(np.float64),
    )


def _sorted_arcs(pairs: Pairs, directed: bool) -> tuple[int, np.ndarray, np.ndarray]:
    sources, targets = map(np.ascontiguousarray, pairs.ends)
    arcs = _arcs(sources, targets)
    if pairs.values is None:
        arcs.sort()
        return len(sources), arcs, np.empty((0, 3))
    values = np.insert(pairs.values[sources != targets], ROWS, 1, axis=1).repeat(2, axis=0)
    values[::2, :TIME] *= not directed
    order = np.argsort(arcs, kind="stable")
    return len(sources), arcs[order], values[order]


def _merge(
    runs: list[np.ndarray], carried: list[np.ndarray], start: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    arcs = np.concatenate([np.empty(0, np.int64), *runs])
    values = np.concatenate([np.empty((0, 3)), *carried])
    if not len(values):
        arcs.sort()
        return *_lists(arcs, start, stop), values
    order = np.argsort(arcs, kind="stable")  # so that sums are taken in the order of the rows
    arcs, values = arcs[order], values[order]
    firsts = np.flatnonzero(np.diff(arcs, prepend=-1))
    merged = np.add.reduceat(values, firsts)
    merged[:, TIME] = np.minimum.reduceat(values[:, TIME], firsts)
    return *_lists(arcs, start, stop), merged


@kernel
def _arcs(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Both directions of each pair that is no loop, with the source in the high half."""
    arcs, count = np.empty(2 * len(sources), np.int64), 0
    for source, target in zip(sources, targets):
        arcs[count] = np.int64(source) << 32 | target
        arcs[count + 1] = np.int64(target) << 32 | source
        count += 2 * (source != target)
    return arcs[:count]


@kernel
def _lists(arcs: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    degrees = np.zeros(stop - start, np.int64)
    neighbors = np.empty(len(arcs), np.int32)
    count, previous = 0, -1
    for arc in arcs:
        neighbors[count] = arc & 0xFFFFFFFF
        degrees[(arc >> 32) - start] += arc != previous
        count += arc != previous
        previous = arc
    return degrees, neighbors[:count]
