"""SAT as a completer: its settings, its optimiser and its validation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.features.tensors import stays_sparse, to_matrix
from graphfill.features.types import column_type
from graphfill.features.view import View
from graphfill.models.sat.attributes import LATENT
from graphfill.models.sat.footprint import Footprint
from graphfill.models.sat.model import SAT, Structure
from graphfill.models.sat.row_path import RowFeatures
from graphfill.runtime.process_group import Item
from graphfill.runtime.random import key, normal, uniform
from graphfill.sampler.seeds import Schedule, default_batch_size
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import BLEND_WEIGHTS, Group, Objective, Step
from graphfill.tasks.complete.estimates import RawEstimate
from graphfill.tasks.complete.problem import Completer, Estimates, Problem, availability, is_wide
from graphfill.tasks.complete.scores import discrepancy
from graphfill.tasks.requests import chunks
from graphfill.tasks.sat_batches import SatSampler
from graphfill.tasks.sat_settings import FEW_COLUMNS, SMALL_GRAPH, sat_defaults, sat_settings

COMPARED_CODES = 256
BATCH_ENTRIES = 1 << 23
ROW_BLEND_WEIGHTS = [*product((0.0, 1.0), (0.25, 0.5, 0.75)), (0.0, 1.0)]
LARGE_TABLE_GAIN = 2e-3
SAT_CHUNK = 512  # nodes that are estimated at once


@dataclass
class SatCompleter(Completer):
    def __post_init__(self) -> None:
        settings = sat_settings(self.config, self.uses_row_features, self.wide)
        self.model = self.sat = SAT(self.column_stats, self.targets, self.nodes, settings)
        self.sat.to(self.process_group.device)
        self.sampler = SatSampler(self.config, self.targets, self.process_group)

    @staticmethod
    def defaults(config: TrainConfig, graph: StoredGraph, training_nodes: int) -> dict[str, Any]:
        """A batch has several dense rows for each seed, so it is smaller where those are long."""
        columns = graph.manifest.columns
        defaults = sat_defaults(config, graph.manifest.nodes, columns)
        narrow = (c for c in columns if not is_wide(c, config.with_defaults(defaults)))
        width = sum(min(c.width, column_type(c.kind).most_values) for c in narrow)
        most = 2 ** int(np.clip(np.log2(BATCH_ENTRIES / (width + len(columns) ** 2)), 6, 10))
        stored = (graph.manifest.size(f"column{index}.") for index in range(len(columns)))
        row_bytes = sum(
            min(size / graph.manifest.nodes, 8 * column_type(column.kind).most_values)
            for size, column in zip(stored, columns)
        )
        footprint = Footprint(
            config.with_defaults(defaults), len(columns), row_bytes, graph.manifest.nodes
        )
        batch_size = min(most, default_batch_size(training_nodes))
        return {"batch_size": footprint.most_nodes(batch_size, training=True)} | defaults

    def chunk_size(self, most: int) -> int:
        row_bytes = sum(
            each.column.width * (8 * each.density + 4 * (not stays_sparse(each)))
            for each in self.column_stats
        )
        footprint = Footprint(self.config, len(self.column_stats), row_bytes, self.nodes)
        return footprint.most_nodes(super().chunk_size(most), training=False)

    def prepare(self, problem: Problem) -> Objective:
        if self.sat.row_path is not None:
            self.sat.row_path.availability.copy_(torch.from_numpy(availability(problem)))
        return SatObjective(self, problem)

    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        self.sat.eval()

        def complete(chunk: np.ndarray, around: Structure) -> Sequence[RawEstimate]:
            return self.sat.complete(around, self.row_features(view, chunk), len(chunk))

        return self.each(view, nodes, complete)

    def row_features(self, view: View, nodes: np.ndarray) -> RowFeatures | None:
        """A held-out node shows its other columns by luck. The model hides each target's own."""
        if not self.uses_row_features:
            return None
        columns = list(
            map(to_matrix, (truth.cells for truth in view.truths(nodes)), view.column_stats)
        )
        mask_draw = uniform(key(self.config.seed, "luck"), view.topology.stable_ids[nodes])
        return self.process_group.to_device(
            RowFeatures(columns, torch.from_numpy(mask_draw - view.visible[nodes]))
        )

    def embed(self, view: View, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """z_a, the code of each node's structure."""
        return self.each(view, nodes, lambda _, around: self.sat.read_structure(around, 0).codes)

    def each(
        self, view: View, nodes: np.ndarray, read: Callable[[np.ndarray, Structure], Item]
    ) -> Iterator[tuple[np.ndarray, Item]]:
        """Runs of the nodes, each with what `read` makes of it and its structure."""

        def evaluate(chunk: np.ndarray) -> tuple[np.ndarray, Item]:
            return chunk, read(chunk, self.sampler.evaluation(view, chunk)[0])

        return self.process_group.map(evaluate, chunks(nodes, self.chunk_size(SAT_CHUNK)))


class SatObjective(Objective):
    def __init__(self, completer: SatCompleter, problem: Problem) -> None:
        self.completer, self.problem, self.config = completer, problem, completer.config
        self.schedule = Schedule(problem.split.train, problem.view.topology.stable_ids, self.config)
        self.model = self.sat = completer.sat
        self.steps_per_epoch = self.schedule.steps_per_epoch
        self.average = 0.0 if self.config.preset == "paper" else 0.95
        # A large table's cost goes on falling by slivers. A wide column's slivers add up.
        large = len(problem.split.train) > SMALL_GRAPH and len(problem.targets) > FEW_COLUMNS
        if large and completer.uses_row_features and not completer.wide:
            self.least_gain = LARGE_TABLE_GAIN

    def groups(self) -> list[Group]:
        rate = self.config.learning_rate
        assert rate is not None
        evidence = [*self.sat.evidence.parameters()]
        critic = [*self.sat.discriminator.parameters()]
        own = [*self.sat.row_path.parameters()] if self.sat.row_path else []
        apart = {*evidence, *critic, *own}
        rest = [weight for weight in self.sat.parameters() if weight not in apart]
        decay, decoupled = (5e-4, False) if self.config.preset == "paper" else (1.0, True)
        return [
            Group(rest, rate, decay, decoupled),
            # The paper steps the discriminator once for every two steps of the rest.
            Group(critic, rate / 2, decay, decoupled),
            Group(evidence, rate * 10, 0.0),
            Group(own, rate, 0.1),
        ]

    def step(self, number: int) -> Step:
        seeds = self.schedule.seeds(number)
        own = self.problem.process_group.shard(seeds)
        batch, edges = self.completer.sampler.batch(self.problem.view, own, len(seeds), number)
        return Step(self.problem.process_group.to_device(batch), len(own), edges)

    @torch.no_grad()
    def validate(self, model: nn.Module) -> dict[str, float]:
        """Also sets the model's trust in its decoder, column by column, to what costs least."""
        assert isinstance(model, SAT)
        problem, view, process_group = self.problem, self.problem.view, self.problem.process_group
        blend_weights = [
            (blend_weight, 0.0) for blend_weight in (BLEND_WEIGHTS if model.evidence else (1.0,))
        ]
        blend_weights += ROW_BLEND_WEIGHTS if model.row_path else []

        def judge(chunk: np.ndarray, structure: Structure) -> tuple[Tensor, Tensor, Tensor]:
            """Each column's cost at each trust, its count of cells, and both codes."""
            cells = [truth.cells for truth in view.truths(chunk)]
            answers = process_group.to_device(list(map(to_matrix, cells, view.column_stats)))
            costs = []
            z_a, columns = model.paths(
                structure, self.completer.row_features(view, chunk), len(chunk)
            )
            for place, paths in enumerate(columns):
                answer = answers[problem.targets[place]]
                truth, cost = paths.likelihood.truth(answer), paths.likelihood.cost
                outputs = (paths.blend(*pair) for pair in blend_weights)
                costs.append(
                    torch.stack([(cost(output, truth) * answer.known).sum() for output in outputs])
                )
            counts = torch.stack([answers[target].known.sum() for target in problem.targets])
            z_x = model.encode_attributes(model.embedded(answers))
            codes = torch.stack([z_a, z_x])[:, :COMPARED_CODES]
            return torch.stack(costs).cpu(), counts.cpu(), codes.cpu()

        own = [judged for _, judged in self.completer.each(view, problem.monitored, judge)]
        if not (shares := [judged for share in process_group.all_gather(own) for judged in share]):
            return {}
        costs, counts = (torch.stack([share[part] for share in shares]).sum(0) for part in (0, 1))
        best, options = costs.min(1)
        for buffer, chosen in zip(
            (model.blend_weight, model.row_blend_weight), torch.tensor(blend_weights)[options].T
        ):
            buffer.copy_(chosen)

        z_a, z_x = torch.cat([share[2] for share in shares], 1)[:, :COMPARED_CODES]
        prior = torch.from_numpy(normal(key("prior"), np.arange(len(z_a)), LATENT))
        return {
            "cost": float(best.sum() / counts.sum()),
            "trust": float(model.blend_weight.mean()),
            **({"own_trust": float(model.row_blend_weight.mean())} if model.row_path else {}),
            "mmd_structure_prior": discrepancy(z_a, prior),
            "mmd_attributes_prior": discrepancy(z_x, prior),
            "mmd_structure_attributes": discrepancy(z_a, z_x),
        }
