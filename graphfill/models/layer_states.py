"""The hidden states that one layer of inference leaves for the next."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from graphfill.ops.fused import pool_rows
from graphfill.ops.relabel import relabel
from graphfill.runtime.maps import map_scratch
from graphfill.runtime.planned import task
from graphfill.runtime.planned.packs import Source
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.sparse import merge_arrays
from graphfill.store.blocks import ComputedArray
from graphfill.store.cache import Caches


class States:
    """Some nodes' states in a table, where they are read at random."""

    is_swept = False

    def __init__(self, wanted: np.ndarray, nodes: int, table: Tensor) -> None:
        """`table` gets a row for each of the `wanted` nodes, in their order."""
        self.table, self._rows = table, np.full(nodes, -1, np.int32)
        self._rows[wanted] = np.arange(len(wanted), dtype=np.int32)

    @staticmethod
    def of(
        wanted: np.ndarray, nodes: int, width: int, process_group: ProcessGroup, caches: Caches
    ) -> States:
        """Empty, and in a file if neither the budget nor the free memory would hold them."""
        if 4 * len(wanted) * width > max(caches.budget.largest, caches.spare_memory):
            return SweptStates(wanted, nodes, width, caches)
        return States(wanted, nodes, process_group.table(len(wanted), width, caches.budget))

    def put(self, nodes: np.ndarray, states: Tensor) -> None:
        """Keep the states of those of the nodes that are wanted."""
        rows, states = self._wanted(nodes, states)
        device = self.table.device
        self.table.index_copy_(0, torch.from_numpy(rows).long().to(device), states.to(device))

    def finish(self) -> None:
        """Call it between the last `put` and the first read."""

    def expect(self, nodes: np.ndarray) -> None:
        """See `FeatureStore.expect`."""

    def __getitem__(self, nodes: np.ndarray) -> Tensor:
        task.wait_for_turn()
        return self.table.index_select(0, torch.from_numpy(self._rows[nodes]).to(self.table.device))

    def pooled(self, nodes: np.ndarray, indptr: np.ndarray, neighbors: np.ndarray) -> Tensor:
        """As `View.pooled`."""
        task.wait_for_turn()
        arrays = indptr, self._rows.take(nodes), self._rows.take(neighbors)
        starts, rows, indices = map(torch.from_numpy, arrays)
        return pool_rows(starts, rows, indices, self.table)

    def _wanted(self, nodes: np.ndarray, states: Tensor) -> tuple[np.ndarray, Tensor]:
        rows = self._rows[nodes]
        if (kept := rows >= 0).all():
            return rows, states
        return rows[kept], states[torch.from_numpy(kept).to(states.device)]


class SweptStates(States):
    """They are written to a scratch file as they come, and read by plan. `table` stays empty."""

    is_swept = True

    def __init__(self, wanted: np.ndarray, nodes: int, width: int, caches: Caches) -> None:
        super().__init__(wanted, nodes, torch.empty(0, width))
        self._caches, self._written = caches, 0
        with caches.budget.on_disk():
            self._file = caches.budget.scratch_file()

    def put(self, nodes: np.ndarray, states: Tensor) -> None:
        rows, states = self._wanted(nodes, states)
        self._rows[nodes[self._rows[nodes] >= 0]] = self._written + np.arange(len(rows))
        self._written += len(rows)
        with self._caches.budget.on_disk():
            self._file.write(states.cpu().contiguous().numpy().ravel().data)
            self._file.flush()

    def finish(self) -> None:
        with self._file as file:
            matrix = map_scratch(file, np.float32).reshape(self._written, -1)
            array = ComputedArray(matrix, self._caches, file)
        self._sources = [Source(len(matrix), array.spec.row_bytes, array.take, merge_arrays)]

    def expect(self, nodes: np.ndarray) -> None:
        task.expect(self._sources, self._rows[nodes])

    def __getitem__(self, nodes: np.ndarray) -> Tensor:
        return torch.from_numpy(task.read_rows(self._sources, self._rows[nodes])[0])

    def pooled(self, nodes: np.ndarray, indptr: np.ndarray, neighbors: np.ndarray) -> Tensor:
        distinct, indices = relabel(nodes, neighbors, len(self._rows))
        rows = torch.arange(len(nodes), dtype=torch.int32)
        return pool_rows(torch.from_numpy(indptr), rows, torch.from_numpy(indices), self[distinct])
