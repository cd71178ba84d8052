"""Walk contexts on a device. Sorting each node's visits does the work of the CPU's hash table."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.runtime.random import Key
from graphfill.sampler.device.random import below, draw, fraction, shifted, signed
from graphfill.sampler.device.relation import DeviceRelation
from graphfill.sampler.random_walks import STRIDE_OF_STEP
from graphfill.sampler.walks import BAND_OF_STEP, BANDS, RANK_SHIFT, VISIT_SCORE

CHUNK_WALKS = 1 << 21
LOW_HALF = 0xFFFFFFFF
NOT_COUNTED = 2**31 - 1


def contexts(
    relation: DeviceRelation, visible: Tensor, nodes: Tensor, walks: int, size: int, key: Key
) -> tuple[Tensor, Tensor]:
    """As `Walker.contexts`."""
    found = [
        _strongest(relation, visible, starts, *_random_walks(relation, starts, walks, key), size)
        for starts in nodes.split(max(1, CHUNK_WALKS // walks))
    ]
    return torch.cat([visited for visited, _ in found]), torch.cat([visits for _, visits in found])


def _random_walks(
    relation: DeviceRelation, starts: Tensor, walks: int, key: Key
) -> tuple[Tensor, Tensor]:
    """[starts, visits]: the nodes reached, step after step. And each visit's band."""
    keys = draw(signed(key), relation.stable_ids[starts])[:, None]
    walk_ids = torch.arange(walks, device=starts.device)
    points = (walk_ids << 32 | shifted(draw(keys, walk_ids + 1), 32)) // walks
    points = (points + shifted(draw(keys, walk_ids[:1]), 32)) & LOW_HALF
    current = starts[:, None].expand(-1, walks)
    reached = []
    bands = []
    last_stride = 1
    for step, (stride, band) in enumerate(zip(STRIDE_OF_STEP.tolist(), BAND_OF_STEP.tolist())):
        current, points, walk_ids = (
            each[..., :: stride // last_stride] for each in (current, points, walk_ids)
        )
        firsts, degrees = relation.lists(current)
        bits = draw(keys, (step + 1) * walks + walk_ids)
        offsets, points = _step(relation, firsts, degrees, points, bits)
        current = torch.where(degrees > 0, relation.neighbors[firsts + offsets], current)
        last_stride = stride
        reached.append(current)
        bands.append(torch.full_like(walk_ids, band))
    return torch.cat(reached, 1), torch.cat(bands)


def _step(
    relation: DeviceRelation, starts: Tensor, degrees: Tensor, points: Tensor, bits: Tensor
) -> tuple[Tensor, Tensor]:
    """The offset in its list of each walk's next node, and its point for the next step."""
    if relation.cumulative_weights is None:
        stretched = points * degrees + below(bits, degrees)
        return stretched >> 32, stretched & LOW_HALF
    scaled = fraction(points << 32 | shifted(bits, 32)) * relation.total_weights(starts, degrees)
    offsets, lows, lengths = relation.search(starts, degrees, scaled.long())
    return offsets, ((scaled - lows) / lengths * 2.0**32).long()


def _strongest(
    relation: DeviceRelation,
    visible: Tensor,
    starts: Tensor,
    paths: Tensor,
    bands: Tensor,
    size: int,
) -> tuple[Tensor, Tensor]:
    length, starts = paths.shape[1], starts[:, None]
    counted = visible[paths] & (paths != starts)
    nodes, visit_order = torch.where(counted, paths, NOT_COUNTED).sort(dim=1, stable=True)
    is_first = F.pad(nodes[:, 1:] != nodes[:, :-1], (1, 0), value=True)
    groups, ones = is_first.cumsum(1) - 1, torch.ones_like(nodes)
    counts = nodes.new_zeros(len(nodes), length * BANDS)
    counts.scatter_add_(1, groups * BANDS + bands[visit_order], ones)
    scores = VISIT_SCORE // (bands[visit_order] + 1)
    totals = torch.zeros_like(visit_order).scatter_add_(1, groups, scores).gather(1, groups)

    # A node stands at its first visit, which also breaks ties and sets the order.
    real = is_first & (nodes != NOT_COUNTED)
    strengths = (
        totals.square().float()
        / relation.lists(torch.where(real, nodes, starts))[1].clamp(min=1).float()
    )
    ranks = torch.where(
        real, ((strengths.view(torch.int32) >> RANK_SHIFT) + 1).long() * length - visit_order, 0
    )
    best = ranks.topk(min(size, length), dim=1).indices
    best = best.gather(1, torch.where(real, visit_order, length).gather(1, best).argsort(dim=1))

    kept = real.gather(1, best)
    rows = groups.gather(1, best)[..., None].expand(-1, -1, BANDS)
    visits = counts.view(len(nodes), length, BANDS).gather(1, rows) * kept[..., None]
    padding = size - best.shape[1]
    visited = torch.cat(
        [torch.where(kept, nodes.gather(1, best), starts), starts.expand(-1, padding)], 1
    )
    return visited, F.pad(visits, (0, 0, 0, padding)).short()
