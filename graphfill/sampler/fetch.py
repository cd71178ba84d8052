"""The fetch stage: from a sample to a batch, by reading its nodes' features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from graphfill.features.device import DeviceFeatureCache
from graphfill.features.tensors import to_matrices
from graphfill.features.types import ColumnType
from graphfill.features.view import View
from graphfill.ops.matrix import DenseMatrix, Matrix
from graphfill.runtime.planned.task import wait_for_turn
from graphfill.sampler.graph import NeighborLists
from graphfill.sampler.subgraph import Block, Sample, Subgraph

DEGREE_FEATURES = 2  # the width of the one column that stands in if a graph has none


@dataclass(frozen=True)
class Batch[Sampled: Sample]:
    """A model's input: a sample, with its nodes' features."""

    sample: Sampled
    columns: list[Matrix]  # [sample.nodes, width] each
    seed_weight: float = 1.0  # of one seed in the loss: 1 over the step's seeds on all workers
    edges: int = field(default=0, compare=False)  # that were sampled
    # In place of `columns`, if the subgraph had an `outer_hop`: for each node, the mean of its
    # neighbours' features, then its own.
    pooled: Tensor | None = None  # [sample.nodes, 2 × the columns' widths]


def input_widths(column_stats: Sequence[ColumnType]) -> list[int]:
    """The widths of a subgraph's columns."""
    return [stats.column.width for stats in column_stats] or [DEGREE_FEATURES]


@dataclass(frozen=True)
class Fetcher:
    view: View
    cache: DeviceFeatureCache | None = None
    graph: NeighborLists | None = None  # that the sample came from, which a `cache` needs

    def fetch[Sampled: Sample](
        self, sample: Sampled, seed_weight: float = 1.0, padded: bool = False
    ) -> Batch[Sampled]:
        """All the features come in one read, which costs one call to each worker that has some.

        A `padded` batch gives the same loss, and has one of few shapes: see `ops.padding`.
        """
        edges, sample = sample.edges, sample.padded() if padded else sample
        if not self.view.column_stats or (self.cache and self.cache.holds_all):
            wait_for_turn()  # as a read of the rows would
        if isinstance(sample, Subgraph) and sample.outer_hop:
            pooled = self._pool(sample.nodes, sample.outer_hop)
            return Batch(replace(sample, outer_hop=None), [], seed_weight, edges, pooled)
        if isinstance(sample, Subgraph) and not self.view.column_stats:
            columns = _degree_features(sample)
        elif self.cache:
            columns = self.cache.gather(sample.nodes)
        else:
            columns = to_matrices(self.view.cells(sample.nodes.numpy()), self.view.column_stats)
        columns = [column.with_heads(sample.prefixes) for column in columns]
        return Batch(
            sample, [c.padded() for c in columns] if padded else columns, seed_weight, edges
        )

    def _pool(self, nodes: Tensor, hop: Block) -> Tensor:
        indptr, sources = hop.indptr, hop.sources
        if not self.cache:
            pooled = self.view.pooled(nodes.numpy(), indptr.numpy(), sources.numpy())
            return torch.from_numpy(pooled)
        if not self.cache.holds_all:
            assert self.graph
            nodes, sources = self.graph.relabel(nodes, sources)
        return self.cache.pooled(nodes, indptr, sources)


def _degree_features(subgraph: Subgraph) -> list[Matrix]:
    """A constant and the logarithm of the degree."""
    assert subgraph.degrees is not None
    ones = torch.ones_like(subgraph.degrees)
    return [DenseMatrix(ones.bool(), torch.stack([ones, subgraph.degrees.log1p() - 1], 1))]
