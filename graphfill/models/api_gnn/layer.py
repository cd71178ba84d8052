"""One layer of API-GNN. Comments give the paper's name of each weight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.models.layers import Projection, on_edges
from graphfill.ops.functional import (
    attended,
    attention,
    dense_layer,
    elu,
    reweighted,
    scale_groups,
    weighted_sum,
)
from graphfill.ops.matrix import DenseMatrix, Matrix
from graphfill.sampler.subgraph import Block

SLICES = 4  # a graph with one wide column has it cut into this many groups


@dataclass(frozen=True)
class Attention:
    """One layer's attention on each edge j → i."""

    groups: Tensor  # [edges, M]: α_ijt
    attributes: Tensor  # [edges]: α_ij
    topology: Tensor | None  # [edges]: β_ij


def groups_per_column(widths: Sequence[int]) -> int:
    return SLICES if len(widths) == 1 and widths[0] >= 2 * SLICES else 1


class AttributeGroups(nn.Module):
    """x^l_jt = M_F^l x_jt, for each node j and each of its M attribute groups t.

    A group is a column, or a slice of the only column. If `shared`, as in the paper, the groups
    are padded to one width and have one M_F.
    """

    def __init__(self, widths: Sequence[int], hidden: int, shared: bool) -> None:
        super().__init__()
        self.widths, self.per_column = list(widths), groups_per_column(widths)
        pieces = [
            piece for width in widths for piece in torch.arange(width).tensor_split(self.per_column)
        ]
        rows = torch.cat([torch.arange(len(piece)) for piece in pieces])
        slice_ids = torch.cat(
            [torch.full_like(piece, t % self.per_column) for t, piece in enumerate(pieces)]
        )
        rows = rows if shared else torch.arange(len(rows))
        self.weight = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(int(rows.max()) + 1, hidden))
        )
        self.rows: Tensor  # [total width]: each attribute's row of the weight
        self.membership: Tensor  # [total width, groups per column, 1]: one-hot
        self.bounds: Tensor  # [M + 1]: where each group's attributes start
        self.register_buffer(
            "bounds", torch.tensor([0, *map(len, pieces)]).cumsum(0), persistent=False
        )
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer(
            "membership", F.one_hot(slice_ids)[..., None].float(), persistent=False
        )

    def matrix(self) -> Tensor:
        """[total width, hidden]"""
        return self.weight.index_select(0, self.rows)

    def forward(self, columns: list[Matrix], weight: Tensor) -> Tensor:
        """[nodes, M, k]: each group times its rows of `weight` [total width, k]."""
        blocks = (weight[:, None] * self.membership).flatten(1).split(self.widths)
        projected = [column.times(block) for column, block in zip(columns, blocks)]
        groups = projected[0] if len(projected) == 1 else torch.cat(projected, 1)
        return groups.unflatten(1, (len(self.bounds) - 1, weight.shape[1]))

    def mix(self, columns: list[Matrix], sources: Tensor, weights: Tensor) -> Tensor:
        """z_ij = σ(Σ_t α_ijt x^l_jt), from `weights` [edges, M]."""
        (edges, groups), column = weights.shape, columns[0]
        few_edges = edges < self.per_column * len(column.known)
        if len(columns) == 1 and isinstance(column, DenseMatrix) and few_edges:
            # With few edges to a node, scaling before projecting saves making M rows for each node.
            scaled = scale_groups(column.values, sources, self.bounds, weights)
            return dense_layer(
                scaled, self.matrix(), self.weight.new_zeros(self.weight.shape[1]), 0
            )
        x = self(columns, self.matrix()).flatten(0, 1)
        return elu(weighted_sum(*group_entries(sources, groups), weights.flatten(), x))


