"""SAT as a completer: its settings, its optimiser and its validation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.models.matrix import to_matrix
from graphfill.models.sat.model import LATENT, SAT, SatSettings, Structure
from graphfill.sampler.loader import prefetch
from graphfill.sampler.random import key, normal
from graphfill.sampler.view import View
from graphfill.tasks.base import Objective, Step
from graphfill.tasks.complete.batches import Batches, Surroundings
from graphfill.tasks.complete.problem import Completer, Estimates, Problem, chunk_size, chunks
from graphfill.tasks.complete.scores import discrepancy

PRESETS: dict[str, dict[str, Any]] = {
    "tuned": {
        "encoder": "walk",
        "hidden": 128,
        "dropout": 0.5,
        "learning_rate": 0.003,
        "self_weight": 0.03,
        "cross_weight": 1.0,
        "adversary_weight": 0.001,
        "epochs": 300,
        "patience": 5,
    },
    "paper": {
        "encoder": "gcn",
        "hidden": 200,
        "dropout": 0.5,
        "learning_rate": 0.001,
        "self_weight": 1.0,
        "cross_weight": 10.0,
        "adversary_weight": 1.0,
        "batch_size": 256,
        "epochs": 1000,
        "patience": 40,
    },
}
SMALL_GRAPH = 30_000  # nodes; up to here, longer contexts cost seconds at most
TABLE_DEFAULTS = {"fanout": "10,10", "patience": 40}
TABLE_BYTES = 4 << 30  # for the row per node, its gradient and Adam's two moments
TRUSTS = (0.0, 0.25, 0.5, 0.75, 1.0)
COMPARED_CODES = 256


@dataclass
class SatCompleter(Completer):
    def __post_init__(self) -> None:
        config: Any = self.config  # resolved, so nothing in it is None
        settings = SatSettings(
            encoder=config.encoder,
            paper=config.preset == "paper",
            depth=len(config.fanouts),
            hidden=config.hidden,
            dropout=config.dropout,
            self_weight=config.self_weight,
            cross_weight=config.cross_weight,
            adversary_weight=config.adversary_weight,
        )
        self.model = self.sat = SAT(self.codecs, self.targets, self.nodes, settings)
        self.sat.to(self.team.device)
        self._surroundings: Surroundings | None = None

    @staticmethod
    def defaults(config: TrainConfig, nodes: int, training_nodes: int) -> dict[str, Any]:
        batch_size = 2 ** int(np.clip(np.log2(training_nodes / 32), 7, 10))
        defaults = {"batch_size": batch_size} | PRESETS[config.preset]
        if (config.encoder or defaults["encoder"]) == "walk":
            if config.preset == "paper":
                raise InputError("--preset paper takes --encoder gcn, sage or gat, not walk.")
            effort = 2 if nodes <= SMALL_GRAPH else 1
            return defaults | {"walks": 1024 * effort, "context": 128 * effort}
        if (size := 16 * nodes * (config.hidden or defaults["hidden"])) > TABLE_BYTES:
            raise InputError(
                f"A learned row for each of {nodes:,} nodes needs {size / 2**30:.1f} GiB on every "
                f"worker, and the limit is {TABLE_BYTES >> 30}. Use --encoder walk."
            )
        return defaults | TABLE_DEFAULTS

    def prepare(self, problem: Problem) -> Objective:
        return SatObjective(self, problem)

    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        self.sat.eval()
        for chunk, structure in self.structures(view, nodes):
            with torch.no_grad():
                estimates = self.sat.complete(structure, len(chunk))
            yield chunk, estimates

    def surroundings(self, view: View) -> Surroundings:
        if self._surroundings is None or self._surroundings.view is not view:
            self._surroundings = Surroundings(view, self.config)
        return self._surroundings

    def structures(self, view: View, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, Structure]]:
        surroundings = self.surroundings(view)

        def sample(chunk: np.ndarray) -> tuple[np.ndarray, Structure]:
            return chunk, self.team.move(surroundings.sample(chunk, also=chunk[:0])[0])

        return prefetch(
            sample, chunks(nodes, chunk_size(self.codecs, 512)), self.team.loader_threads
        )


class SatObjective(Objective):
    def __init__(self, completer: SatCompleter, problem: Problem) -> None:
        self.completer, self.problem, self.config = completer, problem, completer.config
        self.batches = Batches(problem, completer.surroundings(problem.view), self.config)
        self.model = self.sat = completer.sat
        self.steps_per_epoch = self.batches.schedule.steps_per_epoch
        self.average = 0.0 if self.config.preset == "paper" else 0.95

    def optimizer(self) -> torch.optim.Optimizer:
        rate = self.config.learning_rate
        assert rate is not None
        evidence, critic = [*self.sat.evidence.parameters()], [*self.sat.discriminator.parameters()]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.sat.parameters() if p not in {*evidence, *critic}]},
            # The paper steps the discriminator once for every two steps of the rest.
            {"params": critic, "lr": rate / 2},
            {"params": evidence, "lr": rate * 10, "weight_decay": 0},
        ]
        if self.config.preset == "paper":
            return torch.optim.Adam(groups, rate, weight_decay=5e-4, fused=True)
        return torch.optim.AdamW(groups, rate, weight_decay=1.0, fused=True)

    def step(self, number: int) -> Step:
        return self.batches(number)

    @torch.no_grad()
    def validate(self, model: nn.Module) -> dict[str, float]:
        """Also sets the model's trust in its decoder, column by column, to what costs least."""
        assert isinstance(model, SAT)
        problem, view, team = self.problem, self.problem.view, self.problem.team
        trusts = TRUSTS if model.evidence else (1.0,)
        costs = torch.zeros(len(problem.targets), len(trusts), device=team.device)
        counts = torch.zeros(len(problem.targets), device=team.device)
        codes: list[Tensor] = [torch.empty(2, 0, LATENT)]
        for chunk, structure in self.completer.structures(view, problem.monitored):
            answers = [cells for cells, _ in view.answers(chunk)]
            answers = team.move(list(map(to_matrix, answers, view.codecs)))
            z_a, bases = model.read_structure(structure, len(chunk))
            for place, correction in enumerate(model.decode_attributes(z_a)):
                answer = answers[problem.targets[place]]
                truth, cost = answer.dense(), model.likelihoods[place].cost
                counts[place] += answer.known.sum()
                for option, trust in enumerate(trusts):
                    output = torch.add(bases[place], correction, alpha=trust)
                    costs[place, option] += (cost(output, truth) * answer.known).sum()
            if len(codes) == 1:
                codes.append(torch.stack([z_a, model.encode_attributes(answers)]).cpu())

        shares = team.gather((costs.cpu(), counts.cpu(), torch.cat(codes, 1)))
        costs, counts = (torch.stack([share[part] for share in shares]).sum(0) for part in (0, 1))
        if not counts.any():
            return {}
        best, options = costs.min(1)
        model.trust.copy_(torch.tensor(trusts)[options])

        z_a, z_x = torch.cat([share[2] for share in shares], 1)[:, :COMPARED_CODES]
        prior = torch.from_numpy(normal(key("prior"), np.arange(len(z_a)), LATENT))
        return {
            "cost": float(best.sum() / counts.sum()),
            "trust": float(model.trust.mean()),
            "mmd_structure_prior": discrepancy(z_a, prior),
            "mmd_attributes_prior": discrepancy(z_x, prior),
            "mmd_structure_attributes": discrepancy(z_a, z_x),
        }
