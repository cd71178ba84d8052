"""Training SAT to complete: its parameter groups, its steps and its validation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.features.tensors import to_matrices
from graphfill.models.completion.base import CompletionProblem
from graphfill.models.objective import BLEND_WEIGHTS, Group, Objective, Step
from graphfill.models.sat.attributes import LATENT
from graphfill.models.sat.memory import FEW_COLUMNS, SMALL_GRAPH
from graphfill.models.sat.model import SAT
from graphfill.models.sat.sampler import SatSample
from graphfill.runtime.random import key, normal
from graphfill.sampler.fetch import Batch
from graphfill.sampler.seeds import Schedule

if TYPE_CHECKING:
    from graphfill.models.sat.predictor import SatPredictor

Blend = tuple[float, float]  # the arguments of `ColumnOutputs.blend`
ROW_BLENDS = [*product((0.0, 1.0), (0.25, 0.5, 0.75)), (0.0, 1.0)]
COMPARED_CODES = 256  # validation nodes whose codes' distributions are compared
LARGE_TABLE_GAIN = 2e-3


@dataclass(frozen=True)
class _Validated:
    """One chunk of validation nodes, on the CPU."""

    costs: Tensor  # [targets, blends]: summed over the known cells
    cells: Tensor  # [targets]: how many those are
    codes: Tensor  # [2, at most COMPARED_CODES, LATENT]: z_a and z_x


class SatObjective(Objective):
    model: SAT

    def __init__(self, predictor: SatPredictor, problem: CompletionProblem) -> None:
        self.predictor, self.problem, self.model = predictor, problem, predictor.state
        self.config, self.process_group = predictor.config, predictor.process_group
        train, stable_ids = problem.split.train, problem.view.topology.stable_ids
        self.schedule = Schedule(train, stable_ids, self.config.batch_size, self.config.seed)
        self.steps_per_epoch = self.schedule.steps_per_epoch
        self.pads_batches = self.model.replayable and self.process_group.has_gpu
        self.average = 0.0 if self.config.paper else 0.95
        # A large table's cost keeps falling by amounts too small to matter, so it stops sooner.
        # Wide columns keep improving in small steps, so they keep the lower threshold.
        setup = predictor.setup
        large = len(train) > SMALL_GRAPH and len(setup.targets) > FEW_COLUMNS
        if large and setup.uses_row_features and not setup.wide:
            self.least_gain = LARGE_TABLE_GAIN

    def groups(self) -> list[Group]:
        sat, rate = self.model, self.config.learning_rate
        evidence = [*sat.evidence.parameters()]
        discriminator = [*sat.discriminator.parameters()]
        row_path = [*sat.row_path.parameters()] if sat.row_path else []
        grouped = {*evidence, *discriminator, *row_path}
        rest = [weight for weight in sat.parameters() if weight not in grouped]
        decay, decoupled = (5e-4, False) if self.config.paper else (1.0, True)
        return [
            Group(rest, rate, decay, decoupled),
            # The paper steps the discriminator once for every two steps of the rest.
            Group(discriminator, rate / 2, decay, decoupled),
            Group(evidence, rate * 10, 0.0),
            Group(row_path, rate, 0.1),
        ]

    def step(self, number: int) -> Step:
        seeds = self.schedule.seeds(number, self.process_group.shard)
        batch = self.predictor.loader.load(self.problem.view, seeds, self.pads_batches)
        return Step(batch, len(seeds.nodes), batch.edges)

    @torch.no_grad()
    def validate(self, model: nn.Module) -> dict[str, float]:
        """Also sets each column's blend weights to those with the least cost."""
        assert isinstance(model, SAT)
        blends = [(weight, 0.0) for weight in (BLEND_WEIGHTS if model.evidence else (1.0,))]
        blends += ROW_BLENDS if model.row_path else []
        nodes = self.process_group.shard(self.problem.split.monitored)
        validate = partial(self._validate_chunk, model, blends)
        local = [part for _, part in self.predictor.map_batches(self.problem.view, nodes, validate)]
        parts = [part for worker in self.process_group.all_gather(local) for part in worker]
        if not parts:
            return {}
        costs, best = torch.stack([part.costs for part in parts]).sum(0).min(1)
        blend_weight, row_blend_weight = torch.tensor(blends)[best].T
        model.blend_weight.copy_(blend_weight)
        model.row_blend_weight.copy_(row_blend_weight)

        z_a, z_x = torch.cat([part.codes for part in parts], 1)[:, :COMPARED_CODES]
        prior = torch.from_numpy(normal(key("prior"), np.arange(len(z_a)), LATENT))
        return {
            "cost": float(costs.sum() / torch.stack([part.cells for part in parts]).sum()),
            # history.json calls the two blend weights "trust" and "own_trust".
            "trust": float(model.blend_weight.mean()),
            **({"own_trust": float(model.row_blend_weight.mean())} if model.row_path else {}),
            "mmd_structure_prior": mmd(z_a, prior),
            "mmd_attributes_prior": mmd(z_x, prior),
            "mmd_structure_attributes": mmd(z_a, z_x),
        }

    def _validate_chunk(
        self, model: SAT, blends: list[Blend], nodes: np.ndarray, batch: Batch[SatSample]
    ) -> _Validated:
        view, costs = self.problem.view, []
        truths = to_matrices((truth.cells for truth in view.truths(nodes)), view.column_stats)
        truths = self.process_group.to_device(truths)
        z_a, columns = model.outputs(batch, self.predictor.row_features(view, nodes))
        for target, outputs in zip(model.targets, columns):
            truth, known = outputs.likelihood.truth(truths[target]), truths[target].known
            by_blend = (outputs.likelihood.cost(outputs.blend(*blend), truth) for blend in blends)
            costs.append(torch.stack([(cost * known).sum() for cost in by_blend]))
        cells = torch.stack([truths[target].known.sum() for target in model.targets])
        z_x = model.encode_attributes(model.embed_wide(truths))
        codes = torch.stack([z_a, z_x])[:, :COMPARED_CODES]
        return _Validated(torch.stack(costs).cpu(), cells.cpu(), codes.cpu())


def mmd(first: Tensor, second: Tensor) -> float:
    """The maximum mean discrepancy of two samples, under a Gaussian kernel as wide as the prior."""

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return (-torch.cdist(a, b).square() / (2 * a.shape[1])).exp().mean()

    squared = kernel(first, first) + kernel(second, second) - 2 * kernel(first, second)
    return float(squared.clamp(min=0).sqrt())
