"""Sampling a hop on a device."""

from __future__ import annotations

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from graphfill.ops.functional import concatenated_ranges, entry_rows
from graphfill.runtime.gpu_jit import Pointer, Tile, csr_rows, launch, tile_rows
from graphfill.runtime.random import Key
from graphfill.sampler.device.random import below, draw, fraction, search, total_weight
from graphfill.sampler.device.relation import DeviceRelation
from graphfill.sampler.subgraph import Block


def sample_hop(relation: DeviceRelation, nodes: Tensor, fanout: int, key: Key) -> Block:
    """As `NeighborLists.hop`."""
    degrees = relation.degrees.index_select(0, nodes)
    if 0 <= fanout < relation.max_degree:
        indptr = relation.indptr.new_zeros(len(nodes) + 1)
        torch.cumsum(degrees.clamp(max=fanout), 0, out=indptr[1:])
        edge_ids = indptr.new_empty(int(indptr[-1]))
        arguments = nodes, indptr, edge_ids, fanout, int(key.view(np.int64))
        launch(_choose, len(nodes), fanout, *relation.arguments, *arguments)
    else:
        indptr, edge_ids = concatenated_ranges(relation.indptr[nodes], degrees)
    sources = relation.neighbors.index_select(0, edge_ids)
    if relation.cumulative_weights is None:
        return Block(indptr, sources)
    return Block(indptr, sources, _importance_weights(relation, nodes, indptr, edge_ids))


def _importance_weights(
    relation: DeviceRelation, nodes: Tensor, indptr: Tensor, edge_ids: Tensor
) -> Tensor:
    """As `weighted.importance_weights`."""
    cumulative, rows = relation.cumulative_weights, entry_rows(indptr, len(edge_ids))
    assert cumulative is not None
    starts, degrees = relation.indptr[nodes][rows], relation.degrees[nodes][rows]
    totals = cumulative[starts + degrees - 1].double()
    lengths = cumulative[edge_ids] - torch.where(edge_ids > starts, cumulative[edge_ids - 1], 0)
    before = lengths.cumsum(0) - lengths  # it may wrap around, and its differences still hold
    remaining = totals - (before - before[indptr[rows]])
    later_draws = indptr[rows + 1] - 1 - torch.arange(len(rows), device=rows.device)
    probabilities, took_all = lengths / totals, indptr.diff()[rows] == degrees
    sampled = remaining / totals + later_draws * probabilities
    return torch.where(took_all, degrees * probabilities, sampled).float()


@triton.jit(do_not_specialize=["depth", "fanout", "key", "rows"])
def _choose(
    indptr: Pointer,
    neighbors: Pointer,
    cumulative: Pointer,
    stable_ids: Pointer,
    depth: Tile,
    nodes: Pointer,
    bounds: Pointer,
    edge_ids: Pointer,
    fanout: Tile,
    key: Tile,
    rows: Tile,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A tile has a row for each node, and a column for each of its draws."""
    row, slots = tile_rows(ROWS), tl.arange(0, COLUMNS)[None, :]
    node = tl.load(nodes + row, row < rows, 0)
    start, degree = csr_rows(indptr, node, row < rows)
    node_key = draw(key, tl.load(stable_ids + node))
    offsets = tl.full([ROWS, COLUMNS], -1, tl.int64)
    if cumulative is None:
        offsets = _floyd(node_key, degree, fanout, slots, offsets)
    else:
        offsets = _by_weight(node_key, degree, fanout, slots, offsets, cumulative + start, depth)
    chosen = start + tl.where(degree <= fanout, slots, offsets)
    first = tl.load(bounds + row, row < rows, 0)
    tl.store(edge_ids + first + slots, chosen, slots < tl.minimum(degree, fanout))


@triton.jit
def _floyd(key: Tile, degree: Tile, fanout: Tile, slots: Tile, offsets: Tile) -> Tile:
    """As `floyd.choose`."""
    for slot in range(fanout):
        last = degree - fanout + slot
        drawn = below(draw(key, last), last + 1)
        taken = tl.max((offsets == drawn).to(tl.int32), 1, keep_dims=True) > 0
        offsets = tl.where(slots == slot, tl.where(taken, last, drawn), offsets)
    return offsets


@triton.jit
def _by_weight(
    key: Tile,
    degree: Tile,
    fanout: Tile,
    slots: Tile,
    offsets: Tile,
    cumulative: Pointer,
    depth: Tile,
) -> Tile:
    """As `weighted.choose`."""
    cuts, lengths = tl.zeros(offsets.shape, tl.int64), tl.zeros(offsets.shape, tl.int64)
    remaining = total_weight(cumulative, degree)
    for slot in range(fanout):
        point = (fraction(draw(key, slot)) * remaining.to(tl.float64)).to(tl.int64)
        skipped = tl.sum(tl.where(cuts <= point, lengths, 0), 1, keep_dims=True)
        offset, low, length = search(cumulative, degree, point + skipped, depth)
        cuts = tl.where(slots == slot, low - skipped, cuts - tl.where(cuts > point, length, 0))
        lengths = tl.where(slots == slot, length, lengths)
        offsets = tl.where(slots == slot, offset, offsets)
        remaining -= length
    return offsets
