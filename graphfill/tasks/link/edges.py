"""Which edges are held out, which are a step's targets, and which it may pass messages along."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.sampler.pairs import NONE, are_linked, sample_negatives
from graphfill.sampler.random import Key, choose, draw_each, key
from graphfill.sampler.seeds import Split
from graphfill.sampler.view import View
from graphfill.store.stored import StoredGraph
from graphfill.store.topology import Topology

FOLDS = 12
TRIES = 32


def split_edges(graph: StoredGraph, config: TrainConfig) -> Split:
    """Each part is [edges, 2] stable ids, in a random order that no partitioning changes."""
    edges = graph.topology.edge_list()
    held_out = None if config.split else graph.optional("held_out_edges")
    if held_out is None:
        split = Split.draw(np.arange(len(edges)), _codes(edges), config.shares, config.seed)
        parts = [edges[part] for part in (split.train, split.validation, split.test)]
    else:
        parts = [edges[~np.isin(_codes(edges), _codes(held_out))]]
        parts += [held_out[held_out[:, 2] == stage, :2] for stage in (1, 2)]
        parts = [_shuffled(part, key(config.seed, "split")) for part in parts]
    if not len(parts[0]):
        raise InputError(f"The split leaves none of the {len(edges)} edges for training.")
    return Split(*parts)


@dataclass(frozen=True)
class Fold:
    targets: np.ndarray  # [edges, 2] stable ids
    view: View  # of the other training edges


class Folds:
    """Each epoch cuts the training edges into folds. A step's targets come from one fold, and it
    sees a graph without that whole fold. So no block, walk, degree or count of common neighbours
    can give a target away."""

    def __init__(self, view: View, edges: np.ndarray, config: TrainConfig) -> None:
        assert config.batch_size
        self._view, self._edges, self._seed = view, edges, config.seed
        self._count, self._batch_size = min(FOLDS, len(edges)), config.batch_size
        self._steps_per_fold = math.ceil(len(edges) // self._count / config.batch_size)
        self.steps_per_epoch = self._count * self._steps_per_fold
        self._lock = threading.Lock()  # so that loader threads build each fold once
        self._fold = lru_cache(3)(self._build)
        self._order = lru_cache(2)(lambda epoch: _shuffled(edges, key(self._seed, "folds", epoch)))

    def step(self, number: int) -> Fold:
        fold_number, batch = divmod(number, self._steps_per_fold)
        with self._lock:
            fold = self._fold(fold_number)
        return Fold(fold.targets[batch * self._batch_size :][: self._batch_size], fold.view)

    def _build(self, number: int) -> Fold:
        epoch, place = divmod(number, self._count)
        folds = np.array_split(self._order(epoch), self._count)
        targets = folds.pop(place)
        others = np.concatenate([targets[:0], *folds])
        return Fold(targets, self._view.on(self._view.topology.with_edges(others)))


def oriented(topology: Topology, edges: np.ndarray, stream: Key) -> np.ndarray:
    """[2, edges] nodes, with either end first."""
    flip = (draw_each(stream, _codes(edges)) & np.uint64(1)).astype(bool)
    return topology.by_stable_id[np.where(flip, edges.T[::-1], edges.T)]


def strangers(
    topology: Topology, nodes: np.ndarray, stream: Key, counters: np.ndarray
) -> np.ndarray:
    """For each node, one that it is not linked to, or else `NONE`."""
    return sample_negatives(topology, nodes, topology.by_stable_id, draw_each(stream, counters))


def non_edges(topology: Topology, stream: Key, counters: np.ndarray) -> np.ndarray:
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
    return edges[:, 0].astype(np.int64) << 32 | edges[:, 1]


def _shuffled(edges: np.ndarray, stream: Key) -> np.ndarray:
    return edges[np.argsort(draw_each(stream, _codes(edges)))]
