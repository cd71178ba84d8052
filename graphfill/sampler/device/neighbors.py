"""Neighbours, pairs and relabelling on a device."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.ops.functional import concatenated_ranges
from graphfill.runtime.random import Key
from graphfill.sampler.device.random import below, draw, fraction, signed
from graphfill.sampler.device.relation import DeviceRelation as DeviceRelation
from graphfill.sampler.pairs import NONE, TRIES


def sample_hop(
    topology: DeviceRelation, nodes: Tensor, fanout: int, stream: Key
) -> tuple[Tensor, Tensor]:
    indptr, neighbors, _ = sample_edges(topology, nodes, fanout, stream)
    return indptr, neighbors


def sample_edges(
    topology: DeviceRelation, nodes: Tensor, fanout: int, stream: Key
) -> tuple[Tensor, Tensor, Tensor]:
    starts, degrees = topology.lists(nodes)
    if not 0 <= fanout < topology.max_degree:
        indptr, edge_ids = concatenated_ranges(starts, degrees)
        return indptr, topology.neighbors[edge_ids], edge_ids

    slots = torch.arange(fanout, device=nodes.device)[:, None]
    counts = degrees.clamp(max=fanout)
    keys = draw(signed(stream), topology.stable_ids[nodes])
    if topology.cumulative_weights is None:
        offsets = _floyd(keys, degrees - counts + slots)
    else:
        offsets = _by_weight(topology, starts, degrees, fraction(draw(keys, slots)))
    edge_ids = (starts + torch.where(degrees <= fanout, slots, offsets)).T[(slots < counts).T]
    return F.pad(counts.cumsum(0), (1, 0)), topology.neighbors[edge_ids], edge_ids


def _floyd(keys: Tensor, lasts: Tensor) -> Tensor:
    """[fanout, nodes] offsets in the lists, as `floyd.choose` draws them."""
    offsets = below(draw(keys, lasts), lasts + 1)
    for slot in range(1, len(offsets)):
        taken = (offsets[:slot] == offsets[slot]).any(0)
        offsets[slot] = torch.where(taken, lasts[slot], offsets[slot])
    return offsets


def _by_weight(
    topology: DeviceRelation, starts: Tensor, degrees: Tensor, fractions: Tensor
) -> Tensor:
    """[fanout, nodes] offsets in the lists, as `weighted.choose` draws them."""
    offsets, cuts, lengths = starts.new_zeros(3, *fractions.shape)
    remaining = topology.total_weights(starts, degrees)
    for slot in range(len(offsets)):
        points = (fractions[slot] * remaining).long()
        before = cuts[:slot] <= points
        skipped = (lengths[:slot] * before).sum(0)
        offsets[slot], lows, lengths[slot] = topology.search(starts, degrees, points + skipped)
        cuts[:slot] -= lengths[slot] * ~before
        cuts[slot] = lows - skipped
        remaining = remaining - lengths[slot]
    return offsets


def relabel(first: Tensor, more: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    each = torch.arange(max(len(first), len(more)), dtype=torch.int32, device=more.device)
    places = each.new_full([nodes], -1).scatter_reduce_(0, first.long(), each[: len(first)], "amax")
    met = each.new_full([nodes], len(more))
    met.scatter_reduce_(0, more.long(), each[: len(more)], "amin")
    fresh = more[(places[more] < 0) & (met[more] == each[: len(more)])]
    places[fresh] = len(first) + each[: len(fresh)]
    return torch.cat([first, fresh]), places[more]


def sample_positives(
    topology: DeviceRelation, nodes: Tensor, allowed: Tensor, streams: Tensor
) -> Tensor:
    starts, degrees = topology.lists(nodes[:, None])
    if topology.cumulative_weights is None:
        offsets = below(_attempts(streams), degrees)
    else:
        points = fraction(_attempts(streams)) * topology.total_weights(starts, degrees)
        offsets = topology.search(starts, degrees, points.long())[0]
    tried = topology.neighbors[starts + offsets]
    return _first(tried, allowed[tried] & (degrees > 0))


def sample_negatives(
    topology: DeviceRelation, nodes: Tensor, candidates: Tensor, streams: Tensor
) -> Tensor:
    tried = candidates[below(_attempts(streams), len(candidates))]
    starts, degrees = topology.lists(nodes[:, None])
    places = torch.zeros_like(tried, dtype=torch.int64)
    wanted = topology.stable_ids[tried]
    for bit in reversed(
        range(topology.max_degree.bit_length())
    ):  # the last entry that is not above
        further = torch.minimum(places + (1 << bit), (degrees - 1).clamp(min=0))
        places = torch.where(
            topology.stable_ids[topology.neighbors[starts + further]] <= wanted, further, places
        )
    linked = (topology.neighbors[starts + places] == tried) & (degrees > 0)
    return _first(tried, ~linked & (tried != nodes[:, None]))


def _attempts(streams: Tensor) -> Tensor:
    return draw(streams[:, None], torch.arange(TRIES, device=streams.device))


def _first(tried: Tensor, good: Tensor) -> Tensor:
    places = torch.where(good, torch.arange(TRIES, device=good.device), TRIES).amin(1, keepdim=True)
    return F.pad(tried, (0, 1), value=NONE).gather(1, places)[:, 0]
