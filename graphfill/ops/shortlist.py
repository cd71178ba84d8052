"""Pooling a column with many distinct values into only the top M values for each node.

A dense [nodes, values] result would be too large, and nearly all zero.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphfill.ops.functional import concatenated_ranges, entry_rows, sum_by
from graphfill.ops.fused import call
from graphfill.ops.matrix import Matrix, SparseMatrix, each_row_alone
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
            return cls(rows, heaviest_by_sorting(rows, index, weights, spare))
        out = spare.new_empty(len(index), len(spare))
        return cls(rows, call(_heaviest, *rows.csr, rows.width, index, weights, spare, out=out))

    def at(self, vector: Tensor, count: int) -> Tensor:
        return vector[self.listed[:count]]

    def lined_up(self, cells: Matrix) -> Tensor:
        assert isinstance(cells, SparseMatrix)
        return Shortlist(cells, self.listed).pool(*each_row_alone(cells))[:, 0]

    def squares(self) -> Tensor:
        return self.rows.squares()

    def times(self, weight: Tensor) -> Tensor:
        return self.rows.times(weight)

    def pool(self, index: Tensor, weights: Tensor) -> Tensor:
        return _Pool.apply(self, index, weights)

    def match(self, index: Tensor, queries: Tensor) -> Tensor:
        rows, out = self.rows, queries.new_empty(*queries.shape[:2], index.shape[1])
        return call(match_listed, *rows.csr, rows.width, self.listed, index, queries, out=out)


def heaviest_by_sorting(
    rows: SparseMatrix, index: Tensor, weights: Tensor, spare: Tensor
) -> Tensor:
    """`_heaviest` for a GPU. It lists each entry that the nodes read, so it waits for the GPU."""
    width, index, flat_weights = rows.width, index.flatten(), weights.flatten()
    starts = rows.indptr[index]
    sizes = (rows.indptr[1:][index] - starts) * (flat_weights > 0)
    bounds, entries = concatenated_ranges(starts, sizes)
    readers = entry_rows(bounds, len(entries))

    # A key stands for a node and a value. Every node also gets the spare values, at next to 0.
    first_keys = torch.arange(len(weights), device=index.device) * width
    keys = first_keys[readers // weights.shape[1]] + rows.indices[entries]
    keys = torch.cat([keys, (first_keys[:, None] + spare).flatten()])
    ranks = torch.arange(len(spare), device=index.device)
    tie_breaks = (1e-30 * (len(spare) - ranks)).repeat(len(weights))
    terms = torch.cat([flat_weights[readers] * rows.values[entries], tie_breaks])
    keys, inverse = keys.unique(return_inverse=True)
    totals = sum_by(inverse, terms, len(keys))

    heaviest_first = keys[totals.argsort(descending=True, stable=True)]
    by_node = heaviest_first[(heaviest_first // width).argsort(stable=True)]
    return by_node[torch.searchsorted(keys, first_keys)[:, None] + ranks].sort().values % width


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shortlist: Shortlist, index: Tensor, weights: Tensor) -> Tensor:
        ctx.shortlist, ctx.index = shortlist, index
        rows, listed = shortlist.rows, shortlist.listed
        out = weights.new_empty(*weights.shape[:2], listed.shape[1])
        return call(pool_listed, *rows.csr, rows.width, listed, index, weights, out=out)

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
def pool_listed(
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
def match_listed(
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
