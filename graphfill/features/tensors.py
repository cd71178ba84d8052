"""Encoded cells as the tensors that models take."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from graphfill.features.types import ColumnType
from graphfill.ops.matrix import DenseMatrix, Matrix, SparseMatrix
from graphfill.runtime.sparse import Sparse
from graphfill.store.columns import Cells

DENSE_ABOVE = 0.15  # past this fraction of entries, vector instructions beat skipping the zeros


def stays_sparse(stats: ColumnType) -> bool:
    return stats.column.sparse and stats.density <= DENSE_ABOVE


def to_matrix(cells: Cells, stats: ColumnType) -> Matrix:
    known, matrix, width = torch.from_numpy(cells.known), cells.matrix, stats.column.width
    if isinstance(matrix, Sparse) and stays_sparse(stats):
        values, indptr, indices = map(
            torch.from_numpy, (matrix.values, matrix.indptr, matrix.indices)
        )
        return SparseMatrix(known, values, indptr, indices, width)
    dense = matrix.dense(width) if isinstance(matrix, Sparse) else np.asarray(matrix)
    return DenseMatrix(known, torch.from_numpy(dense))


def to_matrices(columns: Iterable[Cells], column_stats: Sequence[ColumnType]) -> list[Matrix]:
    return list(map(to_matrix, columns, column_stats))
