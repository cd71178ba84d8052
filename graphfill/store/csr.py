"""From an edge list of any length to CSR, by an external sort within the memory budget.

An edge gives an *entry* in the list of each of its ends. While they are sorted, an entry is one
number: the list's node in the high half, and the neighbour in the low half.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphfill.runtime.budget import Spill
from graphfill.runtime.jit import kernel
from graphfill.runtime.maps import discard
from graphfill.runtime.pool import Pool
from graphfill.runtime.progress import begin_stage, tracked
from graphfill.store.relation import Relation

SORTING_BYTES = 32  # that an edge takes while its chunk is sorted
SAMPLE_STRIDE = 256  # one entry in this many decides where the ranges of nodes are at
DISCARDS = 32  # how often in a merge the runs' disk space is given back
# The values of an entry, which stands for the edge from the neighbour to the list's node. ROWS
# counts the input rows that state that edge.
WEIGHT, ROWS, TIME = range(3)


@dataclass(frozen=True)
class EdgeChunk:
    ends: np.ndarray  # [2, n] int32
    values: np.ndarray | None = None  # [n, 2] float64: each one's weight and time

    def __getitem__(self, rows: slice) -> EdgeChunk:
        return EdgeChunk(self.ends[:, rows], None if self.values is None else self.values[rows])


@dataclass(frozen=True)
class Csr:
    topology: Relation  # with both entries of every edge, directed or not
    self_loops: int
    repeats: int
    edges: int
    # These two are empty if the edges came without weights or times.
    weights: np.ndarray  # [entries] float32, summed; 0 for the reverse of a directed edge
    times: np.ndarray  # [entries] float64, the earliest


def build_csr(
    edge_chunks: Iterable[EdgeChunk],
    nodes: int,
    pool: Pool,
    directed: bool = False,
    total: int | None = None,
) -> Csr:
    """Each chunk becomes a sorted run of entries. Then each range of nodes merges its slice of
    every run. Both passes read and write in order, so the runs may lie on disk.

    `total` is how many edges will come, for the progress bar.
    """
    chunk_edges, run_ends, rows = pool.budget.chunk // SORTING_BYTES, [0], 0
    chunks = (
        (chunk[at : at + chunk_edges], directed)
        for chunk in edge_chunks
        for at in range(0, chunk.ends.shape[1], chunk_edges)
    )
    spills = Spill(pool.budget), Spill(pool.budget)
    sample, advance = [np.empty(0, np.int64)], begin_stage("sorting edges", total)
    for count, *run in pool.map(_sorted_entries, chunks):
        for spill, array in zip(spills, run):
            spill.append(array)
        sample.append(run[0][-run_ends[-1] % SAMPLE_STRIDE :: SAMPLE_STRIDE] >> 32)
        run_ends.append(run_ends[-1] + len(run[0]))
        rows += count
        advance(count)
    entries = spills[0].array(np.int64)
    values = spills[1].array(np.float64).reshape(-1, 3)

    sampled_nodes = np.sort(np.concatenate(sample))
    node_bounds = np.unique([0, *sampled_nodes[:: max(1, 2 * chunk_edges // SAMPLE_STRIDE)], nodes])
    run_offsets = [
        start + entries[start:end].searchsorted(node_bounds << 32)
        for start, end in tracked("indexing edges", pairwise(run_ends), len(run_ends) - 1)
    ]

    def slices(array: np.ndarray, index: int) -> list[np.ndarray]:
        """What each run holds of one range of nodes."""
        return [array[at[index] : at[index + 1]] for at in run_offsets]

    calls = (
        (slices(entries, index), slices(values, index), *span)
        for index, span in enumerate(pairwise(node_bounds))
    )
    indptr, directed_edges = pool.budget.zeros(nodes + 1, np.int64), 0
    lists, weights, times = (Spill(pool.budget) for _ in range(3))
    merges = tracked("merging edges", pool.map(_merge, calls), len(node_bounds) - 1)
    for index, (degrees, neighbors, merged) in enumerate(merges):
        start, stop = node_bounds[index : index + 2]
        indptr[start + 1 : stop + 1] = indptr[start] + degrees.cumsum()
        lists.append(neighbors)
        weights.append(merged[:, WEIGHT].clip(max=np.finfo(np.float32).max).astype(np.float32))
        times.append(merged[:, TIME])
        directed_edges += int(np.count_nonzero(merged[:, ROWS]))
        if (index + 1) % -(-len(node_bounds) // DISCARDS) == 0:
            for at in run_offsets:
                discard(entries[at[0] : at[index + 1]])
                discard(values[at[0] : at[index + 1]])
    topology = Relation(indptr, lists.array(np.int32), np.arange(nodes, dtype=np.int32))
    edges, kept = directed_edges if directed else topology.edges, len(entries) // 2
    return Csr(
        topology,
        self_loops=rows - kept,
        repeats=kept - edges,
        edges=edges,
        weights=weights.array(np.float32),
        times=times.array(np.float64),
    )


def _sorted_entries(chunk: EdgeChunk, directed: bool) -> tuple[int, np.ndarray, np.ndarray]:
    sources, targets = map(np.ascontiguousarray, chunk.ends)
    entries = _entries(sources, targets)
    if chunk.values is None:
        entries.sort()
        return len(sources), entries, np.empty((0, 3))
    values = np.insert(chunk.values[sources != targets], ROWS, 1, axis=1).repeat(2, axis=0)
    if directed:  # the reverse entry stands for no row, and has no weight
        values[::2, [WEIGHT, ROWS]] = 0
    order = np.argsort(entries, kind="stable")
    return len(sources), entries[order], values[order]


def _merge(
    runs: list[np.ndarray], run_values: list[np.ndarray], start: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    entries = np.concatenate([np.empty(0, np.int64), *runs])
    values = np.concatenate([np.empty((0, 3)), *run_values])
    if not len(values):
        entries.sort()
        return *_distinct_lists(entries, start, stop), values
    order = np.argsort(entries, kind="stable")  # so that sums are taken in the order of the rows
    entries, values = entries[order], values[order]
    firsts = np.flatnonzero(np.diff(entries, prepend=-1))
    merged = np.add.reduceat(values, firsts)
    merged[:, TIME] = np.minimum.reduceat(values[:, TIME], firsts)
    return *_distinct_lists(entries, start, stop), merged


@kernel
def _entries(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Both entries of each edge that is not a self loop."""
    entries, count = np.empty(2 * len(sources), np.int64), 0
    for source, target in zip(sources, targets):
        entries[count] = np.int64(source) << 32 | target
        entries[count + 1] = np.int64(target) << 32 | source
        count += 2 * (source != target)
    return entries[:count]


@kernel
def _distinct_lists(entries: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    degrees = np.zeros(stop - start, np.int64)
    neighbors = np.empty(len(entries), np.int32)
    count, previous = 0, -1
    for entry in entries:
        neighbors[count] = entry & 0xFFFFFFFF
        degrees[(entry >> 32) - start] += entry != previous
        count += entry != previous
        previous = entry
    return degrees, neighbors[:count]
