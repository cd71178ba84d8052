"""Scoring pairs of nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.features.tensors import to_matrix
from graphfill.features.view import View
from graphfill.models.link_heads import ConcatHead, DotHead, OverlapHead, PairFeatures
from graphfill.ops.relabel import relabel
from graphfill.runtime.random import key
from graphfill.sampler.overlap import overlaps, reach_of
from graphfill.sampler.walks import Walker
from graphfill.tasks.embedding import Embedder
from graphfill.tasks.requests import chunks
from graphfill.tasks.supervised import Network

WALKS, CONTEXT = 128, 48
# A step's nodes are [sources, targets, the sources' strangers, the targets' strangers].
# The first pair is the edge, and the others are not.
FIRST, SECOND = [0, 0, 1, 2], [1, 2, 3, 3]


class Linker(Network):
    blend_weight: Tensor  # the share of the embeddings' correction that is used

    def __init__(self, embedder: Embedder) -> None:
        config, (encoder, width) = embedder.config, embedder.build(None)
        assert width
        super().__init__(encoder, config.supervised_weight)
        self.overlaps = config.preset != "paper"
        self.head: nn.Module
        if self.overlaps:
            self.head = OverlapHead(width, embedder.column_stats, config.dropout or 0)
        else:
            self.head = DotHead(width) if config.model == "sat" else ConcatHead(width)
        self.register_buffer("blend_weight", torch.ones(()))

    def loss(self, embeddings: Tensor, *rest: Any) -> Tensor:
        pair_features, weights = rest  # weights: [4, edges]
        groups = embeddings.unflatten(0, weights.shape)
        first, second = (torch.cat([groups[end] for end in ends]) for ends in (FIRST, SECOND))
        base, correction = self.head(first, second, pair_features).unflatten(1, weights.shape)
        # The correction does not move the base, so that any share of it can be used.
        log_odds = torch.stack([base.detach() + correction, base][: 1 + self.overlaps])
        errors = torch.cat([-log_odds[:, :1], log_odds[:, 1:]], 1)
        return (F.softplus(errors) * weights).sum()


class PairReader:
    """Samples what the head reads, and runs it on many pairs."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder, self.process_group = embedder, embedder.process_group
        self.walker: Callable[[View], Walker] = lru_cache(3)(self._walker)

    def pair_features(self, view: View, pairs: np.ndarray) -> PairFeatures | None:
        if self.embedder.config.preset == "paper":
            return None
        topology, nothing = view.topology, np.empty(0, np.int32)
        nodes, ends = relabel(nothing, pairs.astype(np.int32).ravel(), topology.nodes)
        ends = ends.reshape(pairs.shape)
        entries, weights = reach_of(topology, nodes, *self.walker(view).contexts(nodes), WALKS)
        figures = overlaps(topology, entries, weights, ends)
        read, index = relabel(nothing, entries.ravel(), topology.nodes)
        return PairFeatures(
            torch.from_numpy(figures),
            torch.from_numpy(ends),
            torch.from_numpy(index.reshape(weights.shape)),
            torch.from_numpy(weights),
            list(map(to_matrix, view.cells(read), view.column_stats)),
        )

    @torch.no_grad()
    def log_odds(
        self, network: Linker, view: View, pairs: np.ndarray, embed: Callable[[np.ndarray], Tensor]
    ) -> Tensor:
        """[2, pairs] on the CPU, as from a head. `embed` is called once."""
        nodes, places = np.unique(pairs, return_inverse=True)
        embeddings, places = embed(nodes), places.reshape(pairs.shape)
        width = sum(stats.column.width for stats in view.column_stats)
        size = 2 ** int(np.clip(np.log2((1 << 23) / (width + 1)), 8, 12))

        def evaluate(rows: np.ndarray) -> Tensor:
            inputs = [*embeddings[places[:, rows]], self.pair_features(view, pairs[:, rows])]
            return network.head(*self.process_group.to_device(inputs)).cpu()

        pieces = self.process_group.map(evaluate, chunks(np.arange(pairs.shape[1]), size))
        return torch.cat([torch.empty(2, 0), *pieces], 1)

    def _walker(self, view: View) -> Walker:
        everyone = np.ones(view.topology.nodes, bool)
        return Walker(
            view.topology,
            everyone,
            WALKS,
            CONTEXT,
            key(self.embedder.config.seed, "reach"),
            view.graph.budget,
        )
