"""Which edges are held out: by fractions, by time, or by a data set's official split."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.runtime.budget import Budget
from graphfill.runtime.random import Key, draw_each, key
from graphfill.sampler.edges import EdgeOrder, edge_codes, filter_edges
from graphfill.sampler.seeds import split_points
from graphfill.store.relation import Relation
from graphfill.store.stored import StoredGraph
from graphfill.tasks.splits import SCORED


@dataclass(frozen=True)
class EdgeSplit:
    train: Relation
    validation: np.ndarray  # [at most SCORED, 2] stable ids, in a random order
    test: np.ndarray


def split_edges(graph: StoredGraph, topology: Relation, config: TrainConfig) -> EdgeSplit:
    """`topology` has the graph's edges, as this worker reads them."""
    order_key = key(config.seed, "split")
    budget = graph.budget
    held_out = None if config.split else graph.optional("held_out_edges")
    if config.split_time and (times := graph.optional("times")) is not None:
        split = _by_time(topology, times, config.fractions, order_key, budget)
    elif held_out is None:
        order = EdgeOrder(topology, order_key, budget)
        train, *starts = split_points(topology.edges, config.fractions)
        ends = [
            min(stop, start + SCORED) for start, stop in zip(starts, [starts[1], topology.edges])
        ]
        split = EdgeSplit(order.without(train, topology.edges), *map(order.edges, starts, ends))
    else:
        codes = np.sort(edge_codes(held_out))
        stages = (held_out[held_out[:, 2] == stage, :2] for stage in (1, 2))
        shuffled = (
            edges[np.argsort(draw_each(order_key, edge_codes(edges)))[:SCORED]] for edges in stages
        )

        def is_not_held_out(candidates: np.ndarray, _: slice) -> np.ndarray:
            return codes.searchsorted(candidates) == codes.searchsorted(candidates, "right")

        split = EdgeSplit(filter_edges(topology, is_not_held_out, budget), *shuffled)
    if not split.train.edges:
        raise InputError(f"The split leaves none of the {topology.edges} edges for training.")
    return split


def _by_time(
    topology: Relation, times: np.ndarray, fractions: list[float], order_key: Key, budget: Budget
) -> EdgeSplit:
    """Edges of one time stay together, in the later stage."""
    ranked = budget.zeros(len(times) + 1, np.float64)
    ranked[:-1], ranked[-1] = times, np.inf
    # Each edge is stored in both directions.
    positions = [2 * point for point in split_points(topology.edges, fractions)]
    ranked.partition(positions)
    end, validation, test = ranked[positions]

    def between(start: float, stop: float) -> Relation:
        return filter_edges(
            topology, lambda _, arcs: (start <= times[arcs]) & (times[arcs] < stop), budget
        )

    stages = between(validation, test), between(test, np.inf)
    return EdgeSplit(
        between(-np.inf, end),
        *(EdgeOrder(part, order_key, budget).edges(0, min(SCORED, part.edges)) for part in stages),
    )
