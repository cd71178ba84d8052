"""A sampled subgraph: the seeds, and one CSR block of edges for each layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from graphfill.errors import InputError
from graphfill.ops.relabel import relabel
from graphfill.runtime.random import Key, key
from graphfill.sampler.neighbors import HopSampler, sample_hop
from graphfill.store.relation import Relation

Array = TypeVar("Array")  # numpy's as sampled, torch's once on the device


@dataclass(frozen=True)
class Block(Generic[Array]):
    """One layer's edges. Its destinations are the first of its sources."""

    indptr: Array  # [destinations + 1] int64
    sources: Array  # [edges] int32: places among the sample's nodes


@dataclass(frozen=True)
class Subgraph(Generic[Array]):
    """The seeds, and the nodes and edges that their outputs depend on."""

    nodes: Array  # [nodes] int32, the seeds first
    blocks: list[Block[Array]]  # in the order of the layers: the outermost first


def at_least(fanouts: Sequence[int], least: int) -> list[int]:
    """Fan-outs of at least `least`. One that takes all neighbours, or none, stays."""
    return [max(count, least) if count > 0 else count for count in fanouts]


def sample_neighbors(
    topology: Relation,
    seeds: np.ndarray,
    fanouts: Sequence[int],
    stream: Key,
    hop_sampler: HopSampler = sample_hop,
) -> Subgraph[np.ndarray]:
    if len(seeds) and not 0 <= seeds.min() <= seeds.max() < topology.nodes:
        raise InputError(f"Seeds must be nodes from 0 to {topology.nodes - 1}.")
    number = partial(relabel, nodes=topology.nodes)
    return grow(seeds.astype(np.int32), fanouts, stream, partial(hop_sampler, topology), number)


def grow(
    seeds: Array,
    fanouts: Sequence[int],
    stream: Key,
    sample: Callable[[Array, int, Key], tuple[Array, Array]],
    number: Callable[[Array, Array], tuple[Array, Array]],
) -> Subgraph[Array]:
    """For each layer, up to its fan-out of each destination's neighbours, without repeats.

    Every destination is sampled anew at every layer, so a seed's tree does not depend on which
    other seeds share its batch.
    """
    nodes, blocks = seeds, []
    for hop, fanout in enumerate(fanouts):
        indptr, picked = sample(nodes, fanout, key(stream, hop))
        nodes, sources = number(nodes, picked)
        blocks.append(Block(indptr, sources))
    return Subgraph(nodes, blocks[::-1])
