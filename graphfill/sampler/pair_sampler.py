"""The structure around pairs of nodes, for link prediction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from graphfill.features.view import View
from graphfill.ops.padding import pad
from graphfill.ops.relabel import relabel
from graphfill.runtime.random import key
from graphfill.sampler.loader import KEPT_VIEWS
from graphfill.sampler.overlap import overlaps, weighted_contexts
from graphfill.sampler.walks import Walker

WALKS, CONTEXT = 128, 48


@dataclass(frozen=True)
class PairContexts:
    """The walk contexts of some pairs' endpoints, and how much each pair's two overlap."""

    nodes: Tensor  # [nodes] int32: those of all the contexts
    overlaps: Tensor  # [pairs, OVERLAPS]
    ends: Tensor  # [2, pairs]: indices among the distinct endpoints
    index: Tensor  # [endpoints, K]: into `nodes`. Each endpoint is first in its own context.
    weights: Tensor  # [endpoints, K]
    prefixes: Sequence[int] = ()
    edges: int = 0

    def padded(self) -> PairContexts:
        return replace(
            self, nodes=pad(self.nodes), index=pad(self.index), weights=pad(self.weights)
        )


class PairSampler:
    def __init__(self, random_seed: int) -> None:
        self._key = key(random_seed, "reach")
        self._walker = lru_cache(KEPT_VIEWS)(self._new_walker)

    def sample(self, view: View, pairs: np.ndarray) -> PairContexts:
        """`pairs` is [2, pairs] nodes."""
        topology, nothing = view.topology, np.empty(0, np.int32)
        endpoints, ends = relabel(nothing, pairs.astype(np.int32).ravel(), topology.nodes)
        ends = ends.reshape(pairs.shape)
        contexts = self._walker(view).contexts(endpoints)
        entries, weights = weighted_contexts(topology, endpoints, *contexts, WALKS)
        counts = overlaps(topology, entries, weights, ends)
        nodes, index = relabel(nothing, entries.ravel(), topology.nodes)
        return PairContexts(
            nodes=torch.from_numpy(nodes),
            overlaps=torch.from_numpy(counts),
            ends=torch.from_numpy(ends),
            index=torch.from_numpy(index.reshape(weights.shape)),
            weights=torch.from_numpy(weights),
        )

    def _new_walker(self, view: View) -> Walker:
        everyone = np.ones(view.topology.nodes, bool)
        return Walker(view.topology, everyone, WALKS, CONTEXT, self._key, view.graph.budget)
