"""The operations of `SamplingGraph`, run on a copy of the edges on the worker's device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from graphfill.features.view import View
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import Key
from graphfill.sampler.device.neighbors import sample_hop
from graphfill.sampler.device.pairs import sample_pairs
from graphfill.sampler.device.relabel import Relabeller
from graphfill.sampler.device.relation import DeviceRelation
from graphfill.sampler.device.walks import contexts
from graphfill.sampler.graph import SamplingGraph
from graphfill.sampler.subgraph import Block


class DeviceSamplingGraph(SamplingGraph):
    def __init__(self, view: View, process_group: ProcessGroup) -> None:
        super().__init__(view)
        self._to_device = process_group.to_device
        self._relation = DeviceRelation.of(view.topology, process_group.device)
        self._relabel = Relabeller(view.topology.nodes, process_group.device)
        self._device_candidates = self._to_device([[*pair] for pair in self._candidates])

    def tensor(self, nodes: np.ndarray) -> Tensor:
        return self._to_device(nodes.astype(np.int32))

    def hop(self, nodes: Tensor, fanout: int, key: Key) -> Block:
        return sample_hop(self._relation, nodes, fanout, key)

    def relabel(self, first: Tensor, more: Tensor) -> tuple[Tensor, Tensor]:
        return self._relabel(first, more)

    def contexts(self, nodes: Tensor, walks: int, size: int, key: Key) -> tuple[Tensor, Tensor]:
        visible, _ = self._device_candidates[True]
        return contexts(self._relation, visible, nodes, walks, size, key)

    def pairs(self, anchors: Tensor, only_visible: bool, keys: Sequence[np.ndarray]) -> Tensor:
        allowed, candidates = self._device_candidates[only_visible]
        signed = self._to_device(np.stack(keys).view(np.int64))
        return sample_pairs(self._relation, anchors, allowed, candidates, signed)

    def degrees(self, nodes: Tensor) -> Tensor:
        return self._relation.degrees.index_select(0, nodes).float()

    def stable_ids(self, nodes: Tensor) -> Tensor:
        return self._relation.stable_ids.index_select(0, nodes)
