"""The paper's structure encoder: a GNN whose input is each node's identity."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from graphfill.models.layers import GRAPH_LAYERS, Dropout, Summing
from graphfill.ops.functional import elu, weighted_sum
from graphfill.sampler.subgraph import Block


@dataclass(frozen=True)
class Neighborhood:
    stable_ids: Tensor  # [sampled nodes]
    degrees: Tensor  # [sampled nodes] float
    blocks: list[Block[Tensor]]


class TableEncoder(nn.Module):
    """E_A of section 3.2.4. The first layer's weight, times a one-hot input, is a row per node."""

    def __init__(
        self, layer: str, depth: int, nodes: int, hidden: int, latent: int, dropout: float
    ) -> None:
        super().__init__()
        widths = [*[hidden] * (depth - 1), latent]
        self.table = nn.Parameter(nn.init.xavier_uniform_(torch.empty(nodes, widths[0])))
        self.layers: Any = nn.ModuleList(map(GRAPH_LAYERS[layer], [None, *widths], widths))
        self.dropout = Dropout(dropout)

    def forward(self, around: Neighborhood) -> Tensor:
        (first, *layers), (block, *blocks), ids = self.layers, around.blocks, around.stable_ids
        dropout_p, *shares = [self.dropout.p * self.training] * len(layers) + [0]
        kept = self.dropout(self.table.new_ones(len(ids)))  # on a one-hot input, whole rows drop
        if isinstance(first, Summing):  # straight from the table, without a copy of the rows
            indptr, sources, weights = first.entries(block, around.degrees)
            rows = ids.index_select(0, sources)
            weights = weights * kept.index_select(0, sources)
            h = elu(weighted_sum(indptr, rows, weights, self.table), dropout_p, first.bias)
        else:
            h = self.table.index_select(0, ids) * kept[:, None]
            h = first.activated(h, block, around.degrees, dropout_p)
        for layer, block, dropout_p in zip(layers, blocks, shares):
            h = layer.activated(h, block, around.degrees, dropout_p)
        return h
