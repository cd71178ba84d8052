"""Two baselines that learn nothing."""

from __future__ import annotations

import numpy as np
import scipy
import torch

from graphfill.features.view import View
from graphfill.runtime.random import key
from graphfill.runtime.sparse import Sparse
from graphfill.sampler.subgraph import sample_neighbors
from graphfill.store.columns import Cells
from graphfill.tasks.complete.estimates import RawEstimate, Votes
from graphfill.tasks.complete.problem import Completer, Estimates
from graphfill.tasks.requests import chunks

PRIOR_WEIGHT = 1e-3  # in neighbours: enough to break ties, and to serve a node that has none


class Popular(Completer):
    """The commonest values, or the mean, for every node."""

    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        for chunk in chunks(nodes, self.chunk_size(4096)):
            yield chunk, [self._column(target, len(chunk)) for target in self.targets]

    def _column(self, target: int, rows: int) -> RawEstimate:
        mean = self.column_stats[target].mean
        if target in self.wide:
            return Votes(scipy.sparse.csr_array((rows, len(mean)), dtype=np.float32), mean)
        return torch.tensor(mean).expand(rows, -1)


class NeighborMean(Completer):
    """The mean of the neighbours' known cells: the SAT paper's NeighAggre."""

    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        for chunk in chunks(nodes, self.chunk_size(4096)):
            sample = sample_neighbors(view.topology, chunk, [-1], key())
            (block,), cells = sample.blocks, view.cells(sample.nodes)
            ones = np.ones(len(block.sources), np.float32)
            links = scipy.sparse.csr_array(
                (ones, block.sources, block.indptr), (len(chunk), len(sample.nodes))
            )
            yield chunk, [self._column(target, links, cells[target]) for target in self.targets]

    def _column(self, target: int, links: scipy.sparse.csr_array, cells: Cells) -> RawEstimate:
        stats = self.column_stats[target]
        totals = links @ as_scipy(cells, stats.column.width)
        floor = PRIOR_WEIGHT * stats.mean
        if target in self.wide:
            return Votes(totals, floor)
        return torch.from_numpy((totals + floor) / ((links @ cells.known)[:, None] + PRIOR_WEIGHT))


def as_scipy(cells: Cells, width: int) -> scipy.sparse.csr_array | np.ndarray:
    if isinstance(matrix := cells.matrix, Sparse):
        return scipy.sparse.csr_array(
            (matrix.values, matrix.indices, matrix.indptr), (len(matrix), width)
        )
    return matrix
