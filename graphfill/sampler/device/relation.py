"""A relation's arrays on a device."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graphfill.store.relation import Relation, whole


@dataclass(frozen=True)
class DeviceRelation:
    indptr: Tensor
    neighbors: Tensor
    cumulative_weights: Tensor | None
    stable_ids: Tensor
    degrees: Tensor  # [nodes] int32
    max_degree: int

    @classmethod
    def of(cls, relation: Relation, device: torch.device) -> DeviceRelation:
        def move(array: np.ndarray) -> Tensor:
            return torch.from_numpy(np.array(array)).to(device)

        cumulative, degrees = relation.cumulative_weights, np.diff(relation.indptr)
        return cls(
            move(relation.indptr),
            move(relation.neighbors),
            None if cumulative is None else move(whole(cumulative)),
            move(relation.stable_ids),
            move(degrees.astype(np.int32)),
            int(degrees.max()),
        )

    @property
    def arguments(self) -> tuple[Tensor, Tensor, Tensor | None, Tensor, int]:
        """What every sampling kernel takes first. The last is the depth of a binary search."""
        depth = self.max_degree.bit_length()
        return self.indptr, self.neighbors, self.cumulative_weights, self.stable_ids, depth
