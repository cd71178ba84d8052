"""A relation's arrays on a device."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graphfill.store.relation import Relation, whole


@dataclass(frozen=True)
class DeviceRelation:
    """The arrays of entries have a spare one, so that the start of an empty list can be read."""

    indptr: Tensor
    neighbors: Tensor
    stable_ids: Tensor
    cumulative_weights: Tensor | None
    max_degree: int

    @classmethod
    def of(cls, relation: Relation, device: torch.device) -> DeviceRelation:
        def move(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        cumulative = relation.cumulative_weights
        return cls(
            move(relation.indptr.copy()),
            move(np.append(relation.neighbors, np.int32(0))),
            move(relation.stable_ids.copy()),
            None if cumulative is None else move(np.append(whole(cumulative), 1)),
            int(np.diff(relation.indptr).max()),
        )

    def lists(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Where each one's list starts, and its length."""
        starts = self.indptr[nodes]
        return starts, self.indptr[1:][nodes] - starts

    def total_weights(self, starts: Tensor, degrees: Tensor) -> Tensor:
        """Of each list. That of an empty one means nothing."""
        assert self.cumulative_weights is not None
        return self.cumulative_weights[starts + (degrees - 1).clamp(min=0)]

    def search(
        self, starts: Tensor, degrees: Tensor, points: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As `weighted.search` and `weighted.interval`: the offset in its list of the entry that
        holds each point, where its interval begins, and its length."""
        cumulative, last = self.cumulative_weights, (degrees - 1).clamp(min=0)
        assert cumulative is not None
        offsets = torch.zeros_like(points)
        for bit in reversed(range(self.max_degree.bit_length())):
            further = torch.minimum(offsets + (1 << bit), last)
            offsets = torch.where(cumulative[starts + further - 1] <= points, further, offsets)
        lows = torch.where(offsets > 0, cumulative[starts + offsets - 1], 0)
        return offsets, lows, cumulative[starts + offsets] - lows
