"""Which edges are held out, which are a step's targets, and which it may pass messages along.

An edge's *code* is its two stable ids in one number, the lower first. A stream puts the edges in
a random order, by the hash of their codes. So a run of that order is a range of hashes, and is
found, or left out, in one pass over the lists, without a list of all the edges.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.view import View
from graphfill.runtime.budget import Budget, Spill
from graphfill.runtime.random import Key, choose, draw_each, key
from graphfill.runtime.sparse import offsets, pair_codes, spans
from graphfill.sampler.pairs import NONE, are_linked, sample_negatives
from graphfill.sampler.seeds import split_points
from graphfill.store.relation import Relation
from graphfill.store.stored import StoredGraph
from graphfill.tasks.splits import SCORED

FOLDS = 12
TRIES = 32
WINDOW = 1 << 20  # targets that are found at once
BIN_BITS = 12


@dataclass(frozen=True)
class EdgeSplit:
    train: Relation
    validation: np.ndarray  # [at most SCORED, 2] stable ids, in a random order
    test: np.ndarray


def split_edges(graph: StoredGraph, config: TrainConfig) -> EdgeSplit:
    topology = graph.topology
    stream = key(config.seed, "split")
    budget = graph.budget
    held_out = None if config.split else graph.optional("held_out_edges")
    if config.split_time and (times := graph.optional("times")) is not None:
        split = _by_time(topology, times, config.shares, stream, budget)
    elif held_out is None:
        order = Order(topology, stream, budget)
        train, *starts = split_points(topology.edges, config.shares)
        ends = [
            min(stop, start + SCORED) for start, stop in zip(starts, [starts[1], topology.edges])
        ]
        split = EdgeSplit(order.without(train, topology.edges), *map(order.edges, starts, ends))
    else:
        codes = np.sort(_codes(held_out))
        stages = (held_out[held_out[:, 2] == stage, :2] for stage in (1, 2))
        shuffled = (
            edges[np.argsort(draw_each(stream, _codes(edges)))[:SCORED]] for edges in stages
        )

        def is_not_held_out(own: np.ndarray, _: slice) -> np.ndarray:
            return codes.searchsorted(own) == codes.searchsorted(own, "right")

        split = EdgeSplit(_filtered(topology, is_not_held_out, budget), *shuffled)
    if not split.train.edges:
        raise InputError(f"The split leaves none of the {topology.edges} edges for training.")
    return split


def _by_time(
    topology: Relation, times: np.ndarray, shares: list[float], stream: Key, budget: Budget
) -> EdgeSplit:
    """Edges of one time stay together, in the later stage."""
    ranked = budget.zeros(len(times) + 1, np.float64)
    ranked[:-1], ranked[-1] = times, np.inf
    places = [2 * point for point in split_points(topology.edges, shares)]  # each edge is two arcs
    ranked.partition(places)
    end, validation, test = ranked[places]

    def between(start: float, stop: float) -> Relation:
        return _filtered(
            topology, lambda _, arcs: (start <= times[arcs]) & (times[arcs] < stop), budget
        )

    stages = between(validation, test), between(test, np.inf)
    return EdgeSplit(
        between(-np.inf, end),
        *(Order(own, stream, budget).edges(0, min(SCORED, own.edges)) for own in stages),
    )


class Order:
    """A topology's edges in a random order that no partitioning changes."""

    def __init__(self, topology: Relation, stream: Key, budget: Budget) -> None:
        self._topology, self._stream, self._budget = topology, stream, budget
        counts = (np.bincount(bins, minlength=1 << BIN_BITS) for _, bins in self._binned())
        self._bin_starts = offsets(np.sum(list(counts), axis=0))

    def edges(self, start: int, stop: int) -> np.ndarray:
        """[edges, 2] stable ids: those at these places in the order."""
        low, high = self._bin_starts.searchsorted([start, stop - 1], "right") - 1
        codes = np.concatenate(
            [codes[(low <= bins) & (bins <= high)] for codes, bins in self._binned()]
        )
        order, first = np.argsort(draw_each(self._stream, codes)), self._bin_starts[low]
        codes = codes[order[start - first : stop - first]]
        return np.stack([codes >> 32, codes & 0xFFFFFFFF], 1, dtype=np.int32)

    def without(self, start: int, stop: int) -> Relation:
        """The same nodes, without the edges at these places in the order."""
        if start == stop:
            return Relation(
                self._topology.indptr, self._topology.neighbors, self._topology.stable_ids
            )
        ends = np.concatenate([self.edges(place, place + 1) for place in (start, stop - 1)])
        low, high = draw_each(self._stream, _codes(ends))
        return _filtered(
            self._topology,
            lambda codes, _: draw_each(self._stream, codes) - low > high - low,
            self._budget,
        )

    def _binned(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each edge's code once, with the leading bits of its hash."""
        for _, _, sources, targets in _arcs(self._topology, self._budget):
            codes = pair_codes(sources, targets)[sources < targets]
            yield codes, (draw_each(self._stream, codes) >> np.uint64(64 - BIN_BITS)).view(np.int64)


def _arcs(topology: Relation, budget: Budget) -> Iterator[tuple[np.ndarray, ...]]:
    """For each run of nodes: its CSR pointers from 0, its lists, and their ends' stable ids."""
    for start, stop in spans(topology.indptr, min(budget.chunk // 8, 1 << 16)):
        indptr = topology.indptr[start : stop + 1]
        lists = topology.neighbors[indptr[0] : indptr[-1]]
        sources = topology.stable_ids[start:stop].repeat(np.diff(indptr))
        yield indptr - indptr[0], lists, sources, topology.stable_ids.take(lists)


def _filtered(
    topology: Relation, keep: Callable[[np.ndarray, slice], np.ndarray], budget: Budget
) -> Relation:
    """`keep` takes some arcs' codes, and their place among all arcs."""
    degrees, spill, arcs = [], Spill(budget), slice(0, 0)
    for indptr, lists, *ends in _arcs(topology, budget):
        arcs = slice(arcs.stop, arcs.stop + len(lists))
        kept = keep(pair_codes(np.minimum(*ends), np.maximum(*ends)), arcs)
        degrees.append(np.diff(offsets(kept)[indptr]))
        spill.append(lists[kept])
    return Relation(offsets(np.concatenate(degrees)), spill.array(np.int32), topology.stable_ids)


@dataclass(frozen=True)
class Fold:
    targets: np.ndarray  # [edges, 2] stable ids
    view: View  # of the other training edges


class Folds:
    """Each epoch cuts the training edges into folds. A step's targets come from one fold, and it
    sees a graph without that whole fold. So no block, walk, degree or count of common neighbours
    can give a target away."""

    def __init__(self, view: View, config: TrainConfig) -> None:
        """The view has the training edges."""
        assert config.batch_size
        self._view, self._batch_size, edges = view, config.batch_size, view.topology.edges
        count = min(FOLDS, edges)
        self._bounds = offsets(edges // count + (np.arange(count) < edges % count)).tolist()
        self._steps_per_fold = math.ceil(edges // count / config.batch_size)
        self.steps_per_epoch = count * self._steps_per_fold
        self._lock = threading.Lock()  # so that loader threads build each fold once
        self._order = lru_cache(2)(
            lambda epoch: Order(view.topology, key(config.seed, "folds", epoch), view.graph.budget)
        )
        self._others = lru_cache(3)(lambda order, *span: view.on(order.without(*span)))
        self._window = lru_cache(3)(Order.edges)

    def step(self, number: int) -> Fold:
        epoch, step = divmod(number, self.steps_per_epoch)
        fold, batch = divmod(step, self._steps_per_fold)
        start, stop = self._bounds[fold : fold + 2]
        size = max(1, WINDOW // self._batch_size) * self._batch_size
        window, place = divmod(batch * self._batch_size, size)
        with self._lock:
            order, first = self._order(epoch), start + window * size
            targets = self._window(order, first, min(first + size, stop))
            return Fold(targets[place : place + self._batch_size], self._others(order, start, stop))


def oriented(topology: Relation, edges: np.ndarray, stream: Key) -> np.ndarray:
    """[2, edges] nodes, with either end first."""
    flip = (draw_each(stream, _codes(edges)) & np.uint64(1)).astype(bool)
    return topology.by_stable_id[np.where(flip, edges.T[::-1], edges.T)]


def sample_negative_nodes(
    topology: Relation, nodes: np.ndarray, stream: Key, counters: np.ndarray
) -> np.ndarray:
    """For each node, one that it is not linked to, or else `NONE`."""
    return sample_negatives(topology, nodes, topology.by_stable_id, draw_each(stream, counters))


def non_edges(topology: Relation, stream: Key, counters: np.ndarray) -> np.ndarray:
    """[2, at most counters] pairs drawn evenly from all that are not edges."""
    pairs = np.full((2, len(counters)), NONE, np.int32)
    for attempt in range(TRIES):
        todo = np.flatnonzero(pairs[0] == NONE)
        first, second = (
            choose(topology.by_stable_id, key(stream, attempt, end), counters[todo])
            for end in (0, 1)
        )
        good = (first != second) & ~are_linked(topology, first, second)
        pairs[:, todo[good]] = first[good], second[good]
    return pairs[:, pairs[0] != NONE]


def _codes(edges: np.ndarray) -> np.ndarray:
    return pair_codes(edges[:, 0], edges[:, 1])
