"""Rows and neighbour lists that do not fit in memory, read by plan: see `runtime.planned`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphfill.features.store import FeatureStore, LocalFeatureStore, PartitionFunction
from graphfill.runtime.planned import task
from graphfill.runtime.planned.packs import Source
from graphfill.runtime.sparse import merge_arrays, offsets
from graphfill.store.columns import Cells
from graphfill.store.relation import Relation, RemoteArray
from graphfill.store.stored import StoredGraph


class PlannedFeatureStore(FeatureStore):
    """Another store's rows. Reads under its `planner` reach that store in the nodes' order."""

    def __init__(self, store: FeatureStore, graph: StoredGraph, plans_rows: bool) -> None:
        """Without `plans_rows`, only neighbour lists are planned."""
        self._store, self._plans_rows = store, plans_rows
        self.topology, self.planner = store.topology, graph.caches.planner
        # A planned read has waited already, but one from another worker may not be planned.
        self.streams = not isinstance(store, LocalFeatureStore)
        nodes, sizes = graph.manifest.nodes, graph.manifest.row_bytes()
        self._sources = [
            Source(nodes, size, partial(self._read_column, column), Cells.merge)
            for column, size in enumerate(sizes)
        ]

    def read_stored(self, columns: Sequence[int] | None, ids: np.ndarray) -> list[Cells]:
        if self._plans_rows and task.is_planned():
            return task.read_rows(self._sources_of(columns), ids)
        task.wait_for_turn()
        return self._store.read_stored(columns, ids)

    def expect(self, columns: Sequence[int] | None, ids: np.ndarray) -> None:
        if self._plans_rows:
            task.expect(self._sources_of(columns), ids)

    def mapped(self, reads: int) -> list[Cells] | None:
        if self._plans_rows:
            return None
        task.wait_for_turn()
        return self._store.mapped(reads)

    def map_partitions[Result](self, function: PartitionFunction[Result]) -> list[Result]:
        return self._store.map_partitions(function)

    @property
    def remote_rows(self) -> int:
        return self._store.remote_rows

    def actor_traffic(self) -> Counter[str]:
        return self._store.actor_traffic()

    def _sources_of(self, columns: Sequence[int] | None) -> list[Source]:
        return self._sources if columns is None else [self._sources[column] for column in columns]

    def _read_column(self, column: int, ids: np.ndarray) -> Cells:
        return self._store.read_stored([column], ids)[0]


class PlannedLists:
    """An array with an item for each entry of the neighbour lists."""

    is_local = False

    def __init__(self, array: RemoteArray, length: int, item_bytes: int) -> None:
        self._array, self._source = array, Source(length, item_bytes, array.take, merge_arrays)

    def take(self, entries: np.ndarray) -> np.ndarray:
        return task.read_lists(self._source, entries)

    def take_ranges(self, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        bounds = offsets(counts)
        return self.take(np.repeat(firsts - bounds[:-1], counts) + np.arange(bounds[-1]))

    def cached(self) -> None:
        return None

    def whole(self) -> np.ndarray:
        return self._array.whole()


def with_planned_lists(topology: Relation, names: Sequence[str]) -> Relation:
    """The same edges, with the arrays of these names read by plan."""
    item_bytes = {"lists": 4, "weights": 4, "cumulative_weights": 8}
    planned: dict[str, Any] = {
        name: PlannedLists(getattr(topology, name), int(topology.indptr[-1]), item_bytes[name])
        for name in names
    }
    return replace(topology, **planned)
