"""A view's encoded cells on a device: all of them, or those of the nodes with the most edges."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.features.tensors import stays_sparse, to_matrices
from graphfill.features.view import View
from graphfill.ops.functional import concatenated_ranges
from graphfill.ops.fused import pool_rows
from graphfill.ops.matrix import DenseMatrix, Matrix, SparseMatrix
from graphfill.runtime.process_group import ProcessGroup


class DeviceFeatureCache:
    """It takes at most `room` bytes. Rows that it lacks are read from the view when asked for."""

    def __init__(self, view: View, process_group: ProcessGroup, room: int) -> None:
        self._view, self._to_device, count = view, process_group.to_device, view.topology.nodes
        row_bytes = 1 + sum(
            9 + 8 * (stats.density if stays_sparse(stats) else 0.5) * stats.column.width
            for stats in view.column_stats
        )
        hot = np.arange(count)
        self.holds_all = count * row_bytes <= room
        if not self.holds_all:
            capacity = int(max(0, room - 4 * count) // row_bytes)
            hot = np.sort(np.argsort(-np.diff(view.topology.indptr))[:capacity])
            slots = np.full(count, -1, np.int32)
            slots[hot] = np.arange(len(hot))
            self._slots = process_group.to_device(slots)  # each node's row in the cache, or -1
        chunks = np.array_split(hot, 1 + int(len(hot) * row_bytes) // view.graph.budget.chunk)
        self._hot = [_stacked(column) for column in zip(*map(self._from_host, chunks))]

    def gather(self, nodes: Tensor) -> list[Matrix]:
        nodes = self._to_device(nodes)
        if self.holds_all:
            return [_rows(matrix, nodes) for matrix in self._hot]
        slots = self._slots[nodes]
        order = (slots < 0).int().argsort(stable=True)
        hits, inverse = slots[slots >= 0], order.argsort()
        cold = self._from_host(nodes[order[len(hits) :]].cpu().numpy())
        return [
            _rows(_stacked([_rows(hot, hits), missed]), inverse)
            for hot, missed in zip(self._hot, cold)
        ]

    def pooled(self, nodes: Tensor, indptr: Tensor, sources: Tensor) -> Tensor:
        """As `View.pooled`. Sources are nodes if it `holds_all`, or else indices into `nodes`."""
        nodes, indptr, sources = self._to_device([nodes, indptr, sources])
        if self.holds_all:
            tables, rows = self._hot, nodes
        else:
            tables = self.gather(nodes)
            rows = torch.arange(len(indptr) - 1, dtype=nodes.dtype, device=nodes.device)
        pooled = [pool_rows(indptr, rows, sources, table.dense()) for table in tables]
        if len(pooled) == 1:
            return pooled[0]
        return torch.cat([column.unflatten(1, (2, -1)) for column in pooled], 2).flatten(1)

    def _from_host(self, nodes: np.ndarray) -> list[Matrix]:
        return self._to_device(to_matrices(self._view.cells(nodes), self._view.column_stats))


def _rows(matrix: Matrix, rows: Tensor) -> Matrix:
    if isinstance(matrix, DenseMatrix):
        return DenseMatrix(matrix.known[rows], matrix.values.index_select(0, rows))
    starts = matrix.indptr[rows]
    indptr, entries = concatenated_ranges(starts, matrix.indptr[1:][rows] - starts)
    return SparseMatrix(
        matrix.known[rows], matrix.values[entries], indptr, matrix.indices[entries], matrix.width
    )


def _stacked(parts: Sequence[Matrix]) -> Matrix:
    known = torch.cat([part.known for part in parts])
    values = torch.cat([part.values for part in parts])
    if not (sparse := [part for part in parts if isinstance(part, SparseMatrix)]):
        return DenseMatrix(known, values)
    indptr = F.pad(torch.cat([part.indptr.diff() for part in sparse]).cumsum(0), (1, 0))
    indices = torch.cat([part.indices for part in sparse])
    return SparseMatrix(known, values, indptr, indices, sparse[0].width)
