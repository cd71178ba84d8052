"""Pooling the rows of a sparse matrix, at full width or into shortlists, and the transpose of that.

A tile's row is one (node b, head h, context entry k), and it goes through the entries of the
matrix's row `index[b, k]`. So memory follows the result, however many rows the matrix has.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphfill.runtime.gpu_jit import Pointer, Tile, csr_rows, launch, tile_rows

SLOTS = 8  # of each sparse row, that a tile takes at a time


def pool_sparse(indptr: Tensor, indices: Tensor, values: Tensor, *others: Tensor) -> None:
    pool_listed(indptr, indices, values, 0, None, *others)


def match_sparse(indptr: Tensor, indices: Tensor, values: Tensor, *others: Tensor) -> None:
    match_listed(indptr, indices, values, 0, None, *others)


def pool_listed(
    indptr: Tensor,
    indices: Tensor,
    values: Tensor,
    width: int,
    listed: Tensor | None,
    index: Tensor,
    weights: Tensor,
    out: Tensor,
) -> None:
    # In float64, the order of the atomic additions does not show in the float32 result.
    sums = torch.zeros_like(out, dtype=torch.float64)
    tensors = indptr, indices, values, listed, index, weights, sums
    launch(_pool, weights.numel(), SLOTS, *tensors, *weights.shape[1:], out.shape[2], False)
    out.copy_(sums)


def match_listed(
    indptr: Tensor,
    indices: Tensor,
    values: Tensor,
    width: int,
    listed: Tensor | None,
    index: Tensor,
    queries: Tensor,
    out: Tensor,
) -> None:
    tensors = indptr, indices, values, listed, index, out, queries
    launch(_pool, out.numel(), SLOTS, *tensors, *out.shape[1:], queries.shape[2], True)


@triton.jit(do_not_specialize=["heads", "context", "width", "rows"])
def _pool(
    indptr: Pointer,
    indices: Pointer,
    values: Pointer,
    listed: Pointer,
    index: Pointer,
    weights: Pointer,
    pooled: Pointer,
    heads: Tile,
    context: Tile,
    width: Tile,
    TRANSPOSED: tl.constexpr,
    rows: Tile,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """From `weights` [n, heads, context] to `pooled` [n, heads, width], or the other way."""
    row = tile_rows(ROWS)
    node, wanted = row // (heads * context), row < rows
    if TRANSPOSED:
        total = tl.zeros([ROWS, 1], tl.float32)
    else:
        weight = tl.load(weights + row, wanted, 0)
        wanted &= weight != 0
    source = tl.load(index + node * context + row % context, wanted, 0)
    start, count = csr_rows(indptr, source, wanted)
    for first in range(0, tl.max(count), COLUMNS):
        slot = first + tl.arange(0, COLUMNS)[None, :]
        used = slot < count
        value = tl.load(values + start + slot, used, 0)
        column = tl.load(indices + start + slot, used, 0)
        if listed is not None:
            column, used = _find(listed + node * width, width, column, used)
        target = pooled + row // context * width + column
        if TRANSPOSED:
            total += tl.sum(value * tl.load(target, used, 0), 1, keep_dims=True)
        else:
            tl.atomic_add(target, (weight * value).to(tl.float64), used, sem="relaxed")
    if TRANSPOSED:
        tl.store(weights + row, total, wanted)


@triton.jit
def _find(ascending: Pointer, length: Tile, wanted: Tile, used: Tile) -> tuple[Tile, Tile]:
    """By binary search: each value's position in its row's list, and whether it is there."""
    position, left = tl.zeros(wanted.shape, tl.int32), length
    while left > 1:
        half = left // 2
        position += tl.where(tl.load(ascending + position + half, used, 0) <= wanted, half, 0)
        left -= half
    return position, used & (tl.load(ascending + position, used, -1) == wanted)
