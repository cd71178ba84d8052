"""A softmax over each CSR row's entries. `functional.attention` says what it computes."""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from graphfill.ops import kernels
from graphfill.runtime.gpu_jit import Pointer, Tile, csr_rows, launch, tile_rows

LEAK = tl.constexpr(kernels.LEAK)
SLOTS = 4  # of each row, that a tile takes at a time


def attend(
    indptr: Tensor, indices: Tensor, row_scores: Tensor, source_scores: Tensor, out: Tensor
) -> None:
    launch(_attend, len(row_scores), SLOTS, indptr, indices, row_scores, source_scores, out)


def attend_backward(indptr: Tensor, indices: Tensor, row_scores: Tensor, *others: Tensor) -> None:
    launch(_attend_backward, len(row_scores), SLOTS, indptr, indices, row_scores, *others)


@triton.jit
def _scores(index: Pointer, used: Tile, row_score: Tile, source_scores: Pointer) -> Tile:
    source = tl.load(index, used, 0)
    score = row_score + tl.load(source_scores + source, used, float("-inf"))
    return tl.maximum(score, LEAK * score)


@triton.jit(do_not_specialize=["rows"])
def _attend(
    indptr: Pointer,
    indices: Pointer,
    row_scores: Pointer,
    source_scores: Pointer,
    out: Pointer,
    rows: Tile,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tile_rows(ROWS)
    start, count = csr_rows(indptr, row, row < rows)
    row_score, longest = tl.load(row_scores + row, row < rows, 0), tl.max(count)
    peak, total = tl.full([ROWS, 1], -1e30, tl.float32), tl.zeros([ROWS, 1], tl.float32)
    for first in range(0, longest, COLUMNS):  # the total is rescaled whenever the peak rises
        slot = first + tl.arange(0, COLUMNS)[None, :]
        score = _scores(indices + start + slot, slot < count, row_score, source_scores)
        higher = tl.maximum(peak, tl.max(score, 1, keep_dims=True))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(score - higher), 1, keep_dims=True)
        peak = higher
    for first in range(0, longest, COLUMNS):
        slot = first + tl.arange(0, COLUMNS)[None, :]
        score = _scores(indices + start + slot, slot < count, row_score, source_scores)
        tl.store(out + start + slot, tl.exp(score - peak) / (total + 1e-30), slot < count)


@triton.jit(do_not_specialize=["rows"])
def _attend_backward(
    indptr: Pointer,
    indices: Pointer,
    row_scores: Pointer,
    source_scores: Pointer,
    weights: Pointer,
    grad: Pointer,
    out: Pointer,
    rows: Tile,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tile_rows(ROWS)
    start, count = csr_rows(indptr, row, row < rows)
    row_score, longest = tl.load(row_scores + row, row < rows, 0), tl.max(count)
    mean, row_grad = tl.zeros([ROWS, 1], tl.float32), tl.zeros([ROWS, 1], tl.float32)
    for first in range(0, longest, COLUMNS):
        slot = first + tl.arange(0, COLUMNS)[None, :]
        weight = tl.load(weights + start + slot, slot < count, 0)
        mean += tl.sum(weight * tl.load(grad + start + slot, slot < count, 0), 1, keep_dims=True)
    for first in range(0, longest, COLUMNS):
        slot = first + tl.arange(0, COLUMNS)[None, :]
        entry, used = start + slot, slot < count
        source = tl.load(indices + entry, used, 0)
        slope = tl.where(row_score + tl.load(source_scores + source, used, 0) > 0, 1.0, LEAK)
        change = slope * tl.load(weights + entry, used, 0) * (tl.load(grad + entry, used, 0) - mean)
        row_grad += tl.sum(change, 1, keep_dims=True)
        tl.atomic_add(out + rows + source, change, used, sem="relaxed")
    tl.store(out + row, row_grad, row < rows)
