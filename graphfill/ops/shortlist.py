"""Pooling a column with many distinct values into only the top M values for each node.

A dense [nodes, values] result would be too large, and nearly all zero.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphfill.ops.fused import call
from graphfill.ops.matrix import Matrix, SparseMatrix
from graphfill.runtime.jit import kernel

Array = np.ndarray


@dataclass(frozen=True)
class Shortlist:
    """It has a `Matrix`'s methods, but a node's pooled row has only its `listed` values."""

    rows: SparseMatrix
    listed: Tensor  # [n, M] int64: distinct, and ascending in each row

    @classmethod
    def of(cls, rows: SparseMatrix, index: Tensor, weights: Tensor, spare: Tensor) -> Shortlist:
        """For each node, the M values with the largest weighted sums over its rows `index` [n, K].
        If they hold fewer, the list is padded with the first of the values `spare` [M]."""
        if not index.is_cpu:
            return cls(rows, plain_heaviest(rows, index, weights, spare))
        out = spare.new_empty(len(index), len(spare))
        return cls(rows, call(_heaviest, *rows.csr, rows.width, index, weights, spare, out=out))

    def at(self, vector: Tensor, count: int) -> Tensor:
        return vector[self.listed[:count]]

    def lined_up(self, cells: Matrix) -> Tensor:
        assert isinstance(cells, SparseMatrix)
        each = torch.arange(len(cells.known), dtype=torch.int32, device=self.listed.device)[:, None]
        return Shortlist(cells, self.listed).pool(each, cells.values.new_ones(len(each), 1, 1))[
            :, 0
        ]

    def squares(self) -> Tensor:
        return self.rows.squares()

    def times(self, weight: Tensor) -> Tensor:
        return self.rows.times(weight)

    def pool(self, index: Tensor, weights: Tensor) -> Tensor:
        return (_Pool.apply if index.is_cpu else Shortlist.plain_pool)(self, index, weights)

    def match(self, index: Tensor, queries: Tensor) -> Tensor:
        if not index.is_cpu:
            return self.plain_match(index, queries)
        out = queries.new_empty(*queries.shape[:2], index.shape[1])
        return call(_match, *self.rows.csr, self.rows.width, self.listed, index, queries, out=out)

    def plain_pool(self, index: Tensor, weights: Tensor) -> Tensor:
        return self.rows.pool(index, weights).gather(2, self._by_head(weights))

    def plain_match(self, index: Tensor, queries: Tensor) -> Tensor:
        whole = queries.new_zeros(*queries.shape[:2], self.rows.width)
        return self.rows.match(index, whole.scatter_(2, self._by_head(queries), queries))

    def _by_head(self, like: Tensor) -> Tensor:
        return self.listed[: len(like), None].expand(-1, like.shape[1], -1)


def plain_heaviest(rows: SparseMatrix, index: Tensor, weights: Tensor, spare: Tensor) -> Tensor:
    tie_breaks = torch.zeros(rows.width, device=spare.device)
    tie_breaks[spare] = 1e-30 * torch.arange(len(spare), 0, -1, device=spare.device)
    pooled = rows.pool(index, weights[:, None])[:, 0] + tie_breaks
    return pooled.topk(len(spare)).indices.sort().values


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shortlist: Shortlist, index: Tensor, weights: Tensor) -> Tensor:
        ctx.shortlist, ctx.index = shortlist, index
        rows, listed = shortlist.rows, shortlist.listed
        out = weights.new_empty(*weights.shape[:2], listed.shape[1])
        return call(_pool, *rows.csr, rows.width, listed, index, weights, out=out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.shortlist.match(ctx.index, grads[0])


@kernel
def _heaviest(
    indptr: Array,
    indices: Array,
    values: Array,
    width: int,
    index: Array,
    weights: Array,
    spare: Array,
    out: Array,
) -> None:
    totals = np.zeros(width, np.float32)
    touched = np.empty(width + 1, np.int64)
    for b in range(len(index)):
        count = 0
        for k, row in enumerate(index[b]):
            if weights[b, k] > 0:
                for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                    touched[count] = value = np.uint32(indices[entry])
                    count += totals[value] == 0
                    totals[value] += weights[b, k] * values[entry]
        for value in spare:
            if count < len(spare) and totals[value] == 0:
                touched[count] = value
                count += 1
        found = touched[:count]
        if count > len(spare):
            found = found[np.argpartition(-totals[found], len(spare))[: len(spare)]]
        out[b] = np.sort(found)
        totals[touched[:count]] = 0


@kernel
def _pool(
    indptr: Array,
    indices: Array,
    values: Array,
    width: int,
    listed: Array,
    index: Array,
    weights: Array,
    out: Array,
) -> None:
    slots = np.zeros(width, np.uint32)  # slot 0 takes the values that are not listed
    totals = np.empty(listed.shape[1] + 1, np.float32)
    for b in range(len(index)):
        for slot, value in enumerate(listed[b]):
            slots[value] = slot + 1
        for h in range(weights.shape[1]):
            totals[:] = 0
            for k, row in enumerate(index[b]):
                for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                    totals[slots[np.uint32(indices[entry])]] += weights[b, h, k] * values[entry]
            out[b, h] = totals[1:]
        slots[listed[b]] = 0


@kernel
def _match(
    indptr: Array,
    indices: Array,
    values: Array,
    width: int,
    listed: Array,
    index: Array,
    queries: Array,
    out: Array,
) -> None:
    query = np.zeros(width, np.float32)
    for b in range(len(index)):
        for h in range(queries.shape[1]):
            query[listed[b]] = queries[b, h]
            for k, row in enumerate(index[b]):
                total = np.float32(0)
                for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                    total += values[entry] * query[np.uint32(indices[entry])]
                out[b, h, k] = total
        query[listed[b]] = 0
