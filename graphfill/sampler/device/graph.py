"""The operations of `SamplingGraph`, run by torch on a copy of the edges on the worker's device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from graphfill.features.view import View
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import Key
from graphfill.sampler.device import neighbors
from graphfill.sampler.device.walks import contexts
from graphfill.sampler.graph import SamplingGraph
from graphfill.sampler.subgraph import Block


class DeviceSamplingGraph(SamplingGraph):
    def __init__(self, view: View, process_group: ProcessGroup) -> None:
        super().__init__(view)
        self._to_device = process_group.to_device
        self._relation = neighbors.DeviceRelation.of(view.topology, process_group.device)
        self._device_candidates = self._to_device([[*pair] for pair in self._candidates])

    def tensor(self, nodes: np.ndarray) -> Tensor:
        return self._to_device(nodes.astype(np.int32))

    def hop(self, nodes: Tensor, fanout: int, key: Key) -> Block:
        relation = self._relation
        indptr, sources, edge_ids = neighbors.sample_edges(relation, nodes, fanout, key)
        if relation.cumulative_weights is None:
            return Block(indptr, sources)
        weights = neighbors.importance_weights(relation, nodes, indptr, edge_ids)
        return Block(indptr, sources, weights)

    def relabel(self, first: Tensor, more: Tensor) -> tuple[Tensor, Tensor]:
        return neighbors.relabel(first, more, self.topology.nodes)

    def contexts(self, nodes: Tensor, walks: int, size: int, key: Key) -> tuple[Tensor, Tensor]:
        visible, _ = self._device_candidates[True]
        return contexts(self._relation, visible, nodes, walks, size, key)

    def pairs(self, anchors: Tensor, only_visible: bool, keys: Sequence[np.ndarray]) -> Tensor:
        allowed, candidates = self._device_candidates[only_visible]
        signed = self._to_device(np.stack(keys).view(np.int64))
        positives = neighbors.sample_positives(self._relation, anchors, allowed, signed[0])
        negatives = neighbors.sample_negatives(self._relation, anchors, candidates, signed[1])
        return torch.stack([positives, negatives])

    def degrees(self, nodes: Tensor) -> Tensor:
        return self._relation.lists(nodes)[1].float()

    def stable_ids(self, nodes: Tensor) -> Tensor:
        return self._relation.stable_ids[nodes]
