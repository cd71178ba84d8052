"""API-GNN: Zhou et al., World Wide Web 25(1), 2022.

The equations are rebuilt from the paper's prose; docs/api-gnn.md lists them. σ is ELU, and
att(u, v) = LeakyReLU(aᵀ[Wu ‖ Wv]), in which aᵀW is one vector for u and one for v.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.models.encoders import LayeredEncoder, Terms
from graphfill.models.layers import Dropout, Projection
from graphfill.ops.functional import (
    attended,
    attention,
    dense_layer,
    elu,
    entry_rows,
    scale_groups,
    weighted_sum,
)
from graphfill.ops.matrix import DenseMatrix, Matrix, drop_out
from graphfill.sampler.subgraph import Block

CUTS = 4  # a graph with one wide column has it cut into this many groups


@dataclass(frozen=True)
class ApiGnnSettings:
    variant: str | None
    paper: bool  # the groups are padded to one width, and share one M_F
    depth: int
    hidden: int
    dropout: float
    auto_weight: float
    reg_weight: float


@dataclass(frozen=True)
class Attention:
    """One layer's attention on each edge j → i."""

    groups: Tensor  # [edges, M]: α_ijt
    attributes: Tensor  # [edges]: α_ij
    topology: Tensor | None  # [edges]: β_ij


def cuts_for(widths: Sequence[int]) -> int:
    return CUTS if len(widths) == 1 and widths[0] >= 2 * CUTS else 1


class Groups(nn.Module):
    """x^l_jt = M_F^l x_jt, for each node and each of its M groups."""

    def __init__(self, widths: Sequence[int], hidden: int, shared: bool) -> None:
        super().__init__()
        self.widths, self.cuts = list(widths), cuts_for(widths)
        pieces = [
            piece for width in widths for piece in torch.arange(width).tensor_split(self.cuts)
        ]
        rows = torch.cat([torch.arange(len(piece)) for piece in pieces])
        cut = torch.cat([torch.full_like(piece, t % self.cuts) for t, piece in enumerate(pieces)])
        rows = rows if shared else torch.arange(len(rows))
        self.weight = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(int(rows.max()) + 1, hidden))
        )
        self.rows: Tensor  # [total width]: each attribute's row of the weight
        self.membership: Tensor  # [total width, cuts, 1]
        self.bounds: Tensor  # [M + 1]: where each group's attributes start
        self.register_buffer(
            "bounds", torch.tensor([0, *map(len, pieces)]).cumsum(0), persistent=False
        )
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("membership", F.one_hot(cut)[..., None].float(), persistent=False)

    def matrix(self) -> Tensor:
        """[total width, hidden]"""
        return self.weight.index_select(0, self.rows)

    def forward(self, columns: list[Matrix], weight: Tensor) -> Tensor:
        """[nodes, M, k]: each group times its rows of `weight` [total width, k]."""
        blocks = (weight[:, None] * self.membership).flatten(1).split(self.widths)
        projected = [column.times(own) for column, own in zip(columns, blocks)]
        groups = projected[0] if len(projected) == 1 else torch.cat(projected, 1)
        return groups.unflatten(1, (len(self.bounds) - 1, weight.shape[1]))

    def mix(self, columns: list[Matrix], sources: Tensor, weights: Tensor) -> Tensor:
        """z_ij = σ(Σ_t α_ijt x^l_jt), from `weights` [edges, M]."""
        (edges, groups), column = weights.shape, columns[0]
        few_edges = edges < self.cuts * len(column.known)
        if len(columns) == 1 and isinstance(column, DenseMatrix) and few_edges:
            # With few edges to a node, weighing before projecting spares M rows for each node.
            weighed = scale_groups(column.values, sources, self.bounds, weights)
            return dense_layer(
                weighed, self.matrix(), self.weight.new_zeros(self.weight.shape[1]), 0
            )
        x = self(columns, self.matrix()).flatten(0, 1)
        return elu(weighted_sum(*group_entries(sources, groups), weights.flatten(), x))


