"""API-GNN's config, and its encoder: an auto-encoder of the attributes, and then the layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.models.api_gnn.layer import ApiGnnLayer, Attention
from graphfill.models.layered import LayeredEncoder
from graphfill.models.layers import Dropout, Projection
from graphfill.models.objective import Losses
from graphfill.models.predictor import Setup
from graphfill.models.supervised.config import EncoderConfig
from graphfill.ops.matrix import Matrix, drop_out
from graphfill.sampler.fetch import input_widths
from graphfill.sampler.subgraph import Block


@dataclass(frozen=True, kw_only=True)
class ApiGnnConfig(EncoderConfig):
    has_attention: ClassVar[bool] = True
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"hidden": 32, "learning_rate": 0.001, "dropout": 0.0, "patience": 10}
    }

    variant: str | None = None  # one of the paper's ablations
    supervised_weight: float = 0.5
    auto_weight: float = 0.3
    reg_weight: float = 0.2

    def build_encoder(self, setup: Setup) -> ApiGnn:
        return ApiGnn(input_widths(setup.column_stats), self)


class ApiGnn(LayeredEncoder):
    """h¹ = of¹ = W4 σ(W3 x), and then an `ApiGnnLayer` for each hop.

    A node's state is [h ‖ of], of shape [nodes, 2 × hidden]. The embedding is h, and the paper's
    `of` is the part of it that comes from the node's attributes alone.
    """

    reads_features_again = replayable = True

    def __init__(self, widths: Sequence[int], config: ApiGnnConfig) -> None:
        super().__init__()
        self.config, hidden, depths = config, config.hidden, range(len(config.fanouts))
        self.width = hidden
        self.project = Projection(sum(widths), hidden)  # W3
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.code = nn.Linear(hidden, hidden)  # W4
        self.decode = nn.Sequential(
            nn.Linear(hidden, hidden), nn.ELU(), nn.Linear(hidden, sum(widths))
        )
        self.layers = nn.ModuleList(
            ApiGnnLayer(
                widths,
                hidden,
                shared_projection=config.paper,
                attends_to_groups=config.variant != "t-gnn",
                # In the first layer h equals `of`, so the topology branch would have no input.
                attends_to_topology=depth > 0 and config.variant != "a-gnn",
                interacts=config.variant != "ap-gnn" or depth == depths[-1],
            )
            for depth in depths
        )
        self.dropout = Dropout(config.dropout)

    def encode(self, columns: list[Matrix]) -> Tensor:
        """of¹: the auto-encoder's code."""
        return self.code(self.dropout(F.elu(self.project(columns) + self.bias)))

    def attend(
        self, depth: int, state: Tensor | None, columns: list[Matrix], block: Block
    ) -> tuple[Tensor, Attention]:
        """`layer`, with its attention weights."""
        columns = [drop_out(column, self.dropout.p, self.training) for column in columns]
        if state is None:
            h = of = self.encode([column.head(block.destinations) for column in columns])
        else:
            h, of = state.chunk(2, 1)
        h, of, attention = self.layers[depth](h, of, columns, block)
        return torch.cat([h, of], 1), attention

    def layer(
        self,
        depth: int,
        state: Tensor | None,
        columns: list[Matrix],
        block: Block,
        degrees: Tensor | None,
    ) -> Tensor:
        return self.attend(depth, state, columns, block)[0]

    def embedding(self, state: Tensor) -> Tensor:
        return state.chunk(2, 1)[0]

    def losses(self, seed_columns: list[Matrix], seed_weight: float) -> Losses:
        """L_auto, the squared error of the seeds' known cells; and this worker's part of L_reg,
        the mean square of the weight matrices."""
        decoded = self.decode(self.encode(seed_columns))
        pieces = decoded.split([column.width for column in seed_columns], 1)
        errors = [
            ((piece - column.dense()).square().sum(1) * column.known).sum()
            for piece, column in zip(pieces, seed_columns)
        ]
        weights = [weight for weight in self.parameters() if weight.dim() > 1]
        squares = torch.stack([weight.square().sum() for weight in weights]).sum()
        size, error = sum(weight.numel() for weight in weights), torch.stack(errors).sum()
        return {
            "auto": self.config.auto_weight * seed_weight * error / decoded.shape[1],
            "reg": self.config.reg_weight * seed_weight * len(decoded) * squares / size,
        }
