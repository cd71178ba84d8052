"""Walk contexts on a device. Sorting each node's visits does the work of the CPU's hash table."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.runtime.random import Key
from graphfill.sampler.device.random import below, draw, fraction, shifted, signed
from graphfill.sampler.device.relation import DeviceRelation
from graphfill.sampler.random_walks import STRIDE_OF_STEP
from graphfill.sampler.walks import BAND_OF_STEP, BANDS, LEVEL_SHIFT, WORTH

CHUNK_WALKS = 1 << 21
LOW_HALF = 0xFFFFFFFF
NOBODY = 2**31 - 1


def contexts(
    topology: DeviceRelation, visible: Tensor, nodes: Tensor, walks: int, size: int, stream: Key
) -> tuple[Tensor, Tensor]:
    """As `Walker.contexts`."""
    found = [
        _strongest(topology, visible, starts, *_trails(topology, starts, walks, stream), size)
        for starts in nodes.split(max(1, CHUNK_WALKS // walks))
    ]
    return torch.cat([visited for visited, _ in found]), torch.cat([visits for _, visits in found])


def _trails(
    topology: DeviceRelation, starts: Tensor, walks: int, stream: Key
) -> tuple[Tensor, Tensor]:
    """[starts, visits]: the nodes reached, step after step. And each visit's band."""
    streams = draw(signed(stream), topology.stable_ids[starts])[:, None]
    numbers = torch.arange(walks, device=starts.device)
    points = (numbers << 32 | shifted(draw(streams, numbers + 1), 32)) // walks
    points = (points + shifted(draw(streams, numbers[:1]), 32)) & LOW_HALF
    here = starts[:, None].expand(-1, walks)
    reached = []
    bands = []
    before = 1
    for step, (stride, band) in enumerate(zip(STRIDE_OF_STEP.tolist(), BAND_OF_STEP.tolist())):
        here, points, numbers = (each[..., :: stride // before] for each in (here, points, numbers))
        firsts, degrees = topology.lists(here)
        bits = draw(streams, (step + 1) * walks + numbers)
        offsets, points = _step(topology, firsts, degrees, points, bits)
        here = torch.where(degrees > 0, topology.neighbors[firsts + offsets], here)
        before = stride
        reached.append(here)
        bands.append(torch.full_like(numbers, band))
    return torch.cat(reached, 1), torch.cat(bands)


def _step(
    topology: DeviceRelation, starts: Tensor, degrees: Tensor, points: Tensor, bits: Tensor
) -> tuple[Tensor, Tensor]:
    """The offset in its list of each walk's next node, and its point for the next step."""
    if topology.cumulative_weights is None:
        stretched = points * degrees + below(bits, degrees)
        return stretched >> 32, stretched & LOW_HALF
    scaled = fraction(points << 32 | shifted(bits, 32)) * topology.total_weights(starts, degrees)
    offsets, lows, lengths = topology.search(starts, degrees, scaled.long())
    return offsets, ((scaled - lows) / lengths * 2.0**32).long()


def _strongest(
    topology: DeviceRelation,
    visible: Tensor,
    starts: Tensor,
    trails: Tensor,
    bands: Tensor,
    size: int,
) -> tuple[Tensor, Tensor]:
    length, starts = trails.shape[1], starts[:, None]
    counted = visible[trails] & (trails != starts)
    nodes, times = torch.where(counted, trails, NOBODY).sort(dim=1, stable=True)
    leads = F.pad(nodes[:, 1:] != nodes[:, :-1], (1, 0), value=True)
    groups, ones = leads.cumsum(1) - 1, torch.ones_like(nodes)
    counts = nodes.new_zeros(len(nodes), length * BANDS)
    counts.scatter_add_(1, groups * BANDS + bands[times], ones)
    worths = WORTH // (bands[times] + 1)
    totals = torch.zeros_like(times).scatter_add_(1, groups, worths).gather(1, groups)

    # A node stands at its first visit, which also breaks ties and sets the order.
    real = leads & (nodes != NOBODY)
    strengths = (
        totals.square().float()
        / topology.lists(torch.where(real, nodes, starts))[1].clamp(min=1).float()
    )
    ranks = torch.where(
        real, ((strengths.view(torch.int32) >> LEVEL_SHIFT) + 1).long() * length - times, 0
    )
    best = ranks.topk(min(size, length), dim=1).indices
    best = best.gather(1, torch.where(real, times, length).gather(1, best).argsort(dim=1))

    kept = real.gather(1, best)
    rows = groups.gather(1, best)[..., None].expand(-1, -1, BANDS)
    visits = counts.view(len(nodes), length, BANDS).gather(1, rows) * kept[..., None]
    spare = size - best.shape[1]
    visited = torch.cat(
        [torch.where(kept, nodes.gather(1, best), starts), starts.expand(-1, spare)], 1
    )
    return visited, F.pad(visits, (0, 0, 0, spare)).short()
