"""Random walks on a device. `sampler.random_walks` explains them."""

from __future__ import annotations

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from graphfill.runtime.gpu_jit import Pointer, Tile, csr_rows, launch, tile_rows
from graphfill.runtime.random import Key
from graphfill.sampler.device.random import below, draw, fraction, search, total_weight
from graphfill.sampler.device.relation import DeviceRelation
from graphfill.sampler.random_walks import STRIDE_OF_STEP

STEPS = tl.constexpr(len(STRIDE_OF_STEP))


def random_walks(
    relation: DeviceRelation, starts: Tensor, walks: int, key: Key
) -> tuple[Tensor, np.ndarray]:
    """[starts, visits]: the nodes reached, step after step. And how many walks take each step."""
    widths = -(-walks // STRIDE_OF_STEP)
    paths = starts.new_empty(len(starts), int(widths.sum()))
    strides = torch.from_numpy(STRIDE_OF_STEP).to(starts.device, non_blocking=True)
    arguments = starts, strides, paths, paths.shape[1], walks, int(key.view(np.int64))
    launch(_walk, len(starts) * walks, 1, *relation.arguments, *arguments)
    return paths, widths


@triton.jit(do_not_specialize=["depth", "visits", "walks", "key", "rows"])
def _walk(
    indptr: Pointer,
    neighbors: Pointer,
    cumulative: Pointer,
    stable_ids: Pointer,
    depth: Tile,
    starts: Pointer,
    strides: Pointer,
    paths: Pointer,
    visits: Tile,
    walks: Tile,
    key: Tile,
    rows: Tile,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A tile has a row for each walk. One that is at a node without neighbours stays there."""
    row = tile_rows(ROWS)
    walk, path = row % walks, paths + row // walks * visits
    node = tl.load(starts + row // walks, row < rows, 0)
    start_key = draw(key, tl.load(stable_ids + node))
    spread = (walk << 32 | _high_half(draw(start_key, walk + 1))) // walks
    point = _low_half(spread + _high_half(draw(start_key, 0)))
    for step in range(STEPS):
        stride = tl.load(strides + step)
        going = (row < rows) & (walk % stride == 0)
        start, degree = csr_rows(indptr, node, going)
        bits = draw(start_key, (step + 1) * walks + walk)
        if cumulative is None:
            stretched = point * degree + below(bits, degree)
            offset, point = stretched >> 32, _low_half(stretched)
        else:
            total = total_weight(cumulative + start, degree).to(tl.float64)
            scaled = fraction(point.to(tl.uint64) << 32 | bits >> 32) * total
            offset, low, length = search(cumulative + start, degree, scaled.to(tl.int64), depth)
            point = ((scaled - low.to(tl.float64)) / length.to(tl.float64) * 2.0**32).to(tl.int64)
        node = tl.load(neighbors + start + offset, degree > 0, node)
        tl.store(path + walk // stride, node, going)
        path += tl.cdiv(walks, stride)


@triton.jit
def _high_half(bits: Tile) -> Tile:
    return (bits >> 32).to(tl.int64)


@triton.jit
def _low_half(bits: Tile) -> Tile:
    return bits.to(tl.uint32).to(tl.int64)
