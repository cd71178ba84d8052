"""Seeded graphs with heavy-tailed degrees, communities, and attributes that follow them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfill.errors import InputError
from graphfill.store.columns import Attribute, Cells, Column
from graphfill.store.contents import Contents
from graphfill.store.sparse import Sparse, offsets, sorted_pairs
from graphfill.store.topology import MAX_NODES, Topology

CLASSES = 16
INSIDE = 0.8  # the share of edges drawn within a community
TAIL = 1.8  # the Pareto index of the expected degrees
DRAWS = 16  # values drawn for each set
CHUNK = 1 << 16


@dataclass(frozen=True)
class _Population:
    """Nodes in the order of their communities."""

    community: np.ndarray  # [nodes]
    tickets: np.ndarray  # each node, repeated in proportion to its expected degree
    ticket_bounds: np.ndarray  # [communities + 1]


def generate(
    nodes: int, edges: int, attributes: int, *, sparse: bool, missing: float, seed: int
) -> Contents:
    if not 2 <= nodes <= MAX_NODES:
        raise InputError(f"--nodes must be from 2 to {MAX_NODES}, not {nodes}.")
    if not 1 <= edges <= (most := nodes * (nodes - 1) // 2):
        raise InputError(f"--edges must be from 1 to {most} for {nodes} nodes, not {edges}.")
    if attributes < 0 or seed < 0:
        raise InputError("--attributes and --seed cannot be negative.")
    if not 0 <= missing <= 1:
        raise InputError(f"--missing is a share from 0 to 1, not {missing}.")

    rng = np.random.default_rng(seed)
    population = _populate(rng, nodes, communities=max(2, round(nodes**0.5 / 3)))
    low, high = _draw_edges(rng, population, edges)
    # Shuffled, so that a node's number says nothing about its community.
    shuffled = rng.permutation(nodes).astype(np.int32)
    community = np.empty(nodes, np.int64)
    community[shuffled] = population.community
    topology = Topology.from_edges(shuffled[low], shuffled[high], nodes)

    known = rng.permutation(nodes) >= round(missing * nodes)
    draw = _draw_sets if sparse else _draw_vectors
    classes = [str(name) for name in range(min(CLASSES, community.max() + 1))]
    return Contents(
        topology,
        [draw(rng, community, known, attributes)] if attributes else [],
        label=Attribute.from_codes("label", community % CLASSES, classes),
    )


def _populate(rng: np.random.Generator, nodes: int, communities: int) -> _Population:
    community = np.arange(nodes) * communities // nodes
    bounds = offsets(np.bincount(community))
    shares = np.rint(2 * np.minimum(1 + rng.pareto(TAIL, nodes), nodes**0.5)).astype(np.int64)
    tickets = np.repeat(np.arange(nodes, dtype=np.int32), shares)
    return _Population(community, tickets, offsets(shares)[bounds])


def _draw_edges(
    rng: np.random.Generator, population: _Population, edges: int
) -> tuple[np.ndarray, np.ndarray]:
    """Exactly `edges` distinct pairs."""
    tickets, bounds = population.tickets, population.ticket_bounds
    low = high = np.empty(0, np.int32)
    fresh_share = 1.0
    while (had := len(low)) < edges:
        count = int(1.05 * (edges - had) / fresh_share) + 16
        sources = tickets[np.sort(rng.integers(len(tickets), size=count))]
        home, inside = population.community[sources], rng.random(count) < INSIDE
        first = np.where(inside, bounds[home], 0)
        targets = tickets[rng.integers(first, np.where(inside, bounds[home + 1], len(tickets)))]
        sources, targets = sources[sources != targets], targets[sources != targets]
        low, high = sorted_pairs(
            np.concatenate([low, np.minimum(sources, targets)]),
            np.concatenate([high, np.maximum(sources, targets)]),
        )
        fresh_share = max((len(low) - had) / count, (edges - len(low)) / edges, 1e-4)
    spare = rng.choice(len(low), len(low) - edges, replace=False)
    return np.delete(low, spare), np.delete(high, spare)


def _draw_vectors(
    rng: np.random.Generator, community: np.ndarray, known: np.ndarray, width: int
) -> Attribute:
    """Noise around a centre for each community. Centres of one class lie near each other."""
    centres = rng.standard_normal((community.max() + 1, width), np.float32)
    centres += rng.standard_normal((CLASSES, width), np.float32)[np.arange(len(centres)) % CLASSES]
    matrix = rng.standard_normal((len(community), width), np.float32)
    for start in range(0, len(matrix), CHUNK):
        matrix[start : start + CHUNK] += 0.5 * centres[community[start : start + CHUNK]]
    matrix[~known] = 0
    return Attribute(Column("attributes", "vector", width, sparse=False), Cells(known, matrix))


def _draw_sets(
    rng: np.random.Generator, community: np.ndarray, known: np.ndarray, width: int
) -> Attribute:
    """Zipf's law over the values, ranked by the node's community, by its class or by all."""
    rows = np.repeat(np.flatnonzero(known), min(DRAWS, max(1, width // 8)))
    ranks = ((width + 1) ** rng.random(len(rows))).astype(np.int64) - 1
    favourites = rng.integers(width, size=community.max() + 1 + CLASSES)
    own, kin = favourites[CLASSES + community[rows]], favourites[community[rows] % CLASSES]
    first = np.choose(rng.choice(3, len(rows), p=[0.5, 0.25, 0.25]), [own, kin, 0])
    matrix = Sparse.from_entries(rows, (first + ranks) % width, len(known))
    return Attribute.of("attributes", "set", Cells(known, matrix), [str(v) for v in range(width)])
