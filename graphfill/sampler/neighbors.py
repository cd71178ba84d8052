"""Neighbour sampling: from seeds to one CSR block a layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from graphfill.errors import InputError
from graphfill.sampler.random import Key, below, draw, key
from graphfill.sampler.relabel import relabel
from graphfill.store.jit import kernel
from graphfill.store.topology import MAX_NODES, Topology

Array = TypeVar("Array")  # numpy's as sampled, torch's once on the device
Other = TypeVar("Other")


@dataclass(frozen=True)
class Block(Generic[Array]):
    """One layer's edges. Its destinations are the first of its sources."""

    indptr: Array  # [destinations + 1] int64
    sources: Array  # [edges] int32: places among the sample's nodes

    def map(self, convert: Callable[[Array], Other]) -> Block[Other]:
        return Block(convert(self.indptr), convert(self.sources))


@dataclass(frozen=True)
class Sample(Generic[Array]):
    """The seeds, and the nodes and edges that their outputs depend on."""

    nodes: Array  # [nodes] int32, the seeds first
    blocks: list[Block[Array]]  # in the order of the layers: the outermost first


def sample_neighbors(
    topology: Topology, seeds: np.ndarray, fanouts: Sequence[int], stream: Key
) -> Sample[np.ndarray]:
    """For each layer, up to its fan-out of each destination's neighbours, without repeats.

    Every destination is sampled anew at every layer, so a seed's tree does not depend on which
    other seeds share its batch. A fan-out of -1 takes all neighbours.
    """
    if len(seeds) and not 0 <= seeds.min() <= seeds.max() < topology.nodes:
        raise InputError(f"Seeds must be nodes from 0 to {topology.nodes - 1}.")
    nodes, blocks = seeds.astype(np.int32), []
    for hop, fanout in enumerate(fanouts):
        indptr, picked = _sample_hop(
            topology.indptr,
            topology.neighbors,
            topology.stable_ids,
            nodes,
            MAX_NODES if fanout < 0 else fanout,
            key(stream, hop),
        )
        nodes, sources = relabel(nodes, picked, topology.nodes)
        blocks.append(Block(indptr, sources))
    return Sample(nodes, blocks[::-1])


@kernel
def _sample_hop(
    indptr: np.ndarray,
    neighbors: np.ndarray,
    stable_ids: np.ndarray,
    nodes: np.ndarray,
    fanout: int,
    stream: Key,
) -> tuple[np.ndarray, np.ndarray]:
    """Each pass is a tight loop of independent loads, so that their cache misses overlap."""
    starts, degrees = np.empty(len(nodes), np.uint64), np.empty(len(nodes), np.int64)
    ids = np.empty(len(nodes), np.int32)
    out_indptr = np.zeros(len(nodes) + 1, np.int64)
    edges = widest = 0
    for i in range(len(nodes)):
        node = np.uint64(nodes[i])
        degree = indptr[node + np.uint64(1)] - indptr[node]
        starts[i], degrees[i], ids[i] = indptr[node], degree, stable_ids[node]
        widest = max(widest, degree)
        edges += min(degree, fanout)
        out_indptr[i + 1] = edges

    positions = np.empty(edges, np.uint64)
    taken_by = np.zeros(widest, np.int32)
    for i in range(len(nodes)):
        out, start, degree = np.uint64(out_indptr[i]), starts[i], degrees[i]
        if degree <= fanout:
            for k in range(np.uint64(degree)):
                positions[out + k] = start + k
            continue
        own = draw(stream, ids[i])
        for k in range(np.uint64(fanout)):  # Floyd's method: every subset is equally likely
            last = np.uint64(degree - fanout) + k
            pick = below(draw(own, k), last + np.uint64(1))
            pick = last if taken_by[pick] == i + 1 else pick
            taken_by[pick] = i + 1
            positions[out + k] = start + pick

    picked = np.empty(edges, np.int32)
    for edge in range(edges):
        picked[edge] = neighbors[positions[edge]]
    return out_indptr, picked
