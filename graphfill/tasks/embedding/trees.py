"""Users' own PyG modules. Each seed gets a tree of its own, so that whatever the module does with
degrees and depths, a seed's output does not depend on its batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.features.view import View
from graphfill.models.users import Trees, UsersEncoder, find_class
from graphfill.ops.functional import entry_rows
from graphfill.runtime.prefetch import prefetch
from graphfill.runtime.random import Key, key
from graphfill.tasks.embedding.base import DEFAULTS, Embedder
from graphfill.tasks.reading import Reader
from graphfill.tasks.requests import chunks


class UsersEmbedder(Embedder):
    @staticmethod
    def defaults(config: TrainConfig, nodes: int) -> dict[str, Any]:
        find_class(config.model)
        return DEFAULTS

    def build(self, classes: int | None) -> tuple[nn.Module, int | None]:
        config: Any = self.config
        encoder = UsersEncoder(
            config.model,
            sum(self.widths),
            config.hidden,
            classes or config.hidden,
            len(self.fanouts),
            config.dropout,
        )
        return encoder, None if classes else config.hidden

    def sample(self, view: View, seeds: np.ndarray, all_seeds: int, step: int) -> tuple[Any, int]:
        trees = self._grow(
            self.readers.training(view),
            seeds,
            self.fanouts,
            key(self.config.seed, "neighbors", step),
        )
        return trees, trees.edge_index.shape[1]

    @torch.no_grad()
    def embed(
        self, encoder: UsersEncoder, view: View, nodes: np.ndarray, quick: bool = False
    ) -> Tensor:
        """A module's layers cannot be run apart, so the trees stay as small as in training."""

        def sample(chunk: np.ndarray) -> Trees:
            return self.process_group.to_device(
                self._grow(self.readers.evaluation(view), chunk, *self.evaluation(quick=True))
            )

        batches = prefetch(sample, chunks(nodes, 256) or [nodes], self.process_group.loader_threads)
        return self.stacked((encoder(trees)[0] for trees in batches), len(nodes), view)

    def _grow(
        self, reader: Reader, seeds: np.ndarray, fanouts: Sequence[int], stream: Key
    ) -> Trees:
        levels, parents, start = [reader.nodes(seeds)], [], 0
        for hop, fanout in enumerate(fanouts):
            indptr, children = reader.hop(levels[-1], fanout, key(stream, hop))
            parents.append(start + entry_rows(indptr, len(children)))
            start += len(levels[-1])
            levels.append(children)
        distinct, rows = reader.relabel(levels[0][:0], torch.cat(levels))
        edge_index = torch.stack(
            [torch.arange(len(seeds), len(rows), device=rows.device), torch.cat(parents)]
        )
        return Trees(len(seeds), edge_index, rows, self.columns(reader, distinct))
