"""A neighbour and a non-neighbour of each node, on a device."""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from graphfill.runtime.gpu_jit import Pointer, Tile, csr_rows, launch, tile_rows
from graphfill.sampler import pairs
from graphfill.sampler.device.random import below, draw, fraction, search, total_weight
from graphfill.sampler.device.relation import DeviceRelation

NONE = tl.constexpr(pairs.NONE)


def sample_pairs(
    relation: DeviceRelation, nodes: Tensor, allowed: Tensor, candidates: Tensor, keys: Tensor
) -> Tensor:
    """[2, nodes]: as `sample_positives` and `sample_negatives`, with a row of `keys` for each."""
    out = nodes.new_empty(2, len(nodes))
    arguments = nodes, allowed, candidates, len(candidates), keys, out
    launch(_pairs, len(nodes), pairs.TRIES, *relation.arguments, *arguments)
    return out


@triton.jit(do_not_specialize=["depth", "candidate_count", "rows"])
def _pairs(
    indptr: Pointer,
    neighbors: Pointer,
    cumulative: Pointer,
    stable_ids: Pointer,
    depth: Tile,
    nodes: Pointer,
    allowed: Pointer,
    candidates: Pointer,
    candidate_count: Tile,
    keys: Pointer,
    out: Pointer,
    rows: Tile,
    ROWS: tl.constexpr,
    TRIES: tl.constexpr,
) -> None:
    """A tile has a row for each node, and makes all its attempts at once."""
    row, attempts = tile_rows(ROWS), tl.arange(0, TRIES)[None, :]
    node = tl.load(nodes + row, row < rows, 0)
    start, degree = csr_rows(indptr, node, row < rows)

    bits = draw(tl.load(keys + row, row < rows, 0), attempts)
    if cumulative is None:
        offset = below(bits, degree)
    else:
        point = fraction(bits) * total_weight(cumulative + start, degree).to(tl.float64)
        offset = search(cumulative + start, degree, point.to(tl.int64), depth)[0]
    tried = tl.load(neighbors + start + offset, degree > 0, 0)
    good = tl.load(allowed + tried) & (degree > 0)
    tl.store(out + row, _first(tried, good, attempts, TRIES), row < rows)

    bits = draw(tl.load(keys + rows + row, row < rows, 0), attempts)
    tried = tl.load(candidates + below(bits, candidate_count))
    good = (tried != node) & ~_contains(neighbors + start, degree, tried, stable_ids, depth)
    tl.store(out + rows + row, _first(tried, good, attempts, TRIES), row < rows)


@triton.jit
def _contains(
    neighbors: Pointer, degree: Tile, node: Tile, stable_ids: Pointer, depth: Tile
) -> Tile:
    """As `pairs.contains`."""
    offset, left, wanted = tl.zeros(node.shape, tl.int32), degree, tl.load(stable_ids + node)
    for _ in range(depth):
        half = left // 2
        middle = tl.load(neighbors + offset + half, degree > 0, 0)
        offset += tl.where(tl.load(stable_ids + middle) <= wanted, half, 0)
        left -= half
    return tl.load(neighbors + offset, degree > 0, NONE) == node


@triton.jit
def _first(tried: Tile, good: Tile, attempts: Tile, TRIES: tl.constexpr) -> Tile:
    """Each row's first good attempt, or else `NONE`."""
    first = tl.min(tl.where(good, attempts, TRIES), 1, keep_dims=True)
    return tl.max(tl.where(attempts == first, tried, NONE), 1, keep_dims=True)
