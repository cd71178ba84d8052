"""Two baselines that learn nothing."""

from __future__ import annotations

import numpy as np
import scipy
import torch

from graphfill.features.view import View
from graphfill.ops.relabel import relabel
from graphfill.runtime.random import key
from graphfill.runtime.sparse import Sparse
from graphfill.sampler.neighbors import sample_edges
from graphfill.sampler.weighted import importance_weights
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
    """The weighted mean of the neighbours' known cells: the SAT paper's NeighAggre."""

    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        for chunk in chunks(nodes, self.chunk_size(4096)):
            indptr, neighbors, edge_ids = sample_edges(view.topology, chunk, -1, key())
            weights = importance_weights(view.topology, chunk, indptr, edge_ids)
            read, sources = relabel(chunk.astype(np.int32), neighbors, view.topology.nodes)
            cells = view.cells(read)
            links = scipy.sparse.csr_array((weights, sources, indptr), (len(chunk), len(read)))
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
