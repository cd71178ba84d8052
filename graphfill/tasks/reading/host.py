"""Sampling with numba, behind calls that take and give tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from graphfill.features.device import TieredColumns
from graphfill.features.tensors import to_matrix
from graphfill.features.view import View
from graphfill.models.layers import degrees_of
from graphfill.ops.matrix import Matrix
from graphfill.ops.relabel import relabel
from graphfill.runtime.random import Key
from graphfill.sampler.neighbors import HopSampler, sample_hop
from graphfill.sampler.pairs import sample_negatives, sample_positives
from graphfill.sampler.subgraph import Subgraph, grow
from graphfill.sampler.walks import Walker


class Reader:
    """Nodes are int32 tensors, made by `nodes`."""

    def __init__(
        self, view: View, sampler: HopSampler = sample_hop, tiers: TieredColumns | None = None
    ) -> None:
        self.view, self.tiers, self._sampler = view, tiers, sampler
        self._walker = cache(partial(Walker, view.topology, view.visible, budget=view.graph.budget))

    def nodes(self, nodes: np.ndarray) -> Tensor:
        return torch.from_numpy(nodes.astype(np.int32))

    def neighborhood(self, seeds: Tensor, fanouts: Sequence[int], stream: Key) -> Subgraph[Tensor]:
        return grow(seeds, fanouts, stream, self.hop, self.relabel)

    def hop(self, nodes: Tensor, fanout: int, stream: Key) -> tuple[Tensor, Tensor]:
        return _tensors(self._sampler(self.view.topology, nodes.numpy(), fanout, stream))

    def relabel(self, first: Tensor, more: Tensor) -> tuple[Tensor, Tensor]:
        return _tensors(relabel(first.numpy(), more.numpy(), self.view.topology.nodes))

    def contexts(self, nodes: Tensor, count: int, size: int, stream: Key) -> tuple[Tensor, Tensor]:
        return _tensors(self._walker(count, size, stream).contexts(nodes.numpy()))

    def pairs(self, anchors: Tensor, among_known: bool, streams: Sequence[np.ndarray]) -> Tensor:
        """[2, anchors]: a neighbour and a stranger of each, or `NONE`."""
        topology = self.view.topology
        nodes = anchors.numpy()
        allowed, candidates = self._eligible[among_known]
        linked = sample_positives(topology, nodes, allowed, streams[0])
        return torch.from_numpy(
            np.stack([linked, sample_negatives(topology, nodes, candidates, streams[1])])
        )

    def degrees(self, nodes: Tensor) -> Tensor:
        return degrees_of(self.view.topology, nodes.numpy())

    def stable_ids(self, nodes: Tensor) -> Tensor:
        return torch.from_numpy(self.view.topology.stable_ids[nodes.numpy()])

    def columns(self, nodes: Tensor) -> list[Matrix]:
        if self.tiers:
            return self.tiers.gather(nodes)
        return list(map(to_matrix, self.view.cells(nodes.numpy()), self.view.column_stats))

    def pooled(self, nodes: Tensor, indptr: Tensor, neighbors: Tensor) -> Tensor:
        """See `View.pooled`."""
        if self.tiers:
            distinct, sources = (
                (nodes, neighbors) if self.tiers.whole else self.relabel(nodes, neighbors)
            )
            return self.tiers.pooled(distinct, indptr, sources)
        return torch.from_numpy(self.view.pooled(nodes.numpy(), indptr.numpy(), neighbors.numpy()))

    @cached_property
    def _eligible(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Among all nodes, and among the known: a mask, and a list in the order of import."""
        in_order, visible = self.view.topology.by_stable_id, self.view.visible
        return [(np.ones(len(in_order), bool), in_order), (visible, in_order[visible[in_order]])]


def _tensors(arrays: tuple[np.ndarray, np.ndarray]) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(arrays[0]), torch.from_numpy(arrays[1])