def group_entries(sources: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """As CSR, for each edge: its source's groups, among [nodes × M]."""
    indptr = torch.arange(len(sources) + 1, device=sources.device) * groups
    each = torch.arange(groups, dtype=sources.dtype, device=sources.device)
    return indptr, (sources[:, None] * groups + each).flatten()


class Scorer(nn.Module):
    """The two vectors of one att(h_i, v)."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.of_target, self.of_source = (nn.Parameter(torch.randn(hidden) / hidden) for _ in "ij")

    def attend(
        self, h: Tensor, values: Tensor, indptr: Tensor, indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For each row of h: σ of the attention-weighted sum of its `values`, and the weights."""
        total, weights = attended(indptr, indices, h @ self.of_target, values, self.of_source)
        return F.elu(total), weights


class Layer(nn.Module):
    def __init__(self, widths: Sequence[int], depth: int, settings: ApiGnnSettings) -> None:
        super().__init__()
        hidden, variant = settings.hidden, settings.variant
        # In the first layer h equals the auto-encoder's code, so the topology branch has no input.
        topology = depth > 0 and variant != "a-gnn"
        interacts = variant != "ap-gnn" or depth == settings.depth - 1
        self.groups = Groups(widths, hidden, settings.paper)
        self.attend_groups = Scorer(hidden) if variant != "t-gnn" else None  # W1
        self.attend_nodes = Scorer(hidden)  # W2
        self.attend_topology = Scorer(hidden) if topology else None  # W7
        self.carry = Projection(hidden, hidden)  # M_T
        self.mix_attributes = Projection(hidden if interacts else None, hidden)  # W8
        self.mix_topology = Projection(hidden if interacts and topology else None, hidden)  # W9

    def forward(
        self, h: Tensor, of: Tensor, columns: list[Matrix], block: Block[Tensor]
    ) -> tuple[Tensor, Tensor, Attention]:
        """h and the attribute-only code `of` for the next layer."""
        count, edges = len(block.indptr) - 1, len(block.sources)
        z, group_weights = self._attribute_level(h[:count], columns, block)
        each_edge = torch.arange(edges, dtype=torch.int32, device=h.device)
        hf, node_weights = self.attend_nodes.attend(h[:count], z, block.indptr, each_edge)
        mixed, topology_weights = self.mix_attributes(hf), None
        if self.attend_topology is not None:
            ht, topology_weights = self.attend_topology.attend(
                h[:count], h - of, block.indptr, block.sources
            )
            mixed = mixed + self.mix_topology(ht)

        of = self.carry(of[:count])
        return of + F.elu(mixed), of, Attention(group_weights, node_weights, topology_weights)

    def _attribute_level(
        self, h: Tensor, columns: list[Matrix], block: Block[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """z_ij and α_ijt. Groups are scored once a node, and not once an edge."""
        known = torch.stack([c.known for c in columns], 1).repeat_interleave(self.groups.cuts, 1)
        edges, groups = len(block.sources), known.shape[1]
        of_edges, of_groups = h.new_zeros(edges), h.new_zeros(known.shape)
        if (scorer := self.attend_groups) is not None:
            of_edges = (h @ scorer.of_target).index_select(0, entry_rows(block.indptr, edges))
            probe = self.groups.matrix() @ scorer.of_source[:, None]
            of_groups = self.groups(columns, probe)[..., 0]
        scores = of_groups.masked_fill(~known, -torch.inf).flatten()
        indptr, entries = group_entries(block.sources, groups)
        weights = attention(indptr, entries, of_edges, scores).view(edges, groups)
        return self.groups.mix(columns, block.sources, weights), weights


class ApiGnn(LayeredEncoder):
    """A node's state is h beside `of`, the part of it that comes from its own attributes alone."""

    rereads = True

    def __init__(self, widths: Sequence[int], settings: ApiGnnSettings) -> None:
        super().__init__()
        self.settings, hidden = settings, settings.hidden
        self.read = Projection(sum(widths), hidden)  # W3
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.code = nn.Linear(hidden, hidden)  # W4
        self.decode = nn.Sequential(
            nn.Linear(hidden, hidden), nn.ELU(), nn.Linear(hidden, sum(widths))
        )
        self.layers = nn.ModuleList(
            Layer(widths, depth, settings) for depth in range(settings.depth)
        )
        self.dropout = Dropout(settings.dropout)

    def encode(self, columns: list[Matrix]) -> Tensor:
        """of¹: the auto-encoder's code."""
        return self.code(self.dropout(F.elu(self.read(columns) + self.bias)))

    def attend(
        self, depth: int, state: Tensor | None, columns: list[Matrix], block: Block[Tensor]
    ) -> tuple[Tensor, Attention]:
        columns = [drop_out(column, self.dropout.p, self.training) for column in columns]
        if state is None:
            h = of = self.encode([column.head(len(block.indptr) - 1) for column in columns])
        else:
            h, of = state.chunk(2, 1)
        h, of, attention = self.layers[depth](h, of, columns, block)
        return torch.cat([h, of], 1), attention

    def advance(
        self,
        depth: int,
        state: Tensor | None,
        columns: list[Matrix],
        block: Block[Tensor],
        degrees: Tensor,
    ) -> Tensor:
        return self.attend(depth, state, columns, block)[0]

    def embedding(self, state: Tensor) -> Tensor:
        return state.chunk(2, 1)[0]

    def terms(self, seeds: list[Matrix], seed_weight: float) -> Terms:
        """L_auto over the seeds' known groups, and this worker's share of L_reg."""
        decoded = self.decode(self.encode(seeds))
        pieces = zip(decoded.split([column.width for column in seeds], 1), seeds)
        errors = [
            ((piece - column.dense()).square().sum(1) * column.known).sum()
            for piece, column in pieces
        ]
        weights = [weight for weight in self.parameters() if weight.dim() > 1]
        squares = torch.stack([weight.square().sum() for weight in weights]).sum()
        size = sum(weight.numel() for weight in weights)
        return {
            "auto": self.settings.auto_weight
            * seed_weight
            * torch.stack(errors).sum()
            / decoded.shape[1],
            "reg": self.settings.reg_weight * seed_weight * len(decoded) * squares / size,
        }
