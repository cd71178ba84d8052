"""Neighbour sampling: from seeds to one CSR block a layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from graphfill.errors import InputError
from graphfill.sampler.random import Key, below, draw, key
from graphfill.sampler.relabel import relabel
from graphfill.store.jit import kernel, warm
from graphfill.store.topology import MAX_NODES, Topology

Array = TypeVar("Array")  # numpy's as sampled, torch's once on the device
ONE = np.uint64(1)
AHEAD = 32  # nodes
DELAY = np.uint64(128)  # entries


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
    near = np.empty(0, np.int64) if topology.near is None else topology.near
    indptr, picked = _sample_hop(
        topology.indptr, topology.starts, near, topology.stable_ids, nodes, fanout, stream
    )
    return indptr, topology.lists.take(picked) if topology.near is None else picked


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


@kernel
def _sample_hop(
    indptr: np.ndarray,
    addresses: np.ndarray,
    neighbors: np.ndarray,
    stable_ids: np.ndarray,
    nodes: np.ndarray,
    fanout: int,
    stream: Key,
) -> tuple[np.ndarray, np.ndarray]:
    """Each load is announced a fixed distance ahead, so that many cache misses are under way.

    Without `neighbors`, it gives the addresses of the picked entries.
    """
    out_indptr = np.empty(len(nodes) + 1, np.int64)
    starts = np.empty(len(nodes), np.uint64)
    degrees = np.empty(len(nodes), np.uint32)
    streams = np.empty(len(nodes), np.uint64)
    out_indptr[0] = edges = widest = 0
    for i in range(len(nodes)):
        coming = np.uint32(nodes[min(i + AHEAD, len(nodes) - 1)])
        node = np.uint64(nodes[i])
        warm(indptr, coming)
        warm(stable_ids, coming)
        degree = indptr[node + ONE] - indptr[node]
        starts[i] = addresses[node]
        degrees[i] = degree
        streams[i] = draw(stream, stable_ids[node])
        widest = max(widest, degree)
        edges += min(degree, fanout)
        out_indptr[i + 1] = edges

    picked = np.empty(edges, neighbors.dtype)
    taken_by = np.zeros(widest, np.int32)
    ring, done = np.zeros(DELAY, np.uint64), np.uint64(0)
    for i in range(len(nodes)):
        start, degree, own = starts[i], np.uint64(degrees[i]), streams[i]
        first = degree - min(degree, np.uint64(fanout))
        everyone = degree <= np.uint64(fanout)
        for last in range(first, degree):
            # Floyd's method: every subset is equally likely.
            pick = below(draw(own, last), last + ONE)
            pick = np.uint64(last) if everyone | (taken_by[pick] == i + 1) else pick
            taken_by[pick] = i + 1
            warm(neighbors, start + pick)
            # Until the ring is full, this writes entry 0 to a place that is written again.
            due = ring[done % DELAY]
            picked[max(done, DELAY) - DELAY] = neighbors[due] if len(neighbors) else np.int64(due)
            ring[done % DELAY] = start + pick
            done += ONE
    for place in range(max(done, DELAY) - DELAY, done):
        due = ring[np.uint64(place) % DELAY]
        picked[place] = neighbors[due] if len(neighbors) else np.int64(due)
    return out_indptr, picked
