"""A model to complete, in one file. It takes no gradient steps."""

from dataclasses import dataclass

import numpy as np
import torch

from graphfill.features.tensors import to_matrices
from graphfill.models.completion.base import CellPredictor
from graphfill.models.config import ModelConfig


class DegreeRegression(CellPredictor):
    """Ridge regression of each target column on the logarithm of the degree."""

    def __init__(self, setup, ridge):
        super().__init__(setup)
        self.ridge = ridge
        self.widths = [self.column_stats[target].column.width for target in self.targets]
        self.state.register_buffer("weight", torch.zeros(2, sum(self.widths)))

    def fit(self, problem):
        view, nodes = problem.view, problem.split.train
        columns = to_matrices(view.cells(nodes), view.column_stats)
        for target, weight in zip(self.targets, self.state.weight.split(self.widths, 1)):
            known = columns[target].known
            x, y = self.inputs(view, nodes)[known], columns[target].dense()[known]
            weight.copy_(torch.linalg.solve(x.T @ x + self.ridge * torch.eye(2), x.T @ y))

    def predict(self, view, items):
        yield items, (self.inputs(view, items) @ self.state.weight).split(self.widths, 1)

    @staticmethod
    def inputs(view, nodes):
        log_degrees = np.log1p(view.topology.degrees(nodes))
        return torch.tensor(np.stack([np.ones(len(nodes)), log_degrees], 1)).float()


@dataclass(frozen=True, kw_only=True)
class DegreeRegressionConfig(ModelConfig):
    ridge: float = 0.01

    def predictor(self, setup):
        return DegreeRegression(setup, self.ridge)
