"""Seeded graphs with heavy-tailed degrees, communities, and attributes that follow them.

Edges and attributes are drawn in chunks of a fixed size, each from a generator of its own. So the
graph is the same for any budget and any number of workers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from graphfill.errors import InputError
from graphfill.runtime.budget import Spill
from graphfill.runtime.pool import Pool
from graphfill.runtime.progress import begin_stage, tracked
from graphfill.runtime.sparse import Sparse, offsets, sorted_pairs
from graphfill.schema import Column
from graphfill.store.columns import Attribute, Cells
from graphfill.store.contents import GraphData
from graphfill.store.csr import EdgeChunk, build_csr
from graphfill.store.disk_space import EDGE_BYTES, NODE_BYTES, check_disk
from graphfill.store.quantize import quantize_rows
from graphfill.store.relation import MAX_NODES, Relation

CLASSES = 16
INSIDE = 0.8  # the fraction of edges drawn within a community
TAIL = 1.8  # the Pareto index of the expected degrees
DRAWS = 16  # values drawn for each set
CHUNK_EDGES = 1 << 19
CHUNK_VALUES = 1 << 20
DENSE = 0.25  # past this fraction of all pairs, a chunk of nodes could run out of pairs
MAX_ATTRIBUTES = 1 << 24
LABEL_BYTES = 18  # for each node: a category, and whether it and the attributes are known


@dataclass(frozen=True)
class _Population:
    """Nodes in the order of their communities."""

    community: np.ndarray  # [nodes] int32
    stubs: np.ndarray  # half-edges: each node, repeated in proportion to its expected degree
    stub_bounds: np.ndarray  # [communities + 1]
    shuffled: np.ndarray  # each node's stable id, which says nothing about its community


def generate(
    nodes: int,
    edges: int,
    attributes: int,
    *,
    sparse: bool,
    missing: float,
    seed: int,
    dtype: str,
    pool: Pool,
) -> GraphData:
    if not 2 <= nodes <= MAX_NODES:
        raise InputError(f"--nodes must be from 2 to {MAX_NODES}, not {nodes}.")
    if not 1 <= edges <= (most := nodes * (nodes - 1) // 2):
        raise InputError(f"--edges must be from 1 to {most} for {nodes} nodes, not {edges}.")
    if not 0 <= attributes <= MAX_ATTRIBUTES:
        raise InputError(f"--attributes must be from 0 to {MAX_ATTRIBUTES}, not {attributes}.")
    if seed < 0:
        raise InputError("--seed cannot be negative.")
    if not 0 <= missing <= 1:
        raise InputError(f"--missing is a share from 0 to 1, not {missing}.")

    row_bytes = 8 * _set_size(attributes) if sparse else attributes * np.dtype(dtype).itemsize
    size = EDGE_BYTES * edges + nodes * (NODE_BYTES + LABEL_BYTES + row_bytes)
    check_disk(pool.budget, edges, size, nodes * row_bytes)

    rng = np.random.default_rng(seed)
    topology, community = _draw_topology(rng, nodes, edges, pool)
    known = np.ones(nodes, bool)
    known[rng.choice(nodes, round(missing * nodes), replace=False)] = False
    make = _sets if sparse else partial(_vectors, dtype=dtype)
    classes = [str(name) for name in range(min(CLASSES, int(community.max()) + 1))]
    return GraphData(
        topology,
        [make(rng, community, known, attributes, pool)] if attributes else [],
        label=Attribute.from_codes("label", community % CLASSES, classes),
    )


def _draw_topology(
    rng: np.random.Generator, nodes: int, edges: int, pool: Pool
) -> tuple[Relation, np.ndarray]:
    """The edges, and each node's community."""
    begin_stage("drawing communities")
    population = _populate(rng, nodes, communities=max(2, round(nodes**0.5 / 3)))
    is_sparse = edges < DENSE * (nodes * (nodes - 1) // 2)
    chunks = max(1, min(-(-edges // CHUNK_EDGES), nodes // 8)) if is_sparse else 1
    shared = pool.put(population)
    calls = (
        (rng.spawn(1)[0], shared, start, stop, edges * stop // nodes - edges * start // nodes)
        for start, stop in pairwise(nodes * i // chunks for i in range(chunks + 1))
    )
    csr = build_csr(map(EdgeChunk, pool.map(_draw_edges, calls)), nodes, pool, total=edges)
    community = np.empty(nodes, np.int32)
    community[population.shuffled] = population.community
    return csr.topology, community


def _populate(rng: np.random.Generator, nodes: int, communities: int) -> _Population:
    community = (np.arange(nodes) * communities // nodes).astype(np.int32)
    bounds = offsets(np.bincount(community))
    stub_counts = np.rint(2 * np.minimum(1 + rng.pareto(TAIL, nodes), nodes**0.5)).astype(np.int32)
    in_order = np.arange(nodes, dtype=np.int32)
    return _Population(
        community,
        in_order.repeat(stub_counts),
        offsets(stub_counts)[bounds],
        rng.permutation(in_order),
    )


def _draw_edges(
    rng: np.random.Generator, population: _Population, start: int, stop: int, edges: int
) -> np.ndarray:
    """[2, edges] stable ids: distinct pairs from a run of nodes, which no other run draws."""
    stubs, bounds = population.stubs, population.stub_bounds
    in_range = stubs.searchsorted(np.array([start, stop], np.int32))
    # Each pair that leaves the run belongs to one of its ends, so half of such draws are lost.
    leaving = 1 - (stop - start) / len(population.community)
    inside_fraction = INSIDE / (INSIDE + (1 - INSIDE) / (1 - leaving / 2))
    low = high = np.empty(0, np.int32)
    new_fraction = 0.9 * inside_fraction / INSIDE
    while (had := len(low)) < edges:
        count = int(1.05 * (edges - had) / new_fraction) + 16
        sources = stubs[np.sort(rng.integers(in_range[0], in_range[1], size=count))]
        source_community = population.community[sources]
        inside = rng.random(count, np.float32) < inside_fraction
        first = np.where(inside, bounds[source_community], 0)
        choices = np.where(inside, bounds[source_community + 1], len(stubs)) - first
        targets = stubs[first + (rng.random(count) * choices).astype(np.int64)]
        belongs_here = ((sources < targets) == (sources ^ targets) & 1) | (start <= targets) & (
            targets < stop
        )
        sources, targets = (end[belongs_here & (sources != targets)] for end in (sources, targets))
        low, high = sorted_pairs(
            np.concatenate([low, np.minimum(sources, targets)]),
            np.concatenate([high, np.maximum(sources, targets)]),
        )
        new_fraction = max((len(low) - had) / count, (edges - len(low)) / edges, 1e-3)
    spare = rng.choice(len(low), len(low) - edges, replace=False)
    return population.shuffled[np.stack([np.delete(low, spare), np.delete(high, spare)])]


def _chunks(rng: np.random.Generator, width: int, *arrays: np.ndarray) -> Iterator[list]:
    """A generator and a run of each array, for each chunk of nodes."""
    step = max(1, CHUNK_VALUES // width)
    for start in range(0, len(arrays[0]), step):
        yield [*rng.spawn(1), *(array[start : start + step] for array in arrays)]


def _vectors(
    rng: np.random.Generator,
    community: np.ndarray,
    known: np.ndarray,
    width: int,
    pool: Pool,
    dtype: str,
) -> Attribute:
    """Noise around a centre for each community. Centres of one class lie near each other."""
    centres = rng.standard_normal((community.max() + 1, width), np.float32)
    centres += rng.standard_normal((CLASSES, width), np.float32)[np.arange(len(centres)) % CLASSES]
    shared = pool.put(centres / 2)
    calls = ([*chunk, shared, dtype] for chunk in _chunks(rng, width, community, known))
    drawn = tracked("drawing attributes", pool.map(_draw_vectors, calls), len(known), len)
    matrix = pool.budget.join(drawn, dtype).reshape(len(known), -1)
    return Attribute(Column("attributes", "vector", width, sparse=False), Cells(known, matrix))


def _draw_vectors(
    rng: np.random.Generator,
    community: np.ndarray,
    known: np.ndarray,
    centres: np.ndarray,
    dtype: str,
) -> np.ndarray:
    matrix = rng.standard_normal((len(community), centres.shape[1]), np.float32)
    matrix += centres[community]
    matrix[~known] = 0
    return quantize_rows(matrix, dtype, "attributes")


def _sets(
    rng: np.random.Generator, community: np.ndarray, known: np.ndarray, width: int, pool: Pool
) -> Attribute:
    """Zipf's law over the values, ranked by the node's community, by its class or by all."""
    favourites = rng.integers(width, size=community.max() + 1 + CLASSES)
    calls = ([*chunk, favourites, width] for chunk in _chunks(rng, DRAWS, community, known))
    sizes, indices, values = [], Spill(pool.budget), Spill(pool.budget)
    for rows in tracked("drawing attributes", pool.map(_draw_sets, calls), len(known), len):
        sizes.append(rows.sizes)
        indices.append(rows.indices)
        values.append(rows.values)
    matrix = Sparse(
        offsets(np.concatenate(sizes)), indices.array(np.int32), values.array(np.float32)
    )
    return Attribute.of("attributes", "set", Cells(known, matrix), [str(v) for v in range(width)])


def _set_size(width: int) -> int:
    return min(DRAWS, max(1, width // 8))


def _draw_sets(
    rng: np.random.Generator,
    community: np.ndarray,
    known: np.ndarray,
    favourites: np.ndarray,
    width: int,
) -> Sparse:
    rows = np.repeat(np.flatnonzero(known), _set_size(width))
    ranks = ((width + 1) ** rng.random(len(rows))).astype(np.int64) - 1
    of_community = favourites[CLASSES + community[rows]]
    of_class = favourites[community[rows] % CLASSES]
    first = np.choose(rng.choice(3, len(rows), p=[0.5, 0.25, 0.25]), [of_community, of_class, 0])
    return Sparse.from_entries(rows, (first + ranks) % width, len(known))
