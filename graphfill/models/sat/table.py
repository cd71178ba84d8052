"""The paper's structure encoder: a GNN whose input is each node's identity."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from graphfill.models.layers import GRAPH_LAYERS, Dropout
from graphfill.sampler.neighbors import Block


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
        h = self.table.index_select(0, around.stable_ids)
        h = h * self.dropout(h.new_ones(len(h), 1))  # dropout on a one-hot input drops whole rows
        for depth, (layer, block) in enumerate(zip(self.layers, around.blocks)):
            share = self.dropout.p * (self.training and depth < len(self.layers) - 1)
            h = layer.activated(h, block, around.degrees, share)
        return h
