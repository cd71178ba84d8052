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


def sample_edges(
    relation: DeviceRelation, nodes: Tensor, fanout: int, key: Key
) -> tuple[Tensor, Tensor, Tensor]:
    starts, degrees = relation.lists(nodes)
    if not 0 <= fanout < relation.max_degree:
        indptr, edge_ids = concatenated_ranges(starts, degrees)
        return indptr, relation.neighbors[edge_ids], edge_ids

    slots = torch.arange(fanout, device=nodes.device)[:, None]
    counts = degrees.clamp(max=fanout)
    keys = draw(signed(key), relation.stable_ids[nodes])
    if relation.cumulative_weights is None:
        offsets = _floyd(keys, degrees - counts + slots)
    else:
        offsets = _by_weight(relation, starts, degrees, fraction(draw(keys, slots)))
    edge_ids = (starts + torch.where(degrees <= fanout, slots, offsets)).T[(slots < counts).T]
    return F.pad(counts.cumsum(0), (1, 0)), relation.neighbors[edge_ids], edge_ids


def importance_weights(
    relation: DeviceRelation, nodes: Tensor, indptr: Tensor, edge_ids: Tensor
) -> Tensor:
    """As `weighted.importance_weights`."""
    if (cumulative := relation.cumulative_weights) is None:
        return torch.ones(len(edge_ids), device=edge_ids.device)
    rows = torch.repeat_interleave(indptr.diff(), output_size=len(edge_ids))
    starts, degrees = relation.lists(nodes[rows])
    totals = relation.total_weights(starts, degrees).double()
    lengths = cumulative[edge_ids] - torch.where(edge_ids > starts, cumulative[edge_ids - 1], 0)
    before = lengths.cumsum(0) - lengths  # it may wrap around, and its differences still hold
    remaining = totals - (before - before[indptr[rows]])
    later_draws = indptr[rows + 1] - 1 - torch.arange(len(rows), device=rows.device)
    probabilities, took_all = lengths / totals, indptr.diff()[rows] == degrees
    sampled = remaining / totals + later_draws * probabilities
    return torch.where(took_all, degrees * probabilities, sampled).float()


def _floyd(keys: Tensor, lasts: Tensor) -> Tensor:
    """[fanout, nodes] offsets in the lists, as `floyd.choose` draws them."""
    offsets = below(draw(keys, lasts), lasts + 1)
    for slot in range(1, len(offsets)):
        taken = (offsets[:slot] == offsets[slot]).any(0)
        offsets[slot] = torch.where(taken, lasts[slot], offsets[slot])
    return offsets


def _by_weight(
    relation: DeviceRelation, starts: Tensor, degrees: Tensor, fractions: Tensor
) -> Tensor:
    """[fanout, nodes] offsets in the lists, as `weighted.choose` draws them."""
    offsets, cuts, lengths = starts.new_zeros(3, *fractions.shape)
    remaining = relation.total_weights(starts, degrees)
    for slot in range(len(offsets)):
        points = (fractions[slot] * remaining).long()
        before = cuts[:slot] <= points
        skipped = (lengths[:slot] * before).sum(0)
        offsets[slot], lows, lengths[slot] = relation.search(starts, degrees, points + skipped)
        cuts[:slot] -= lengths[slot] * ~before
        cuts[slot] = lows - skipped
        remaining = remaining - lengths[slot]
    return offsets


def relabel(first: Tensor, more: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    """As `ops.relabel.relabel`."""
    positions = torch.arange(max(len(first), len(more)), dtype=torch.int32, device=more.device)
    index = positions.new_full([nodes], -1).scatter_reduce_(
        0, first.long(), positions[: len(first)], "amax"
    )
    first_seen = positions.new_full([nodes], len(more))
    first_seen.scatter_reduce_(0, more.long(), positions[: len(more)], "amin")
    new = more[(index[more] < 0) & (first_seen[more] == positions[: len(more)])]
    index[new] = len(first) + positions[: len(new)]
    return torch.cat([first, new]), index[more]


def sample_positives(
    relation: DeviceRelation, nodes: Tensor, allowed: Tensor, keys: Tensor
) -> Tensor:
    starts, degrees = relation.lists(nodes[:, None])
    if relation.cumulative_weights is None:
        offsets = below(_attempts(keys), degrees)
    else:
        points = fraction(_attempts(keys)) * relation.total_weights(starts, degrees)
        offsets = relation.search(starts, degrees, points.long())[0]
    tried = relation.neighbors[starts + offsets]
    return _first(tried, allowed[tried] & (degrees > 0))


def sample_negatives(
    relation: DeviceRelation, nodes: Tensor, candidates: Tensor, keys: Tensor
) -> Tensor:
    tried = candidates[below(_attempts(keys), len(candidates))]
    starts, degrees = relation.lists(nodes[:, None])
    offsets = torch.zeros_like(tried, dtype=torch.int64)
    wanted = relation.stable_ids[tried]
    # A binary search for the last entry whose stable id is not above the wanted one.
    for bit in reversed(range(relation.max_degree.bit_length())):
        further = torch.minimum(offsets + (1 << bit), (degrees - 1).clamp(min=0))
        offsets = torch.where(
            relation.stable_ids[relation.neighbors[starts + further]] <= wanted, further, offsets
        )
    linked = (relation.neighbors[starts + offsets] == tried) & (degrees > 0)
    return _first(tried, ~linked & (tried != nodes[:, None]))


def _attempts(keys: Tensor) -> Tensor:
    return draw(keys[:, None], torch.arange(TRIES, device=keys.device))


def _first(tried: Tensor, good: Tensor) -> Tensor:
    """Each row's first good try, or else `NONE`."""
    index = torch.where(good, torch.arange(TRIES, device=good.device), TRIES).amin(1, keepdim=True)
    return F.pad(tried, (0, 1), value=NONE).gather(1, index)[:, 0]
