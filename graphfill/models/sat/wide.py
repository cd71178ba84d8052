"""SAT's parts for a column with too many values to give each node a row of them.

The column has one table of embeddings, which the encoders and the softmax share. The evidence is
pooled over a shortlist: the values that weigh most in a node's context.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.features.types import ColumnType
from graphfill.features.types.discrete import Discrete
from graphfill.features.types.vector import Vector
from graphfill.models.sampled_softmax import RANK, SLOPE, SampledSoftmax
from graphfill.models.sat.evidence import LOG_PRIOR_SCALE, Evidence, EvidenceTerms
from graphfill.models.sat.walk import ColumnPooling, PooledColumn
from graphfill.ops.functional import weighted_sum
from graphfill.ops.matrix import DenseMatrix, Matrix, SparseMatrix
from graphfill.ops.shortlist import Shortlist

LISTED_OF_A_SET = 256
EMBEDDING_GAIN = 20  # a rare value's row gets few steps, so each must count for more


def shortlist_size(stats: ColumnType, context: int) -> int:
    """For a category, the shortlist has room for every value in a context."""
    return min(stats.column.width, LISTED_OF_A_SET if stats.multivalued else context)


def wide_likelihood(stats: ColumnType, context: int) -> SampledSoftmax:
    assert isinstance(stats, Discrete)
    return SampledSoftmax(stats, shortlist_size(stats, context))


def as_embedded(stats: ColumnType) -> ColumnType:
    """The column as the attribute encoder and the row path see it: see `WidePooling.embed`."""
    return Vector.of_embeddings(stats.column.name, RANK)


class WidePooling(ColumnPooling):
    commonest: Tensor

    def __init__(self, stats: ColumnType, hidden: int, context: int) -> None:
        super().__init__(stats, hidden, RANK)
        self.table = nn.Parameter(0.12 * torch.randn(stats.column.width, RANK))
        order = self.prior.argsort(descending=True, stable=True)
        self.register_buffer("commonest", order[: shortlist_size(stats, context)], persistent=False)

    def embed(self, cells: Matrix) -> DenseMatrix:
        scales = EMBEDDING_GAIN * cells.squares().clamp(min=1).rsqrt()
        return DenseMatrix(cells.known, cells.times(self.table) * scales[:, None])

    def _shortlist(self, rows: Matrix, index: Tensor, weights: Tensor) -> Shortlist:
        assert isinstance(rows, SparseMatrix)
        return Shortlist.of(rows, index, weights, self.commonest)

    def _project(self, deviation: Tensor, column_pool: PooledColumn) -> Tensor:
        assert isinstance(column_pool.rows, Shortlist)
        listed = column_pool.rows.listed
        indptr = torch.arange(len(listed) + 1, device=listed.device) * listed.shape[1]
        return weighted_sum(indptr, listed.flatten(), deviation.flatten(), self.table) @ self.weight


class WideEvidence(Evidence):
    def _output(
        self, terms: EvidenceTerms, log_change: Tensor | None, column_pool: PooledColumn
    ) -> Tensor:
        """The same logits as `SampledSoftmax` takes them. An unlisted value's gain is the
        logarithm of the smoothing, so its logit is a multiple of log p, plus a constant."""
        prior, _, log_prior = self._frequencies(log_change, column_pool, len(terms.pooled))
        gain = (terms.pooled / (terms.smoothing * prior[:, None])).log1p()
        level, frequency_term = (terms.factors @ gain).unbind(1)
        slope = terms.gamma + LOG_PRIOR_SCALE * (terms.factors[:, 1:] @ terms.smoothing.log())[:, 0]
        left_out = 0 if log_change is None else (1 + slope) * log_change
        boosts = level + frequency_term * log_prior + left_out
        return F.pad(torch.cat([boosts, slope / SLOPE], 1), (0, RANK))
