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
from graphfill.ops.functional import weighted_sum
from graphfill.runtime.process_group import ProcessGroup
from graphfill.sampler.weighted import importance_weights
from graphfill.tasks.complete.baselines import as_scipy
from graphfill.tasks.complete.problem import Completer, Estimates, Problem
from graphfill.tasks.requests import chunks

SPREADS = (0.95, 0.8, 1.0)  # a
KEEPS = (0.8, 0.6, 0.9, 0.0)  # b
STEPS = (2, 3, 5, 10)
TUNED_VALUES = 384  # the choice is made on a column's commonest values alone
STRIP_ENTRIES = 1 << 22  # a column is propagated in strips of about this size
HELD_ENTRIES = 1 << 29


@dataclass
class Propagation(Completer):
    """Each step takes `a·ÂX + (1 − a)·column means`, then sets the known rows to
    `b·current + (1 − b)·true`. Validation chooses a, b and the number of steps for each column.

    Blank sets start empty, and blank quantities at the mean. It works on the whole graph at once.
    """

    def __post_init__(self) -> None:
        self.choices = torch.tensor([[SPREADS[0], KEEPS[0], 5]] * len(self.targets))
        self.model.register_buffer("choices", self.choices)

    def prepare(self, problem: Problem) -> None:
        nodes = problem.split.validation
        answers = problem.view.truths(nodes)
        for place, target in enumerate(self.targets):
            diffusion = _Diffusion(problem.view, target, self.process_group)
            stats = self.column_stats[target]
            values = np.argsort(-np.abs(stats.mean), kind="stable")[:TUNED_VALUES]
            cells, sizes = answers[target].cells, answers[target].sizes
            if not (scored := cells.known & (sizes > 0)).any():
                continue
            truth = _strip(as_scipy(cells, stats.column.width)[scored], values)
            weights = torch.from_numpy(1 / sizes[scored])
            top = min(10 if stats.multivalued else 1, len(values))

            costs = {}
            for spread, keep in product(SPREADS, KEEPS):
                states = diffusion.run(values, nodes[scored], spread, keep)
                for step, estimate in zip(range(1, STEPS[-1] + 1), states):
                    if step in STEPS and stats.discrete:
                        hits = truth.gather(1, estimate.topk(top).indices).sum(1)
                        costs[spread, keep, step] = -float((hits * weights).sum())
                    elif step in STEPS:
                        costs[spread, keep, step] = float((estimate - truth).square().sum())
            self.choices[place] = torch.tensor(min(costs, key=costs.__getitem__))

    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        width = sum(self.column_stats[target].column.width for target in self.targets)
        for group in chunks(nodes, max(1, HELD_ENTRIES // width)):
            columns = [self._column(view, place, group) for place in range(len(self.targets))]
            size = self.chunk_size(4096)
            for chunk, *estimates in zip(chunks(group, size), *(c.split(size) for c in columns)):
                yield chunk, estimates

    def _column(self, view: View, place: int, nodes: np.ndarray) -> Tensor:
        diffusion = _Diffusion(view, self.targets[place], self.process_group)
        spread, keep, steps = self.choices[place].tolist()
        values = np.arange(self.column_stats[self.targets[place]].column.width)
        out = torch.empty(len(nodes), len(values))
        for strip in chunks(values, 16 * max(2, STRIP_ENTRIES // view.topology.nodes // 16)):
            states = diffusion.run(strip, nodes, spread, keep)
            out[:, strip] = next(islice(states, int(steps) - 1, None))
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
        self.move = process_group.to_device
        self.indptr, self.neighbors = self.move([topology.indptr.copy(), topology.neighbors.copy()])
        degrees = self.indptr.diff()
        norm = degrees.clamp(min=1) ** -0.5
        self.weights = norm.repeat_interleave(degrees) * norm[self.neighbors]
        if topology.cumulative_weights is not None:
            nodes, edge_ids = np.arange(topology.nodes), np.arange(topology.indptr[-1])
            self.weights *= self.move(
                importance_weights(topology, nodes, topology.indptr, edge_ids)
            )

        cells = view.cells(np.arange(topology.nodes))[column]
        self.known = self.move(np.flatnonzero(cells.known))
        self.true = as_scipy(cells, stats.column.width)[cells.known]
        self.mean = self.move(stats.mean.copy())
        self.discrete = stats.discrete

    def run(
        self, values: np.ndarray, nodes: np.ndarray, spread: float, keep: float
    ) -> Iterator[Tensor]:
        """[nodes, values] after each step."""
        mean = self.mean[values]
        true = self.move(_strip(self.true, values)) - (0 if self.discrete else mean)
        state = true.new_zeros(len(self.indptr) - 1, len(values)).index_copy_(0, self.known, true)
        weights = spread * self.weights
        while True:
            everywhere = (1 - spread) * state.mean(0)
            state = weighted_sum(self.indptr, self.neighbors, weights, state).add_(everywhere)
            state.index_copy_(0, self.known, true.lerp(state[self.known], keep))
            # A trace of the prior ranks the values where nothing has arrived.
            yield (state[nodes] + (1e-6 if self.discrete else 1) * mean).cpu()


def _strip(matrix: scipy.sparse.csr_array | np.ndarray, values: np.ndarray) -> Tensor:
    strip = matrix[:, values]
    return torch.from_numpy(
        np.ascontiguousarray(strip if isinstance(strip, np.ndarray) else strip.toarray())
    )
