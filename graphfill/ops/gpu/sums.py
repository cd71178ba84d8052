"""Sums and dot products over the rows of a dense table. `ops.kernels` says what each computes."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphfill.runtime.gpu_jit import Pointer, Tile, csr_rows, launch, tile_rows

MOST_COLUMNS = 128  # of a tile


def gather_sum(
    indptr: Tensor, indices: Tensor, weights: Tensor, table: Tensor, out: Tensor
) -> None:
    _by_columns(_gather_sum, len(out), table.shape[1], indptr, indices, weights, table, None, out)


def scatter_sum(
    indptr: Tensor, indices: Tensor, weights: Tensor, rows: Tensor, out: Tensor
) -> None:
    _by_columns(_scatter_sum, len(rows), out.shape[1], indptr, indices, weights, rows, out)


def pool(indptr: Tensor, rows: Tensor, indices: Tensor, table: Tensor, out: Tensor) -> None:
    _by_columns(_gather_sum, len(rows), table.shape[1], indptr, indices, None, table, rows, out)


def pool_backward(indptr: Tensor, indices: Tensor, grad: Tensor, out: Tensor) -> None:
    _by_columns(_scatter_sum, len(grad), out.shape[1], indptr, indices, None, grad, out)


def gather_dot(indptr: Tensor, indices: Tensor, rows: Tensor, table: Tensor, out: Tensor) -> None:
    width = table.shape[1]
    arguments = indptr, indices, rows, table, out, width
    launch(_gather_dot, len(rows), min(width, MOST_COLUMNS), *arguments)


def paired_dots(table: Tensor, first: Tensor, second: Tensor, out: Tensor) -> None:
    torch.linalg.vecdot(table[first], table[second], out=out)


def row_dots(table: Tensor, vector: Tensor, out: Tensor) -> None:
    torch.mv(table, vector, out=out)


def row_dots_backward(
    table: Tensor, vector: Tensor, grad: Tensor, vector_grad: Tensor, out: Tensor
) -> None:
    torch.outer(grad, vector, out=out)
    vector_grad.addmv_(table.T, grad)


def scale_groups(table: Tensor, rows: Tensor, bounds: Tensor, factors: Tensor, out: Tensor) -> None:
    _by_groups(table, rows, bounds, factors, None, out)


def scale_groups_backward(
    table: Tensor, rows: Tensor, bounds: Tensor, grad: Tensor, out: Tensor
) -> None:
    _by_groups(table, rows, bounds, None, grad, out)


def extend_rows(indptr: Tensor, entries: Tensor, last: Tensor, out: Tensor) -> None:
    launch(_extend_rows, len(last), 16, indptr, entries, last, out)


def _by_columns(kernel: Any, rows: int, width: int, *tensors: Tensor | None) -> None:
    across = -(-width // MOST_COLUMNS)
    launch(kernel, rows, min(width, MOST_COLUMNS), *tensors, width, across=across)


def _by_groups(table: Tensor, rows: Tensor, bounds: Tensor, *tensors: Tensor | None) -> None:
    groups, width = len(bounds) - 1, table.shape[1]
    columns = min(-(-width // groups), MOST_COLUMNS)
    launch(_scale_groups, len(rows), columns, table, rows, bounds, *tensors, width, across=groups)


@triton.jit
def _tile_columns(COLUMNS: tl.constexpr) -> Tile:
    return tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit(do_not_specialize=["rows"])
def _gather_sum(
    indptr: Pointer,
    indices: Pointer,
    weights: Pointer,
    table: Pointer,
    self_rows: Pointer,
    out: Pointer,
    width: Tile,
    rows: Tile,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Without weights, it gives the mean, and beside it the table's `self_rows`."""
    row, column = tile_rows(ROWS), _tile_columns(COLUMNS)
    start, count = csr_rows(indptr, row, row < rows)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for slot in range(tl.max(count)):
        source = tl.load(indices + start + slot, slot < count, 0).to(tl.int64)
        values = tl.load(table + source * width + column, (slot < count) & (column < width), 0)
        if weights is not None:
            values *= tl.load(weights + start + slot, slot < count, 0)
        total += values
    inside = (row < rows) & (column < width)
    if weights is not None:
        tl.store(out + row * width + column, total, inside)
    else:
        self_row = tl.load(self_rows + row, row < rows, 0).to(tl.int64)
        target = out + 2 * row * width + column
        tl.store(target, total / tl.maximum(count, 1), inside)
        tl.store(target + width, tl.load(table + self_row * width + column, inside), inside)


