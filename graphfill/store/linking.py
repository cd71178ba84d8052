"""From any number of pairs to a topology, within a budget."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from graphfill.store.budget import Spill
from graphfill.store.jit import kernel
from graphfill.store.pool import Pool
from graphfill.store.topology import Topology

SKIP = 256  # one arc in this many decides where the ranges of nodes are cut


def link(pairs: Iterable[np.ndarray], nodes: int, pool: Pool) -> tuple[Topology, int, int]:
    """The topology of some [2, n] arrays, and how many pairs were self loops and repeats.

    Each array becomes a sorted run of arcs. Then each range of nodes merges its slice of every
    run. Both passes read and write in order, so the runs may lie on disk.
    """
    step, spill, ends, rows = pool.budget.chunk // 16, Spill(pool.budget), [0], 0
    chunks = ([ends[:, at : at + step]] for ends in pairs for at in range(0, ends.shape[1], step))
    for count, run in pool.map(_sorted_arcs, chunks):
        spill.append(run)
        ends.append(ends[-1] + len(run))
        rows += count
    arcs = spill.array(np.int64)

    marks = np.sort(arcs[::SKIP] >> 32)[:: max(1, step // SKIP)]
    bounds = np.unique([0, *marks, nodes])
    cuts = [first + arcs[first:end].searchsorted(bounds << 32) for first, end in pairwise(ends)]
    calls = (
        ([arcs[cut[place] : cut[place + 1]] for cut in cuts], *span)
        for place, span in enumerate(pairwise(bounds))
    )
    indptr, spill = pool.budget.zeros(nodes + 1, np.int64), Spill(pool.budget)
    for (start, stop), (degrees, neighbors) in zip(pairwise(bounds), pool.map(_merge, calls)):
        indptr[start + 1 : stop + 1] = indptr[start] + degrees.cumsum()
        spill.append(neighbors)
    topology = Topology(indptr, spill.array(np.int32), np.arange(nodes, dtype=np.int32))
    return topology, rows - len(arcs) // 2, len(arcs) // 2 - topology.edges


def _sorted_arcs(pairs: np.ndarray) -> tuple[int, np.ndarray]:
    arcs = _arcs(*map(np.ascontiguousarray, pairs))
    arcs.sort()
    return pairs.shape[1], arcs


def _merge(runs: list[np.ndarray], start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    arcs = np.concatenate([np.empty(0, np.int64), *runs])
    arcs.sort()
    return _lists(arcs, start, stop)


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
    degrees, neighbors = np.zeros(stop - start, np.int64), np.empty(len(arcs), np.int32)
    count, previous = 0, -1
    for arc in arcs:
        neighbors[count] = arc & 0xFFFFFFFF
        degrees[(arc >> 32) - start] += arc != previous
        count += arc != previous
        previous = arc
    return degrees, neighbors[:count]
