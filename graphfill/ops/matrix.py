"""A column's cells as tensors, with a row for each node. Dense and sparse ones have the same
methods, which `DenseMatrix` documents."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from graphfill.ops import kernels
from graphfill.ops.functional import dropout, long_product, weighted_sum
from graphfill.ops.fused import call
from graphfill.ops.padding import pad, padded_length


@dataclass(frozen=True)
class DenseMatrix:
    known: Tensor  # [rows] bool
    values: Tensor  # [rows, width]

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def with_heads(self, rows: Sequence[int]) -> DenseMatrix:
        """Prepare for calls of `head` with these counts."""
        return self

    def padded(self) -> DenseMatrix:
        """With padded numbers of entries, in the whole and in the heads: see `ops.padding`."""
        return self

    def head(self, rows: int) -> DenseMatrix:
        """The first rows."""
        return DenseMatrix(self.known[:rows], self.values[:rows])

    def dense(self) -> Tensor:
        return self.values

    def at(self, vector: Tensor, count: int) -> Tensor:
        """A [width] vector, in the columns that `pool` returns. A `Shortlist` has only some."""
        return vector

    def lined_up(self, cells: Matrix) -> Tensor:
        """The cells of the first nodes, made dense in the columns that `pool` returns."""
        return cells.dense()

    def squares(self) -> Tensor:
        """[rows]: each row's squared length."""
        return torch.linalg.vector_norm(self.values, dim=1).square()

    def times(self, weight: Tensor) -> Tensor:
        """[rows, width] by [width, out]."""
        return long_product(self.values, weight)

    def pool(self, index: Tensor, weights: Tensor) -> Tensor:
        """[b, h, width]: Σ_k weights[b, h, k] · row index[b, k]."""
        pooled = weighted_sum(*_bags(index, weights.shape[1]), weights.flatten(), self.values)
        return pooled.unflatten(0, weights.shape[:2])

    def match(self, index: Tensor, queries: Tensor) -> Tensor:
        """[b, h, k]: queries[b, h] · row index[b, k]. It has no gradient."""
        indptr, indices = _bags(index, queries.shape[1])
        out = queries.new_empty(len(indices))
        call(kernels.gather_dot, indptr, indices, queries.flatten(0, 1), self.values, out=out)
        return out.view(*queries.shape[:2], index.shape[1])


@dataclass(frozen=True)
class SparseMatrix:
    known: Tensor  # [rows] bool
    values: Tensor  # [entries]
    indptr: Tensor  # [rows + 1] int64
    indices: Tensor  # [entries] int32
    width: int
    ends: dict[int, int] = field(default_factory=dict)  # some of `indptr`, on the CPU

    def with_heads(self, rows: Sequence[int]) -> SparseMatrix:
        """Read `indptr` at these rows now, so that `head` need not synchronise with a GPU."""
        return replace(self, ends={count: int(self.indptr[count]) for count in rows})

    def padded(self) -> SparseMatrix:
        ends = {count: padded_length(end) for count, end in self.ends.items()}
        return replace(self, values=pad(self.values), indices=pad(self.indices), ends=ends)

    def head(self, rows: int) -> SparseMatrix:
        end = self.ends[rows] if rows in self.ends else int(self.indptr[rows])
        return SparseMatrix(
            self.known[:rows],
            self.values[:end],
            self.indptr[: rows + 1],
            self.indices[:end],
            self.width,
            self.ends,
        )

    def dense(self) -> Tensor:
        return self.pool(*each_row_alone(self))[:, 0]

    def at(self, vector: Tensor, count: int) -> Tensor:
        return vector

    def lined_up(self, cells: Matrix) -> Tensor:
        return cells.dense()

    def squares(self) -> Tensor:
        ones = self.values.new_ones(self.width, 1)
        return replace(self, values=self.values.square()).times(ones)[:, 0]

    def times(self, weight: Tensor) -> Tensor:
        return weighted_sum(self.indptr, self.indices, self.values, weight)

    def pool(self, index: Tensor, weights: Tensor) -> Tensor:
        return _SparsePool.apply(self, index, weights)

    def match(self, index: Tensor, queries: Tensor) -> Tensor:
        out = queries.new_empty(*queries.shape[:2], index.shape[1])
        return call(kernels.match_sparse, *self.csr, index, queries, out=out)

    @property
    def csr(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.indptr, self.indices, self.values


Matrix = DenseMatrix | SparseMatrix


def side_by_side(columns: Sequence[Matrix], weight: Tensor) -> Tensor:
    """The columns, as one wide matrix, times `weight` [their widths, out]."""
    pieces = weight.split([column.width for column in columns])
    return reduce(torch.add, (column.times(piece) for column, piece in zip(columns, pieces)))


def drop_out(matrix: Matrix, dropout_p: float, training: bool) -> Matrix:
    return replace(matrix, values=dropout(matrix.values, dropout_p, training))


def each_row_alone(matrix: SparseMatrix) -> tuple[Tensor, Tensor]:
    """The index and the weights with which `pool` returns the matrix's own rows."""
    index = torch.arange(len(matrix.known), dtype=torch.int32, device=matrix.known.device)
    return index[:, None], matrix.values.new_ones(len(index), 1, 1)


def _bags(index: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    """A padded index as CSR, once for each head."""
    indptr = torch.arange(len(index) * heads + 1, device=index.device) * index.shape[1]
    return indptr, index[:, None].expand(-1, heads, -1).flatten()


class _SparsePool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, index: Tensor, weights: Tensor) -> Tensor:
        ctx.matrix, ctx.index = matrix, index
        out = weights.new_empty(*weights.shape[:2], matrix.width)
        return call(kernels.pool_sparse, *matrix.csr, index, weights, out=out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.matrix.match(ctx.index, grads[0])
