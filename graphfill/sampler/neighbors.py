"""Neighbour sampling: from seeds to one CSR block a layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from graphfill.errors import InputError
from graphfill.sampler import floyd
from graphfill.sampler.random import Key, key
from graphfill.sampler.relabel import relabel
from graphfill.store.buffers import reused
from graphfill.store.jit import AHEAD, row_kernel, warm
from graphfill.store.topology import MAX_NODES, Topology

Array = TypeVar("Array")  # numpy's as sampled, torch's once on the device


@dataclass(frozen=True)
class Block(Generic[Array]):
    """One layer's edges. Its destinations are the first of its sources."""

    indptr: Array  # [destinations + 1] int64
    sources: Array  # [edges] int32: places among the sample's nodes


@dataclass(frozen=True)
class Sample(Generic[Array]):
    """The seeds, and the nodes and edges that their outputs depend on."""

    nodes: Array  # [nodes] int32, the seeds first
    blocks: list[Block[Array]]  # in the order of the layers: the outermost first


def widened(fanouts: Sequence[int], least: int) -> list[int]:
    """Fan-outs of at least `least`. One that takes all neighbours, or none, stays."""
    return [max(count, least) if count > 0 else count for count in fanouts]


def sample_hop(
    topology: Topology, nodes: np.ndarray, fanout: int, stream: Key
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `fanout` of each node's neighbours, as CSR. A fan-out of -1 takes all."""
    fanout = MAX_NODES if fanout < 0 else fanout
    indptr, lists = reused((len(nodes) + 1,), np.int64), reused((3, len(nodes)), np.int64)
    _look_up(topology.indptr, topology.starts, topology.stable_ids, nodes, fanout, indptr, lists)
    entries = floyd.choose(lists, indptr, fanout, stream)
    return indptr, topology.take(entries, reused(entries.shape, np.int32))


HopSampler = Callable[[Topology, np.ndarray, int, Key], tuple[np.ndarray, np.ndarray]]


def sample_neighbors(
    topology: Topology,
    seeds: np.ndarray,
    fanouts: Sequence[int],
    stream: Key,
    hop_sampler: HopSampler = sample_hop,
) -> Sample[np.ndarray]:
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
) -> Sample[Array]:
    """For each layer, up to its fan-out of each destination's neighbours, without repeats.

    Every destination is sampled anew at every layer, so a seed's tree does not depend on which
    other seeds share its batch.
    """
    nodes, blocks = seeds, []
    for hop, fanout in enumerate(fanouts):
        indptr, picked = sample(nodes, fanout, key(stream, hop))
        nodes, sources = number(nodes, picked)
        blocks.append(Block(indptr, sources))
    return Sample(nodes, blocks[::-1])


@row_kernel
def _look_up(
    indptr: np.ndarray,
    addresses: np.ndarray,
    stable_ids: np.ndarray,
    nodes: np.ndarray,
    fanout: int,
    bounds: np.ndarray,
    lists: np.ndarray,
) -> None:
    """Fill `lists` as `floyd.choose` takes it, and `bounds` with the offsets of its choices."""
    bounds[0] = edges = 0
    for i in range(len(nodes)):
        coming = np.uint32(nodes[min(i + AHEAD, len(nodes) - 1)])
        warm(indptr, coming)
        warm(stable_ids, coming)
        node = np.uint64(nodes[i])
        degree = indptr[node + np.uint64(1)] - indptr[node]
        lists[0, i], lists[1, i], lists[2, i] = addresses[node], degree, stable_ids[node]
        edges += min(degree, fanout)
        bounds[i + 1] = edges
