"""Fitting a run's statistics of each column, on the training nodes alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from graphfill.features.store import FeatureStore
from graphfill.features.types import ColumnType, column_type
from graphfill.features.types.moments import Moments
from graphfill.runtime.prefetch import prefetch
from graphfill.store.columns import Cells
from graphfill.store.stored import StoredGraph

CHUNK_BYTES = 8 << 20  # of one column, read at once
THREADS = 4


def fit_statistics(
    graph: StoredGraph,
    rows: FeatureStore,
    nodes: np.ndarray,
    columns: Sequence[int],
    targets: Sequence[int] = (),
) -> list[ColumnType]:
    """Each column's type, fitted to the cells of `nodes`. A column that is all blank is left out.

    A sample of the column decides what to sum. Each partition's owner then sums its own rows.
    All workers must call it.
    """
    described = {index: graph.manifest.columns[index] for index in columns}
    types = {index: column_type(column.kind) for index, column in described.items()}
    samples, surveys = {}, {}
    for index, column in described.items():
        known = nodes[graph.known(index)[nodes]]
        stride = max(1, -(-len(known) // types[index].sample_size))
        (samples[index],) = rows.read([index], known[::stride])
        row_bytes = graph.manifest.size(f"column{index}.") / graph.manifest.nodes
        chunk = int(np.clip(CHUNK_BYTES / max(row_bytes, 1), 1, 1 << 16))
        surveys[index] = types[index].survey(column, samples[index]), chunk

    chosen = np.zeros(graph.manifest.nodes, bool)
    chosen[nodes] = True
    by_partition = rows.map_partitions(partial(_survey, surveys, chosen))
    fitted = [
        types[index].fit(
            column, graph.vocabulary(index), reduce(add, parts), samples[index], index in targets
        )
        for (index, column), parts in zip(described.items(), zip(*by_partition))
    ]
    return [stats for stats in fitted if stats.cells and stats.column.width]


def _survey(
    surveys: dict[int, tuple[Callable[[Cells], Moments], int]],
    chosen: np.ndarray,
    rows: FeatureStore,
    partition: range,
) -> list[Moments]:
    """Each column's sums over the chosen nodes of one partition."""
    nodes = partition.start + np.flatnonzero(chosen[partition.start : partition.stop])
    totals = []
    for index, (survey, size) in surveys.items():
        chunks = (nodes[start : start + size] for start in range(0, len(nodes) or 1, size))
        threads = THREADS * (len(nodes) > 4 * size)
        totals.append(reduce(add, prefetch(partial(_sum, survey, rows, index), chunks, threads)))
    return totals


def _sum(
    survey: Callable[[Cells], Moments], rows: FeatureStore, column: int, nodes: np.ndarray
) -> Moments:
    return survey(*rows.read([column], nodes))
