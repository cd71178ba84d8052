"""The operations that samplers are made of, run by numba on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from graphfill.features.view import View
from graphfill.ops.relabel import relabel
from graphfill.runtime.random import Key
from graphfill.sampler.labor import sample_labor, sample_labor_edges
from graphfill.sampler.neighbors import HopSampler, sample_edges, sample_hop
from graphfill.sampler.pairs import sample_negatives, sample_positives
from graphfill.sampler.subgraph import Block
from graphfill.sampler.walks import Walker
from graphfill.sampler.weighted import importance_weights
from graphfill.store.relation import Relation


class NeighborLists:
    """A relation to sample hops from. Nodes are int32 tensors, made by `tensor`."""

    def __init__(self, topology: Relation, hop_sampler: HopSampler = sample_hop) -> None:
        self.topology, self._hop_sampler = topology, hop_sampler

    def tensor(self, nodes: np.ndarray) -> Tensor:
        return torch.from_numpy(nodes.astype(np.int32))

    def hop(self, nodes: Tensor, fanout: int, key: Key) -> Block:
        """Up to `fanout` neighbours of each node. The sources are ids in the whole graph."""
        topology, destinations = self.topology, nodes.numpy()
        if topology.cumulative_weights is None:
            return Block(*_tensors(self._hop_sampler(topology, destinations, fanout, key)))
        sample = sample_labor_edges if self._hop_sampler is sample_labor else sample_edges
        indptr, neighbors, edge_ids = sample(topology, destinations, fanout, key)
        weights = importance_weights(topology, destinations, indptr, edge_ids)
        return Block(*_tensors((indptr, neighbors)), torch.from_numpy(weights))

    def expand(self, nodes: Tensor, fanout: int, key: Key) -> tuple[Tensor, Block]:
        """A hop, relabelled: `nodes` followed by their new neighbours, and a block into those."""
        block = self.hop(nodes, fanout, key)
        nodes, sources = self.relabel(nodes, block.sources)
        return nodes, replace(block, sources=sources)

    def relabel(self, first: Tensor, more: Tensor) -> tuple[Tensor, Tensor]:
        """`first`, then the other nodes of `more` once each; and the index of `more` into that."""
        return _tensors(relabel(first.numpy(), more.numpy(), self.topology.nodes))

    def degrees(self, nodes: Tensor) -> Tensor:
        return torch.from_numpy(self.topology.degrees(nodes.numpy())).float()

    def stable_ids(self, nodes: Tensor) -> Tensor:
        return torch.from_numpy(self.topology.stable_ids[nodes.numpy()])


class SamplingGraph(NeighborLists):
    """A view's edges. Walks and pairs also depend on which nodes' cells are visible."""

    def __init__(self, view: View, hop_sampler: HopSampler = sample_hop) -> None:
        super().__init__(view.topology, hop_sampler)
        self.view = view
        self._walker = cache(partial(Walker, view.topology, view.visible, budget=view.graph.budget))

    def contexts(self, nodes: Tensor, walks: int, size: int, key: Key) -> tuple[Tensor, Tensor]:
        """See `Walker.contexts`."""
        return _tensors(self._walker(walks, size, key).contexts(nodes.numpy()))

    def pairs(self, anchors: Tensor, only_visible: bool, keys: Sequence[np.ndarray]) -> Tensor:
        """[2, anchors]: a neighbour and a non-neighbour of each, or `NONE`."""
        topology, nodes = self.topology, anchors.numpy()
        allowed, candidates = self._candidates[only_visible]
        positives = sample_positives(topology, nodes, allowed, keys[0])
        negatives = sample_negatives(topology, nodes, candidates, keys[1])
        return torch.from_numpy(np.stack([positives, negatives]))

    @cached_property
    def _candidates(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """All nodes, and the visible ones: each as a mask, and as a list in the order of import."""
        in_order, visible = self.topology.by_stable_id, self.view.visible
        return [(np.ones(len(in_order), bool), in_order), (visible, in_order[visible[in_order]])]


def _tensors(arrays: tuple[np.ndarray, np.ndarray]) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(arrays[0]), torch.from_numpy(arrays[1])
