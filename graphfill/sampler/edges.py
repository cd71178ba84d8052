"""Seeds for link prediction: which edges supervise a step, and which carry its messages.

An edge's *code* is its two stable ids in one number, the lower first. Hashing the codes with a
random key puts the edges in a random order. A slice of that order is then a range of hashes, which
one pass over the neighbour lists finds or leaves out, without a list of all the edges in memory.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from graphfill.features.view import View
from graphfill.runtime.budget import Budget, Spill
from graphfill.runtime.planned.task import unplanned
from graphfill.runtime.random import Key, choose, draw_each, key
from graphfill.runtime.sparse import offsets, pair_codes, spans
from graphfill.sampler.filtered_lists import FilteredLists
from graphfill.sampler.pairs import NONE, are_linked, sample_negatives
from graphfill.store.relation import Relation

FOLDS = 12
TRIES = 32  # at drawing a pair that is not an edge
WINDOW = 1 << 20  # how many target edges one pass over the graph finds
HASHED_ENTRIES = 1 << 16  # at a time, so that they stay in the processor's cache
FETCHED_ENTRIES = 1 << 22  # at a time, of lists that are not in memory
COPIES = 4  # of the lists, that a run holds at a time: the training edges, and three folds'
BIN_BITS = 12  # edges are counted by so many leading bits of their hashes


class EdgeOrder:
    """A topology's edges in a random order that no partitioning changes."""

    def __init__(self, topology: Relation, order_key: Key, budget: Budget) -> None:
        self._topology, self._key, self._budget = topology, order_key, budget
        counts = (np.bincount(bins, minlength=1 << BIN_BITS) for _, bins in self._binned())
        self._bin_starts = offsets(np.sum(list(counts), axis=0))

    def edges(self, start: int, stop: int) -> np.ndarray:
        """[edges, 2] stable ids: those at these positions in the order."""
        low, high = self._bin_starts.searchsorted([start, stop - 1], "right") - 1
        codes = np.concatenate(
            [codes[(low <= bins) & (bins <= high)] for codes, bins in self._binned()]
        )
        order, first = np.argsort(draw_each(self._key, codes)), self._bin_starts[low]
        codes = codes[order[start - first : stop - first]]
        return np.stack([codes >> 32, codes & 0xFFFFFFFF], 1, dtype=np.int32)

    def without(self, start: int, stop: int) -> Relation:
        """The same nodes, without the edges at these positions in the order."""
        if start == stop:
            return self._topology
        ends = np.concatenate(
            [self.edges(position, position + 1) for position in (start, stop - 1)]
        )
        low, high = draw_each(self._key, edge_codes(ends))
        return filter_edges(
            self._topology,
            # Unsigned subtraction wraps around, so this is true outside [low, high].
            lambda codes, _: draw_each(self._key, codes) - low > high - low,
            self._budget,
        )

    def _binned(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each edge's code once, with the leading bits of its hash."""
        for _, _, sources, targets in _arcs(self._topology, self._budget):
            codes = pair_codes(sources, targets)[sources < targets]
            yield codes, (draw_each(self._key, codes) >> np.uint64(64 - BIN_BITS)).view(np.int64)


def _arcs(topology: Relation, budget: Budget) -> Iterator[tuple[np.ndarray, ...]]:
    """For each range of nodes: its indptr from 0, its neighbours, and both ends' stable ids."""
    for first, last in spans(topology.indptr, FETCHED_ENTRIES):
        fetched, base = topology.consecutive_lists(first, last), topology.indptr[first]
        bounds = topology.indptr[first : last + 1] - base
        for start, stop in spans(bounds, min(budget.chunk // 8, HASHED_ENTRIES)):
            indptr, lists = bounds[start : stop + 1], fetched[bounds[start] : bounds[stop]]
            sources = topology.stable_ids[first + start : first + stop].repeat(np.diff(indptr))
            yield indptr - indptr[0], lists, sources, topology.stable_ids.take(lists)


def filter_edges(
    topology: Relation, keep: Callable[[np.ndarray, slice], np.ndarray], budget: Budget
) -> Relation:
    """`keep` takes the codes of some CSR entries, and their slice of all the entries.

    Lists that are in memory, with room to spare, are copied, since a copy is quicker to sample.
    """
    lists = topology.local_lists
    room = min(budget.memory, budget.free // (2 * budget.local_workers))
    copies = lists is not None and COPIES * lists.nbytes <= room
    degrees, arcs = [], slice(0, 0)
    copy, filtered = Spill(budget), FilteredLists(topology.lists, budget)
    for indptr, lists, *ends in _arcs(topology, budget):
        arcs = slice(arcs.stop, arcs.stop + len(lists))
        kept = keep(pair_codes(np.minimum(*ends), np.maximum(*ends)), arcs)
        degrees.append(np.diff(offsets(kept)[indptr]))
        if copies:
            copy.append(lists[kept])
        else:
            filtered.append(kept)
    result = copy.array(np.int32) if copies else filtered.finish()
    return Relation(offsets(np.concatenate(degrees)), result, topology.stable_ids)


@dataclass(frozen=True)
class Fold:
    targets: np.ndarray  # [edges, 2] stable ids: the supervision edges
    view: View  # of the other folds' edges, which carry the messages


class Folds:
    """Each epoch cuts the training edges into folds. A step's targets come from one fold, and it
    sees a graph without that whole fold. So no block, walk, degree or count of common neighbours
    can give a target away."""

    def __init__(self, view: View, batch_size: int, random_seed: int) -> None:
        """The view has the training edges."""
        self._view, self._batch_size, edges = view, batch_size, view.topology.edges
        count = min(FOLDS, edges)
        self._bounds = offsets(edges // count + (np.arange(count) < edges % count)).tolist()
        self._steps_per_fold = math.ceil(edges // count / batch_size)
        self.steps_per_epoch = count * self._steps_per_fold
        self._lock = threading.Lock()  # so that loader threads build each fold once
        self._order = lru_cache(2)(
            lambda epoch: EdgeOrder(
                view.topology, key(random_seed, "folds", epoch), view.graph.budget
            )
        )
        self._others = lru_cache(3)(lambda order, *span: view.on(order.without(*span)))
        self._window = lru_cache(3)(EdgeOrder.edges)

    def step(self, number: int) -> Fold:
        epoch, step = divmod(number, self.steps_per_epoch)
        fold, batch = divmod(step, self._steps_per_fold)
        start, stop = self._bounds[fold : fold + 2]
        size = max(1, WINDOW // self._batch_size) * self._batch_size
        window, position = divmod(batch * self._batch_size, size)
        with self._lock, unplanned():
            order, first = self._order(epoch), start + window * size
            targets = self._window(order, first, min(first + size, stop))
            return Fold(
                targets[position : position + self._batch_size], self._others(order, start, stop)
            )


def oriented(topology: Relation, edges: np.ndarray, draw_key: Key) -> np.ndarray:
    """[2, edges] nodes, with either end first."""
    flip = (draw_each(draw_key, edge_codes(edges)) & np.uint64(1)).astype(bool)
    return topology.by_stable_id[np.where(flip, edges.T[::-1], edges.T)]


def sample_negative_nodes(
    topology: Relation, nodes: np.ndarray, draw_key: Key, counters: np.ndarray
) -> np.ndarray:
    """For each node, one that it is not linked to, or else `NONE`."""
    return sample_negatives(topology, nodes, topology.by_stable_id, draw_each(draw_key, counters))


def non_edges(topology: Relation, draw_key: Key, counters: np.ndarray) -> np.ndarray:
    """[2, at most counters] pairs drawn evenly from all that are not edges."""
    pairs = np.full((2, len(counters)), NONE, np.int32)
    for attempt in range(TRIES):
        todo = np.flatnonzero(pairs[0] == NONE)
        first, second = (
            choose(topology.by_stable_id, key(draw_key, attempt, end), counters[todo])
            for end in (0, 1)
        )
        good = (first != second) & ~are_linked(topology, first, second)
        pairs[:, todo[good]] = first[good], second[good]
    return pairs[:, pairs[0] != NONE]


def edge_codes(edges: np.ndarray) -> np.ndarray:
    return pair_codes(edges[:, 0], edges[:, 1])
