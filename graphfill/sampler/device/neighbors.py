"""Neighbours, pairs and relabelling on a device."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.ops.functional import concatenated_ranges
from graphfill.runtime.random import Key
from graphfill.sampler.device.random import below, draw, signed
from graphfill.sampler.pairs import NONE, TRIES
from graphfill.store.relation import Relation


@dataclass(frozen=True)
class DeviceRelation:
    indptr: Tensor
    neighbors: Tensor  # with one spare entry, so that the start of an empty list can be read
    stable_ids: Tensor
    widest: int  # the greatest degree

    @classmethod
    def of(cls, topology: Relation, device: torch.device) -> DeviceRelation:
        arrays = (
            topology.indptr.copy(),
            np.append(topology.neighbors, np.int32(0)),
            topology.stable_ids.copy(),
        )
        indptr, neighbors, stable_ids = (torch.from_numpy(array).to(device) for array in arrays)
        return cls(indptr, neighbors, stable_ids, int(np.diff(topology.indptr).max()))

    def lists(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Where each one's list starts, and its length."""
        starts = self.indptr[nodes]
        return starts, self.indptr[1:][nodes] - starts


def sample_hop(
    topology: DeviceRelation, nodes: Tensor, fanout: int, stream: Key
) -> tuple[Tensor, Tensor]:
    starts, degrees = topology.lists(nodes)
    if not 0 <= fanout < topology.widest:
        indptr, entries = concatenated_ranges(starts, degrees)
        return indptr, topology.neighbors[entries]

    # Floyd's method, for all nodes at once: [fanout, nodes].
    turns = torch.arange(fanout, device=nodes.device)[:, None]
    counts = degrees.clamp(max=fanout)
    lasts = degrees - counts + turns
    picks = below(draw(draw(signed(stream), topology.stable_ids[nodes]), lasts), lasts + 1)
    for turn in range(1, fanout):
        picks[turn] = torch.where((picks[:turn] == picks[turn]).any(0), lasts[turn], picks[turn])
    entries = starts + torch.where(degrees <= fanout, turns, picks)
    return F.pad(counts.cumsum(0), (1, 0)), topology.neighbors[entries.T[(turns < counts).T]]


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
    tried = topology.neighbors[starts + below(_attempts(streams), degrees)]
    return _first(tried, allowed[tried] & (degrees > 0))


def sample_negatives(
    topology: DeviceRelation, nodes: Tensor, candidates: Tensor, streams: Tensor
) -> Tensor:
    tried = candidates[below(_attempts(streams), len(candidates))]
    starts, degrees = topology.lists(nodes[:, None])
    places = torch.zeros_like(tried, dtype=torch.int64)
    wanted = topology.stable_ids[tried]
    for bit in reversed(range(topology.widest.bit_length())):  # the last entry that is not above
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
