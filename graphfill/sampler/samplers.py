"""The sampling stage: from seeds to a subgraph, or to walk contexts. It reads no features."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.errors import InputError
from graphfill.runtime.random import Key, key
from graphfill.sampler.graph import NeighborLists, SamplingGraph
from graphfill.sampler.neighbors import HopSampler, sample_hop
from graphfill.sampler.seeds import Seeds
from graphfill.sampler.subgraph import Block, Sample, Subgraph, WalkContexts
from graphfill.store.relation import Relation


class Sampler[Output: Sample](ABC):
    @abstractmethod
    def sample(self, graph: SamplingGraph, seeds: Seeds) -> Output:
        """A pure function of the seeds, which is called on several threads at once."""


@dataclass(frozen=True)
class NeighborSampler(Sampler[Subgraph]):
    """A block of sampled edges for each layer, as in GraphSAGE."""

    fanouts: Sequence[int]  # from the seeds outward
    # For a first layer that needs only the neighbours' mean. The outermost hop is the largest, so
    # it is left for the fetch stage to aggregate, and its nodes are neither relabelled nor copied.
    pool_outer_hop: bool = False

    def sample(self, graph: SamplingGraph, seeds: Seeds) -> Subgraph:
        unweighted = graph.topology.cumulative_weights is None
        pools = self.pool_outer_hop and graph.view.dense and unweighted
        inner, step_key = self.fanouts[: len(self.fanouts) - pools], seeds.key("neighbors")
        nodes, blocks = sample_blocks(graph, graph.tensor(seeds.nodes), inner, step_key)
        if not pools:
            return Subgraph(nodes, len(seeds.nodes), blocks, graph.degrees(nodes))
        outer_hop = graph.hop(nodes, self.fanouts[-1], key(step_key, len(inner)))
        return Subgraph(nodes, len(seeds.nodes), blocks, outer_hop=outer_hop)


@dataclass(frozen=True)
class TreeSampler(Sampler[Subgraph]):
    """A separate tree of sampled neighbours for each seed, like PyG's `disjoint=True`. Whatever a
    model does with degrees and depths, a seed's output then does not depend on its batch."""

    fanouts: Sequence[int]

    def sample(self, graph: SamplingGraph, seeds: Seeds) -> Subgraph:
        levels, hops, count = [graph.tensor(seeds.nodes)], [], len(seeds.nodes)
        for depth, fanout in enumerate(self.fanouts):
            hops.append(graph.hop(levels[-1], fanout, key(seeds.key("neighbors"), depth)))
            levels.append(hops[-1].sources)
        child_counts = [hop.indptr.diff() for hop in hops]
        weights = [hop.weights for hop in hops if hop.weights is not None]
        nodes, tree_nodes = graph.relabel(levels[0][:0], torch.cat(levels))
        block = Block(
            F.pad(torch.cat(child_counts).cumsum(0), (1, 0)),
            torch.arange(count, len(tree_nodes), dtype=torch.int32, device=nodes.device),
            torch.cat(weights) if weights else None,
        )
        return Subgraph(nodes, count, [block], graph.degrees(nodes), tree_nodes=tree_nodes)


def sample_neighbors(
    topology: Relation,
    seeds: np.ndarray,
    fanouts: Sequence[int],
    step_key: Key,
    hop_sampler: HopSampler = sample_hop,
) -> Subgraph:
    """`NeighborSampler`, on the CPU and without a run."""
    if len(seeds) and not 0 <= seeds.min() <= seeds.max() < topology.nodes:
        raise InputError(f"Seeds must be nodes from 0 to {topology.nodes - 1}.")
    graph = NeighborLists(topology, hop_sampler)
    nodes, blocks = sample_blocks(graph, graph.tensor(seeds), fanouts, step_key)
    return Subgraph(nodes, len(seeds), blocks)


def sample_blocks(
    graph: NeighborLists, seeds: Tensor, fanouts: Sequence[int], step_key: Key
) -> tuple[Tensor, list[Block]]:
    """The nodes and blocks of a `Subgraph`. Neighbours are sampled without replacement.

    Every destination is sampled anew at every layer, so a seed's neighbourhood does not depend on
    which other seeds are in its batch.
    """
    nodes, blocks = seeds, []
    for hop, fanout in enumerate(fanouts):
        nodes, block = graph.expand(nodes, fanout, key(step_key, hop))
        blocks.append(block)
    return nodes, blocks[::-1]


def sample_contexts(
    graph: SamplingGraph, seeds: Tensor, walks: int, size: int, walk_key: Key, first: Tensor
) -> WalkContexts:
    """The result's nodes begin with `first`, so that one fetch reads their features too."""
    visited, visits = graph.contexts(seeds, walks, size, walk_key)
    used = visited != seeds[:, None]
    # Unused entries all point at the first seed, so that they add at most one row to fetch.
    nodes, index = graph.relabel(first, torch.where(used, visited, seeds[:1, None]).flatten())
    return WalkContexts(
        nodes,
        index.view(visited.shape),
        visits,
        walks,
        seed_degrees=graph.degrees(seeds),
        degrees=graph.degrees(nodes),
        edges=int(used.sum()),
    )


def at_least(fanouts: Sequence[int], least: int) -> list[int]:
    """Fan-outs raised to `least`. One that takes all neighbours, or none, stays as it is."""
    return [max(count, least) if count > 0 else count for count in fanouts]
