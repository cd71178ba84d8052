"""Node classification with an encoder: its training steps, calibration and predictions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.features.view import View
from graphfill.models.config import NetworkConfig
from graphfill.models.encoder import Encoder
from graphfill.models.objective import Objective, Step
from graphfill.models.predictor import Setup
from graphfill.models.supervised.base import EncoderObjective, EncoderPredictor
from graphfill.models.supervised.networks import ClassifierNetwork, LabelBatch
from graphfill.sampler.loader import Loader
from graphfill.sampler.seeds import Schedule, Split

INVERSE_TEMPERATURES = 2 ** np.linspace(-4, 1, 26)  # that validation chooses among


@dataclass(frozen=True)
class ClassificationProblem:
    view: View
    split: Split
    labels: Callable[[np.ndarray], Tensor]  # from nodes to [nodes, classes] of 0 and 1


@dataclass(frozen=True)
class ClassPrediction:
    probabilities: Tensor  # [nodes, classes] on the CPU
    embeddings: Tensor  # [nodes, width]: what they were computed from


class NodeClassifier(EncoderPredictor[ClassificationProblem, ClassPrediction]):
    state: ClassifierNetwork

    def __init__(
        self, setup: Setup, config: NetworkConfig, loader: Loader[Any], encoder: Encoder[Any]
    ) -> None:
        network = ClassifierNetwork(
            encoder, config.supervised_weight, config.dropout, setup.classes, setup.multilabel
        )
        super().__init__(setup, config, loader, network)

    def fit(self, problem: ClassificationProblem) -> Objective:
        return ClassifierObjective(self, problem)

    def finish(self, problem: ClassificationProblem) -> None:
        self.calibrate(self.state.eval(), problem, quick=False)

    @torch.no_grad()
    def predict(
        self, view: View, items: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ClassPrediction]]:
        for nodes, embeddings in self.embed(view, items):
            yield nodes, ClassPrediction(self.state.probabilities(embeddings).cpu(), embeddings)

    @torch.no_grad()
    def calibrate(
        self, network: ClassifierNetwork, problem: ClassificationProblem, quick: bool
    ) -> dict[str, float]:
        """Temperature scaling on the validation nodes. The cost is the cross-entropy at the best
        temperature, so that growing overconfident is no reason to stop early."""
        process_group = self.process_group
        if not len(monitored := problem.split.monitored):
            return {}
        nodes = process_group.shard(monitored)
        embeddings = self.embeddings(problem.view, nodes, network, quick)
        logits = network.head(process_group.to_device(embeddings))
        labels = process_group.to_device(problem.labels(nodes))
        local = [network.cross_entropy(logits * scale, labels) for scale in INVERSE_TEMPERATURES]
        totals = torch.stack(process_group.all_gather(torch.stack(local).cpu())).sum(0)
        costs = totals / len(monitored)
        network.inverse_temperature.fill_(INVERSE_TEMPERATURES[costs.argmin()])
        return {"cost": float(costs.min())}


class ClassifierObjective(EncoderObjective):
    def __init__(self, predictor: NodeClassifier, problem: ClassificationProblem) -> None:
        super().__init__(predictor)
        self.predictor, self.problem = predictor, problem
        stable_ids, config = problem.view.topology.stable_ids, self.config
        self.schedule = Schedule(problem.split.train, stable_ids, config.batch_size, config.seed)
        self.steps_per_epoch = self.schedule.steps_per_epoch

    def step(self, number: int) -> Step:
        process_group = self.predictor.process_group
        seeds = self.schedule.seeds(number, process_group.shard)
        inputs = self.predictor.loader.load(self.problem.view, seeds, self.pads_batches)
        labels = process_group.to_device(self.problem.labels(seeds.nodes))
        return Step(LabelBatch(inputs, labels), len(seeds.nodes), inputs.edges)

    def validate(self, model: nn.Module) -> dict[str, float]:
        assert isinstance(model, ClassifierNetwork)
        return self.predictor.calibrate(model, self.problem, quick=True)
