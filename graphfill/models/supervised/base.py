"""What node classification and link prediction have in common: an encoder and its training."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from graphfill.features.view import View
from graphfill.models.config import NetworkConfig
from graphfill.models.objective import Group, Objective
from graphfill.models.predictor import Predictor, Setup
from graphfill.models.supervised.networks import Network
from graphfill.sampler.loader import Loader
from graphfill.sampler.seeds import Seeds, chunks


class EncoderPredictor[Problem, Prediction](Predictor[Problem, Prediction]):
    state: Network

    def __init__(
        self, setup: Setup, config: NetworkConfig, loader: Loader[Any], network: Network
    ) -> None:
        super().__init__(setup)
        self.config, self.loader = config, loader
        self.state = network.to(setup.process_group.device)

    def embeddings(
        self, view: View, nodes: np.ndarray, network: Network | None = None, quick: bool = False
    ) -> Tensor:
        """See `Encoder.inference`. Validation passes its own copy of the `network`."""
        encoder = (network or self.state.eval()).encoder
        return encoder.inference(self.loader, view, Seeds(nodes, self.config.seed), quick)

    def embed(self, view: View, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        pieces = self.embeddings(view, nodes).split(self.chunk_size)
        on_device = map(self.process_group.to_device, pieces)
        return zip(chunks(nodes, self.chunk_size) or [nodes], on_device)


class EncoderObjective(Objective):
    def __init__(self, predictor: EncoderPredictor[Any, Any]) -> None:
        network, config = predictor.state, predictor.config
        self.model, self.config = network, config
        self.pads_batches = network.encoder.replayable and predictor.process_group.has_gpu
        self.average = 0.0 if config.paper else 0.9
        self.find_unused_parameters = network.encoder.has_unused_parameters

    def groups(self) -> list[Group]:
        decay = 0.0 if self.config.paper else 0.1
        return [Group([*self.model.parameters()], self.config.learning_rate, decay)]
