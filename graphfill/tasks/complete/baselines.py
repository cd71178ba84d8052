"""Two baselines that learn nothing."""

from __future__ import annotations

import numpy as np
import scipy
import torch

from graphfill.sampler.neighbors import sample_neighbors
from graphfill.sampler.random import key
from graphfill.sampler.view import View
from graphfill.store.columns import Cells
from graphfill.store.sparse import Sparse
from graphfill.tasks.complete.problem import Completer, Estimates, chunk_size
from graphfill.tasks.requests import chunks

PRIOR_WEIGHT = 1e-3  # in neighbours: enough to break ties, and to serve a node that has none


class Popular(Completer):
    """The commonest values, or the mean, for every node."""

    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        means = [torch.tensor(self.codecs[target].mean) for target in self.targets]
        for chunk in chunks(nodes, chunk_size(self.codecs, 4096)):
            yield chunk, [mean.expand(len(chunk), -1) for mean in means]


class NeighborMean(Completer):
    """The mean of the neighbours' known cells: the SAT paper's NeighAggre."""

    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        for chunk in chunks(nodes, chunk_size(self.codecs, 4096)):
            sample = sample_neighbors(view.topology, chunk, [-1], key())
            (block,), cells = sample.blocks, view.cells(sample.nodes)
            ones = np.ones(len(block.sources), np.float32)
            links = scipy.sparse.csr_array(
                (ones, block.sources, block.indptr), (len(chunk), len(sample.nodes))
            )
            means = []
            for target in self.targets:
                codec = self.codecs[target]
                totals = links @ as_scipy(cells[target], codec.column.width)
                counts = (links @ cells[target].known)[:, None]
                means.append((totals + PRIOR_WEIGHT * codec.mean) / (counts + PRIOR_WEIGHT))
            yield chunk, [torch.from_numpy(mean) for mean in means]


def as_scipy(cells: Cells, width: int) -> scipy.sparse.csr_array | np.ndarray:
    if isinstance(matrix := cells.matrix, Sparse):
        return scipy.sparse.csr_array(
            (matrix.values, matrix.indices, matrix.indptr), (len(matrix), width)
        )
    return matrix
