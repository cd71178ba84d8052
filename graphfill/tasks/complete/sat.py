"""SAT as a completer: its settings, its optimiser and its validation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.models.matrix import to_matrix
from graphfill.models.sat.model import LATENT, SAT, Structure
from graphfill.sampler.random import key, normal
from graphfill.sampler.seeds import Schedule, default_batch_size
from graphfill.sampler.view import View
from graphfill.store.prefetch import prefetch
from graphfill.tasks.base import TRUSTS, Objective, Step
from graphfill.tasks.complete.problem import Completer, Estimates, Problem, chunk_size
from graphfill.tasks.complete.scores import discrepancy
from graphfill.tasks.requests import chunks
from graphfill.tasks.sat_batches import SatSampler
from graphfill.tasks.sat_settings import sat_defaults, sat_settings

COMPARED_CODES = 256
SAT_CHUNK = 512  # nodes that are estimated at once


@dataclass
class SatCompleter(Completer):
    def __post_init__(self) -> None:
        self.model = self.sat = SAT(
            self.codecs, self.targets, self.nodes, sat_settings(self.config)
        )
        self.sat.to(self.team.device)
        self.sampler = lru_cache(1)(
            partial(SatSampler, config=self.config, targets=self.targets, team=self.team)
        )

    @staticmethod
    def defaults(config: TrainConfig, nodes: int, training_nodes: int) -> dict[str, Any]:
        return {"batch_size": default_batch_size(training_nodes)} | sat_defaults(config, nodes)

    def prepare(self, problem: Problem) -> Objective:
        return SatObjective(self, problem)

    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        self.sat.eval()
        for chunk, structure in self.structures(view, nodes):
            with torch.no_grad():
                estimates = self.sat.complete(structure, len(chunk))
            yield chunk, estimates

    def embed(self, view: View, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """z_a, the code of each node's structure."""
        for chunk, structure in self.structures(view, nodes):
            with torch.no_grad():
                codes, _ = self.sat.read_structure(structure, count=0)
            yield chunk, codes

    def structures(self, view: View, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, Structure]]:
        sampler = self.sampler(view)

        def sample(chunk: np.ndarray) -> tuple[np.ndarray, Structure]:
            return chunk, self.team.move(sampler.surroundings(chunk, also=chunk[:0])[0])

        return prefetch(
            sample, chunks(nodes, chunk_size(self.codecs, SAT_CHUNK)), self.team.loader_threads
        )


class SatObjective(Objective):
    def __init__(self, completer: SatCompleter, problem: Problem) -> None:
        self.completer, self.problem, self.config = completer, problem, completer.config
        self.sampler = completer.sampler(problem.view)
        self.schedule = Schedule(problem.split.train, problem.view.topology.stable_ids, self.config)
        self.model = self.sat = completer.sat
        self.steps_per_epoch = self.schedule.steps_per_epoch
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
        seeds = self.schedule.seeds(number)
        own = self.problem.team.share(seeds)
        batch, edges = self.sampler.batch(own, len(seeds), number)
        return Step(self.problem.team.move(batch), len(own), edges)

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
