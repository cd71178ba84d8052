"""A model to classify and link, in one file."""

from dataclasses import dataclass

import torch
from torch import nn

from graphfill.models.layered import LayeredEncoder
from graphfill.models.layers import mlp
from graphfill.models.supervised.config import EncoderConfig
from graphfill.ops.functional import weighted_sum
from graphfill.sampler.fetch import input_widths


class Gin(LayeredEncoder):
    """h'_i = MLP((1 + ε) h_i + Σ_{j ∈ N(i)} h_j)  (Xu et al. 2019)."""

    def __init__(self, width_in, config):
        super().__init__()
        self.width, self.epsilon = config.hidden, nn.Parameter(torch.zeros(()))
        widths = [width_in, *[self.width] * (len(config.fanouts) - 1)]
        self.mlps = nn.ModuleList(mlp(w, self.width, self.width, config.dropout) for w in widths)

    def layer(self, depth, state, columns, block, degrees):
        h = torch.cat([column.dense() for column in columns], 1) if state is None else state
        weights = h.new_ones(len(block.sources)) if block.weights is None else block.weights
        total = weighted_sum(block.indptr, block.sources, weights, h)
        return self.mlps[depth]((1 + self.epsilon) * h[: block.destinations] + total)


@dataclass(frozen=True, kw_only=True)
class GinConfig(EncoderConfig):
    hidden: int = 32

    def build_encoder(self, setup):
        return Gin(sum(input_widths(setup.column_stats)), self)
