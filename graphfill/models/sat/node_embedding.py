"""The paper's structure encoder: a GNN whose input is each node's identity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from graphfill.models.layers import GRAPH_LAYERS, Dropout, GraphLayer, WeightedSumLayer
from graphfill.ops.functional import elu, weighted_sum
from graphfill.sampler.subgraph import Subgraph


class NodeEmbeddingEncoder(nn.Module):
    """E_A of section 3.2.4: z_a = GNN(I, A), of shape [seeds, latent].

    The first layer's weight, times the one-hot input I, is a learned embedding for each node.
    """

    def __init__(
        self, layer: str, depth: int, nodes: int, hidden: int, latent: int, dropout: float
    ) -> None:
        super().__init__()
        widths = [*[hidden] * (depth - 1), latent]
        self.table = nn.Parameter(nn.init.xavier_uniform_(torch.empty(nodes, widths[0])))
        layers = nn.ModuleList(map(GRAPH_LAYERS[layer], [None, *widths], widths))
        self.layers = cast(Sequence[GraphLayer], layers)
        self.dropout = Dropout(dropout)

    def forward(self, subgraph: Subgraph) -> Tensor:
        (first, *layers), (block, *blocks), ids = self.layers, subgraph.blocks, subgraph.stable_ids
        assert ids is not None
        dropout_p, *later_dropouts = [self.dropout.p * self.training] * len(layers) + [0]
        kept = self.dropout(self.table.new_ones(len(ids)))  # on a one-hot input, whole rows drop
        if isinstance(first, WeightedSumLayer):
            # Its sum, as a CSR matrix, reads straight from the table, without a copy of the rows.
            indptr, sources, weights = first.entries(block, subgraph.degrees)
            rows = ids.index_select(0, sources)
            weights = weights * kept.index_select(0, sources)
            h = elu(weighted_sum(indptr, rows, weights, self.table), dropout_p, bias=first.bias)
        else:
            h = self.table.index_select(0, ids) * kept[:, None]
            h = first.activated(h, block, subgraph.degrees, dropout_p)
        for layer, block, dropout_p in zip(layers, blocks, later_dropouts):
            h = layer.activated(h, block, subgraph.degrees, dropout_p)
        return h
