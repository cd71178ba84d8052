"""A view's encoded cells on a device: all of them, or those of the nodes with the most edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.features.tensors import stays_sparse, to_matrix
from graphfill.features.view import View
from graphfill.ops.functional import concatenated_ranges
from graphfill.ops.matrix import DenseMatrix, Matrix, SparseMatrix
from graphfill.runtime.process_group import ProcessGroup


class TieredColumns:
    def __init__(self, view: View, process_group: ProcessGroup, room: int) -> None:
        self._view, self._move, count = view, process_group.to_device, view.topology.nodes
        shares = [stats.density if stays_sparse(stats) else 0.5 for stats in view.column_stats]
        row = 1 + sum(
            9 + 8 * share * stats.column.width for stats, share in zip(view.column_stats, shares)
        )
        hot = np.arange(count)
        self.whole = count * row <= room
        if not self.whole:
            hot = np.sort(
                np.argsort(-np.diff(view.topology.indptr))[: int(max(0, room - 4 * count) // row)]
            )
            slots = np.full(count, -1, np.int32)
            slots[hot] = np.arange(len(hot))
            self._slots = process_group.to_device(slots)
        pieces = map(
            self._from_host, np.array_split(hot, 1 + int(len(hot) * row) // view.graph.budget.chunk)
        )
        self._hot = [_stacked(column) for column in zip(*pieces)]

    def gather(self, nodes: Tensor) -> list[Matrix]:
        nodes = self._move(nodes)
        if self.whole:
            return [_rows(matrix, nodes) for matrix in self._hot]
        slots = self._slots[nodes]
        order = (slots < 0).int().argsort(stable=True)
        held, places = slots[slots >= 0], order.argsort()
        cold = self._from_host(nodes[order[len(held) :]].cpu().numpy())
        return [
            _rows(_stacked([_rows(hot, held), own]), places) for hot, own in zip(self._hot, cold)
        ]

    def pooled(self, nodes: Tensor, indptr: Tensor, sources: Tensor) -> Tensor:
        """As `View.pooled`. Sources are nodes if it is `whole`, or else places among `nodes`."""
        nodes, indptr, sources = self._move([nodes, indptr, sources])
        tables = [matrix.dense() for matrix in (self._hot if self.whole else self.gather(nodes))]
        means = [
            F.embedding_bag(sources.long(), table, indptr, mode="mean", include_last_offset=True)
            for table in tables
        ]
        return torch.cat(
            [*means, *(t[nodes] if self.whole else t[: len(indptr) - 1] for t in tables)], 1
        )

    def _from_host(self, nodes: np.ndarray) -> list[Matrix]:
        return self._move(list(map(to_matrix, self._view.cells(nodes), self._view.column_stats)))


def _rows(matrix: Matrix, rows: Tensor) -> Matrix:
    if isinstance(matrix, DenseMatrix):
        return DenseMatrix(matrix.known[rows], matrix.values.index_select(0, rows))
    starts = matrix.indptr[rows]
    indptr, entries = concatenated_ranges(starts, matrix.indptr[1:][rows] - starts)
    return SparseMatrix(
        matrix.known[rows], matrix.values[entries], indptr, matrix.indices[entries], matrix.width
    )


def _stacked(parts: Sequence[Any]) -> Matrix:
    known, values = (
        torch.cat([getattr(part, name) for part in parts]) for name in ("known", "values")
    )
    if isinstance(parts[0], DenseMatrix):
        return DenseMatrix(known, values)
    indptr = F.pad(torch.cat([part.indptr.diff() for part in parts]).cumsum(0), (1, 0))
    return SparseMatrix(
        known, values, indptr, torch.cat([part.indices for part in parts]), parts[0].width
    )
