"""The `propagation` baseline: the rule of AttriReBoost (arXiv 2501.00743)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

import numpy as np
import scipy
import torch
from torch import Tensor

from graphfill.errors import InputError
from graphfill.features.view import View
from graphfill.models.completion.base import CellPredictor, CompletionProblem, Estimates
from graphfill.models.completion.baselines import as_scipy
from graphfill.models.config import ModelConfig
from graphfill.models.predictor import Setup
from graphfill.ops.functional import weighted_sum
from graphfill.runtime.process_group import ProcessGroup
from graphfill.sampler.seeds import chunks
from graphfill.sampler.weighted import importance_weights

ALPHAS = (0.95, 0.8, 1.0)
BETAS = (0.8, 0.6, 0.9, 0.0)
STEPS = (2, 3, 5, 10)
TUNED_VALUES = 384  # the choice is made on a column's commonest values alone
SLICE_ENTRIES = 1 << 22  # a column is propagated in slices with about so many entries
HELD_ENTRIES = 1 << 29  # of the results that are in memory at once


@dataclass(frozen=True, kw_only=True)
class PropagationConfig(ModelConfig):
    def predictor(self, setup: Setup) -> Propagation:
        return Propagation(setup)


class Propagation(CellPredictor):
    """Each step takes `α·ÂX + (1 − α)·column means`, then sets the known rows to
    `β·current + (1 − β)·true`. Validation chooses α, β and the number of steps for each column.

    Blank sets start empty, and blank quantities at the mean. It works on the whole graph at once.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # [targets, 3]: α, β and the number of steps
        self.choices = torch.tensor([[ALPHAS[0], BETAS[0], 5]] * len(self.targets))
        self.state.register_buffer("choices", self.choices)

    def fit(self, problem: CompletionProblem) -> None:
        nodes = problem.split.validation
        truths = problem.view.truths(nodes)
        for position, target in enumerate(self.targets):
            diffusion = _Diffusion(problem.view, target, self.process_group)
            stats = self.column_stats[target]
            values = np.argsort(-np.abs(stats.mean), kind="stable")[:TUNED_VALUES]
            cells, sizes = truths[target].cells, truths[target].sizes
            if not (scored := cells.known & (sizes > 0)).any():
                continue
            truth = _dense_slice(as_scipy(cells, stats.column.width)[scored], values)
            weights = torch.from_numpy(1 / sizes[scored])
            top = min(10 if stats.multivalued else 1, len(values))

            costs = {}
            for alpha, beta in product(ALPHAS, BETAS):
                states = diffusion.run(values, nodes[scored], alpha, beta)
                for step, estimate in zip(range(1, STEPS[-1] + 1), states):
                    if step in STEPS and stats.discrete:
                        hits = truth.gather(1, estimate.topk(top).indices).sum(1)
                        costs[alpha, beta, step] = -float((hits * weights).sum())
                    elif step in STEPS:
                        costs[alpha, beta, step] = float((estimate - truth).square().sum())
            self.choices[position] = torch.tensor(min(costs, key=costs.__getitem__))

    def predict(self, view: View, items: np.ndarray) -> Estimates:
        width = sum(self.column_stats[target].column.width for target in self.targets)
        for group in chunks(items, max(1, HELD_ENTRIES // width)):
            columns = [self._column(view, position, group) for position in range(len(self.targets))]
            size = self.chunk_size
            for chunk, *estimates in zip(chunks(group, size), *(c.split(size) for c in columns)):
                yield chunk, estimates

    def _column(self, view: View, position: int, nodes: np.ndarray) -> Tensor:
        diffusion = _Diffusion(view, self.targets[position], self.process_group)
        alpha, beta, steps = self.choices[position].tolist()
        values = np.arange(self.column_stats[self.targets[position]].column.width)
        out = torch.empty(len(nodes), len(values))
        for part in chunks(values, 16 * max(2, SLICE_ENTRIES // view.topology.nodes // 16)):
            states = diffusion.run(part, nodes, alpha, beta)
            out[:, part] = next(islice(states, int(steps) - 1, None))
        return out


class _Diffusion:
    """One column on one view."""

    def __init__(self, view: View, column: int, process_group: ProcessGroup) -> None:
        topology, stats = view.topology, view.column_stats[column]
        need = 32 * topology.edges + 512 * topology.nodes + 3 * view.graph.manifest.size("column")
        if need > max(view.graph.budget.memory, 1 << 30):
            raise InputError(
                f"--model propagation holds the whole graph, which takes about {need / 1e9:.0f}GB. "
                "Give that much --memory, or use another model."
            )
        self.to_device = process_group.to_device
        self.indptr, self.neighbors = self.to_device(
            [topology.indptr.copy(), topology.neighbors.copy()]
        )
        degrees = self.indptr.diff()
        norm = degrees.clamp(min=1) ** -0.5
        self.weights = norm.repeat_interleave(degrees) * norm[self.neighbors]
        if topology.cumulative_weights is not None:
            nodes, edge_ids = np.arange(topology.nodes), np.arange(topology.indptr[-1])
            self.weights *= self.to_device(
                importance_weights(topology, nodes, topology.indptr, edge_ids)
            )

        cells = view.cells(np.arange(topology.nodes))[column]
        self.known = self.to_device(np.flatnonzero(cells.known))
        self.true = as_scipy(cells, stats.column.width)[cells.known]
        self.mean = self.to_device(stats.mean.copy())
        self.discrete = stats.discrete

    def run(
        self, values: np.ndarray, nodes: np.ndarray, alpha: float, beta: float
    ) -> Iterator[Tensor]:
        """[nodes, values] after each step."""
        mean = self.mean[values]
        true = self.to_device(_dense_slice(self.true, values)) - (0 if self.discrete else mean)
        state = true.new_zeros(len(self.indptr) - 1, len(values)).index_copy_(0, self.known, true)
        weights = alpha * self.weights
        while True:
            global_term = (1 - alpha) * state.mean(0)
            state = weighted_sum(self.indptr, self.neighbors, weights, state).add_(global_term)
            state.index_copy_(0, self.known, true.lerp(state[self.known], beta))
            # A tiny multiple of the prior ranks the values where nothing has arrived.
            yield (state[nodes] + (1e-6 if self.discrete else 1) * mean).cpu()


def _dense_slice(matrix: scipy.sparse.csr_array | np.ndarray, values: np.ndarray) -> Tensor:
    part = matrix[:, values]
    return torch.from_numpy(
        np.ascontiguousarray(part if isinstance(part, np.ndarray) else part.toarray())
    )
