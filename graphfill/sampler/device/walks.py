"""Walk contexts on a device. Sorting each node's visits does the work of the CPU's hash table."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.runtime.random import Key
from graphfill.sampler.device.random_walks import random_walks
from graphfill.sampler.device.relation import DeviceRelation
from graphfill.sampler.walks import BAND_OF_STEP, BANDS, RANK_SHIFT, VISIT_SCORE

CHUNK_WALKS = 1 << 21
NOT_COUNTED = 2**31 - 1


def contexts(
    relation: DeviceRelation, visible: Tensor, nodes: Tensor, walks: int, size: int, key: Key
) -> tuple[Tensor, Tensor]:
    """As `Walker.contexts`."""
    found = []
    for starts in nodes.split(max(1, CHUNK_WALKS // walks)):
        paths, widths = random_walks(relation, starts, walks, key)
        bands = torch.from_numpy(np.repeat(BAND_OF_STEP, widths))
        bands = bands.to(paths.device, non_blocking=True)
        found.append(_strongest(relation, visible, starts, paths, bands, size))
    return torch.cat([visited for visited, _ in found]), torch.cat([visits for _, visits in found])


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
        / relation.degrees[torch.where(real, nodes, starts)].clamp(min=1).float()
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