@triton.jit(do_not_specialize=["rows"])
def _scatter_sum(
    indptr: Pointer,
    indices: Pointer,
    weights: Pointer,
    grad: Pointer,
    out: Pointer,
    width: Tile,
    rows: Tile,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The transpose of `_gather_sum`, in which row i's self row is i."""
    row, column = tile_rows(ROWS), _tile_columns(COLUMNS)
    start, count = csr_rows(indptr, row, row < rows)
    inside = (row < rows) & (column < width)
    if weights is not None:
        values = tl.load(grad + row * width + column, inside, 0)
    else:
        source = grad + 2 * row * width + column
        values = tl.load(source, inside, 0) / tl.maximum(count, 1)
        self_grad = tl.load(source + width, inside, 0)
        tl.atomic_add(out + row * width + column, self_grad, inside, sem="relaxed")
    for slot in range(tl.max(count)):
        target = tl.load(indices + start + slot, slot < count, 0).to(tl.int64)
        terms = values
        if weights is not None:
            terms = values * tl.load(weights + start + slot, slot < count, 0)
        tl.atomic_add(out + target * width + column, terms, inside & (slot < count), sem="relaxed")


@triton.jit(do_not_specialize=["rows"])
def _gather_dot(
    indptr: Pointer,
    indices: Pointer,
    left: Pointer,
    table: Pointer,
    out: Pointer,
    width: Tile,
    rows: Tile,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tile_rows(ROWS)
    start, count = csr_rows(indptr, row, row < rows)
    for slot in range(tl.max(count)):
        source = tl.load(indices + start + slot, slot < count, 0).to(tl.int64)
        products = tl.zeros([ROWS, COLUMNS], tl.float32)
        for first in range(0, width, COLUMNS):
            column = first + tl.arange(0, COLUMNS)[None, :]
            inside = (slot < count) & (column < width)
            values = tl.load(table + source * width + column, inside, 0)
            products += values * tl.load(left + row * width + column, inside, 0)
        tl.store(out + start + slot, tl.sum(products, 1, keep_dims=True), slot < count)


@triton.jit(do_not_specialize=["rows"])
def _scale_groups(
    table: Pointer,
    sources: Pointer,
    bounds: Pointer,
    factors: Pointer,
    grad: Pointer,
    out: Pointer,
    width: Tile,
    rows: Tile,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program takes one group. Given `grad` in place of the factors, it finds their gradient."""
    row, group = tile_rows(ROWS), tl.program_id(1)
    source = tl.load(sources + row, row < rows, 0).to(tl.int64)
    factor_at, stop = row * tl.num_programs(1) + group, tl.load(bounds + group + 1)
    products = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(tl.load(bounds + group), stop, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        inside = (row < rows) & (column < stop)
        values = tl.load(table + source * width + column, inside, 0)
        if grad is None:
            factor = tl.load(factors + factor_at, row < rows, 0)
            tl.store(out + row * width + column, values * factor, inside)
        else:
            products += values * tl.load(grad + row * width + column, inside, 0)
    if grad is not None:
        tl.store(out + factor_at, tl.sum(products, 1, keep_dims=True), row < rows)


@triton.jit(do_not_specialize=["rows"])
def _extend_rows(
    indptr: Pointer,
    entries: Pointer,
    last: Pointer,
    out: Pointer,
    rows: Tile,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tile_rows(ROWS)
    start, count = csr_rows(indptr, row, row < rows)
    for first in range(0, tl.max(count), COLUMNS):
        slot = first + tl.arange(0, COLUMNS)[None, :]
        copied = tl.load(entries + start + slot, slot < count)
        tl.store(out + start + row + slot, copied, slot < count)
    tl.store(out + start + row + count, tl.load(last + row, row < rows), row < rows)
