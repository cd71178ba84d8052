"""The same calls as `host`, on a topology that lies on the worker's device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from graphfill.features.device import TieredColumns
from graphfill.features.view import View
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import Key
from graphfill.sampler.device import neighbors, walks
from graphfill.tasks.reading.host import Reader


class DeviceReader(Reader):
    def __init__(self, view: View, tiers: TieredColumns, process_group: ProcessGroup) -> None:
        super().__init__(view, tiers=tiers)
        self._move = process_group.to_device
        self._topology = neighbors.DeviceRelation.of(view.topology, process_group.device)
        self._masks_and_lists = process_group.to_device([[*pair] for pair in self._eligible])

    def nodes(self, nodes: np.ndarray) -> Tensor:
        return self._move(nodes.astype(np.int32))

    def hop(self, nodes: Tensor, fanout: int, stream: Key) -> tuple[Tensor, Tensor]:
        return neighbors.sample_hop(self._topology, nodes, fanout, stream)

    def relabel(self, first: Tensor, more: Tensor) -> tuple[Tensor, Tensor]:
        return neighbors.relabel(first, more, self.view.topology.nodes)

    def contexts(self, nodes: Tensor, count: int, size: int, stream: Key) -> tuple[Tensor, Tensor]:
        visible, _ = self._masks_and_lists[True]
        return walks.contexts(self._topology, visible, nodes, count, size, stream)

    def pairs(self, anchors: Tensor, among_known: bool, streams: Sequence[np.ndarray]) -> Tensor:
        allowed, candidates = self._masks_and_lists[among_known]
        keys = self._move(np.stack(streams).view(np.int64))
        linked = neighbors.sample_positives(self._topology, anchors, allowed, keys[0])
        return torch.stack(
            [linked, neighbors.sample_negatives(self._topology, anchors, candidates, keys[1])]
        )

    def degrees(self, nodes: Tensor) -> Tensor:
        return self._topology.lists(nodes)[1].float()

    def stable_ids(self, nodes: Tensor) -> Tensor:
        return self._topology.stable_ids[nodes]