def group_entries(sources: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """As CSR, for each edge: its source's groups, among [nodes × M]."""
    indptr = torch.arange(len(sources) + 1, device=sources.device) * groups
    each = torch.arange(groups, dtype=sources.dtype, device=sources.device)
    return indptr, (sources[:, None] * groups + each).flatten()


class AttentionScorer(nn.Module):
    """att(h_i, v) = LeakyReLU(att_dst · h_i + att_src · v), as in GAT."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.att_dst = nn.Parameter(torch.randn(hidden) / hidden)
        self.att_src = nn.Parameter(torch.randn(hidden) / hidden)

    def attend(
        self, h: Tensor, values: Tensor, block: Block, indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For each destination: σ of the attention-weighted sum of its edges' values, and the
        attention. Edge e has the value `values[indices[e]]`."""
        indptr, row_scores = block.indptr, h @ self.att_dst
        if block.weights is None:
            total, weights = attended(indptr, indices, row_scores, values, self.att_src)
            return F.elu(total), weights
        weights = attention(indptr, indices, row_scores, values @ self.att_src)
        weights = reweighted(indptr, weights, block.weights)
        return F.elu(weighted_sum(indptr, indices, weights, values)), weights.detach()


class ApiGnnLayer(nn.Module):
    """For each edge j → i and each attribute group t, with all vectors `hidden` wide:

        z_ij = σ(Σ_t α_ijt M_F x_jt)         α_ijt = softmax_t att(h_i, M_F x_jt)
        hf_i = σ(Σ_j α_ij z_ij)              α_ij  = softmax_j att(h_i, z_ij)
        ht_i = σ(Σ_j β_ij (h_j − of_j))      β_ij  = softmax_j att(h_i, h_j − of_j)
        of_i ← M_T of_i                      h_i   ← of_i + σ(W8 hf_i + W9 ht_i)

    Unless it `interacts`, W8 and W9 are the identity.
    """

    def __init__(
        self,
        widths: Sequence[int],
        hidden: int,
        *,
        shared_projection: bool,
        attends_to_groups: bool,
        attends_to_topology: bool,
        interacts: bool,
    ) -> None:
        super().__init__()
        topology = attends_to_topology
        self.groups = AttributeGroups(widths, hidden, shared_projection)
        self.attend_groups = AttentionScorer(hidden) if attends_to_groups else None  # W1
        self.attend_nodes = AttentionScorer(hidden)  # W2
        self.attend_topology = AttentionScorer(hidden) if topology else None  # W7
        self.carry = Projection(hidden, hidden)  # M_T
        self.mix_attributes = Projection(hidden if interacts else None, hidden)  # W8
        self.mix_topology = Projection(hidden if interacts and topology else None, hidden)  # W9

    def forward(
        self, h: Tensor, of: Tensor, columns: list[Matrix], block: Block
    ) -> tuple[Tensor, Tensor, Attention]:
        """h and the attribute-only code `of` for the next layer."""
        count, edges = block.destinations, len(block.sources)
        z, group_weights = self._attribute_level(h[:count], columns, block)
        each_edge = torch.arange(edges, dtype=torch.int32, device=h.device)
        hf, node_weights = self.attend_nodes.attend(h[:count], z, block, each_edge)
        mixed, topology_weights = self.mix_attributes(hf), None
        if self.attend_topology is not None:
            ht, topology_weights = self.attend_topology.attend(
                h[:count], h - of, block, block.sources
            )
            mixed = mixed + self.mix_topology(ht)

        of = self.carry(of[:count])
        return of + F.elu(mixed), of, Attention(group_weights, node_weights, topology_weights)

    def _attribute_level(
        self, h: Tensor, columns: list[Matrix], block: Block
    ) -> tuple[Tensor, Tensor]:
        """z_ij and α_ijt. Groups are scored once a node, and not once an edge."""
        known = torch.stack([c.known for c in columns], 1).repeat_interleave(
            self.groups.per_column, 1
        )
        edges, groups = len(block.sources), known.shape[1]
        target_scores, group_scores = h.new_zeros(edges), h.new_zeros(known.shape)
        if (scorer := self.attend_groups) is not None:
            target_scores = on_edges(h @ scorer.att_dst, block)
            score_weights = self.groups.matrix() @ scorer.att_src[:, None]
            group_scores = self.groups(columns, score_weights)[..., 0]
        scores = group_scores.masked_fill(~known, -torch.inf).flatten()
        indptr, entries = group_entries(block.sources, groups)
        weights = attention(indptr, entries, target_scores, scores).view(edges, groups)
        return self.groups.mix(columns, block.sources, weights), weights
