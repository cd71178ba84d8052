"""The interface through which a run reads node features, and its local form.

The other forms wrap this one: `remote.py` adds other workers' rows, `planned.py` reads in
sweeps what does not fit in memory, and `cached.py` keeps the hottest rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from graphfill.features.neighbor_lists import LocalLists
from graphfill.runtime.planned.planner import Planner
from graphfill.store.columns import Cells
from graphfill.store.quantize import dequantize, is_quantized
from graphfill.store.relation import Relation
from graphfill.store.stored import StoredGraph, StreamedCells

# It gets a store that holds a partition's rows, and that partition's nodes.
type PartitionFunction[Result] = Callable[[FeatureStore, range], Result]


class FeatureStore(ABC):
    """Every node's cells, wherever they are held. Reads may come from several threads at once."""

    topology: Relation  # the edges that this worker samples from
    streams: bool  # whether a read may have to wait for storage or for another worker
    planner: Planner | None = None  # whose `map` its readers should run under, if it has one

    def read(self, columns: Sequence[int] | None, ids: np.ndarray) -> list[Cells]:
        """The cells of the nodes `ids` in each of the columns, or with None in all."""
        return [dequantize(cells) for cells in self.read_stored(columns, ids)]

    @abstractmethod
    def read_stored(self, columns: Sequence[int] | None, ids: np.ndarray) -> list[Cells]:
        """As `read`, but float16 and int8 vectors stay so, to be sent or cached in fewer bytes."""

    def expect(self, columns: Sequence[int] | None, ids: np.ndarray) -> None:  # noqa: B027
        """Announce a read that will follow this thread's next, so that one sweep serves both."""

    def mapped(self, reads: int) -> list[Cells] | None:
        """Every column whole and without a copy, if all are in memory as float32.

        `reads` is how many rows the caller will take from them, for the traffic counts.
        """
        return None

    @abstractmethod
    def map_partitions[Result](self, function: PartitionFunction[Result]) -> list[Result]:
        """The function's result for each partition, in order, computed by the partition's owner.

        All workers must call it, with the same function.
        """

    @property
    def remote_rows(self) -> int:
        """How many rows have come from other workers."""
        return 0

    def actor_traffic(self) -> Counter[str]:
        """The bytes, by tier, that this worker's actor has read for other workers."""
        return Counter()


class LocalFeatureStore(FeatureStore):
    """The rows of some consecutive partitions, by default all, read by this process.

    With `ahead`, it loads at once what the budget has room for. The rest is read on demand.
    """

    def __init__(
        self,
        graph: StoredGraph,
        ahead: bool = True,
        partitions: range | None = None,
        walks: bool = True,
    ) -> None:
        manifest, self._traffic = graph.manifest, graph.caches.traffic
        partitions = range(manifest.parts) if partitions is None else partitions
        self._partitions = [range(*manifest.bounds[part : part + 2]) for part in partitions]
        self.nodes = range(manifest.bounds[partitions.start], manifest.bounds[partitions.stop])
        # The lists get the budget first: a step reads them many times over, and the rows once.
        self.lists = LocalLists(graph, self.nodes, ahead, walks)
        has_all_nodes = len(self.nodes) == manifest.nodes
        self.topology = graph.sampled
        if has_all_nodes and self.lists.loaded is not None:
            self.topology = replace(graph.sampled, lists=self.lists.loaded)
        if ahead:
            self.topology = self.topology.with_weights_held()
        fits = graph.reserve_rows(self.nodes)
        self._columns = [
            graph.column(c, self.nodes, ahead and fits) for c in range(len(manifest.columns))
        ]

        loaded = [cells for cells in self._columns if isinstance(cells, Cells)]
        has_all_columns = len(loaded) == len(self._columns)
        self.rows_overflow = not (has_all_columns if ahead else fits)
        self.streams = self.lists.loaded is None or not has_all_columns
        is_mapped = has_all_nodes and has_all_columns and not any(map(is_quantized, loaded))
        self._mapped = loaded if is_mapped else None

    def read_stored(self, columns: Sequence[int] | None, ids: np.ndarray) -> list[Cells]:
        found = take_rows(self._columns, columns, ids - self.nodes.start)
        self._traffic.count("local", sum(cells.nbytes for cells in found))
        return found

    def mapped(self, reads: int) -> list[Cells] | None:
        if self._mapped is not None:
            size = sum(cells.nbytes for cells in self._mapped)
            self._traffic.count("local", reads * size // len(self.nodes))
        return self._mapped

    def map_partitions[Result](self, function: PartitionFunction[Result]) -> list[Result]:
        return [function(self, nodes) for nodes in self._partitions]


def take_rows(
    table: Sequence[Cells | StreamedCells], columns: Sequence[int] | None, rows: np.ndarray
) -> list[Cells]:
    """Some rows of some of a table's columns, or with None of all."""
    return [table[column][rows] for column in (range(len(table)) if columns is None else columns)]


def merge_rows(parts: Sequence[list[Cells]], positions: np.ndarray) -> list[Cells]:
    """The rows at these positions among the parts end to end. Each part has the same columns."""
    return [Cells.merge(column, positions) for column in zip(*parts)]
