"""An encoder: the part of a network that turns a batch into its seeds' embeddings."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from graphfill.features.view import View
from graphfill.models.objective import Losses
from graphfill.runtime.process_group import ProcessGroup
from graphfill.sampler.fetch import Batch
from graphfill.sampler.loader import Loader
from graphfill.sampler.seeds import Seeds, chunks
from graphfill.sampler.subgraph import Sample

INFERENCE_SEEDS = 256


class Encoder[Sampled: Sample](nn.Module, ABC):
    width: int  # of an embedding
    gives_logits = False  # whether, to classify, its output is already a score for each class
    has_unused_parameters = False  # whether some weights may get no gradient
    # Whether padding changes no seed's output, and `forward` reads no tensor's value in Python.
    replayable = False

    @abstractmethod
    def forward(self, batch: Batch[Sampled]) -> tuple[Tensor, Losses]:
        """The embeddings [seeds, width], and any loss terms of the encoder itself."""

    @torch.no_grad()
    def inference(self, loader: Loader[Sampled], view: View, seeds: Seeds, quick: bool) -> Tensor:
        """The embeddings of any number of seeds, the same each time. All workers must call it.

        Unless it is `quick`, an encoder may sample more neighbours than in training. A result that
        is over the memory budget is on the CPU, in a scratch file.
        """
        batches = loader.process_group.prefetch(
            lambda chunk: loader.load(view, replace(seeds, nodes=chunk)),
            chunks(seeds.nodes, INFERENCE_SEEDS) or [seeds.nodes],
        )
        pieces = (self(batch)[0] for batch in batches)
        return concatenate(pieces, len(seeds.nodes), view, loader.process_group)


def concatenate(
    pieces: Iterator[Tensor], rows: int, view: View, process_group: ProcessGroup
) -> Tensor:
    """`torch.cat` within the memory budget."""
    first, done = next(pieces), 0
    table = process_group.table(rows, first.shape[1], view.graph.budget)
    for piece in chain([first], pieces):
        table[done : done + len(piece)], done = piece, done + len(piece)
    return table
