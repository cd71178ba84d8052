"""Differentiable sparse operations, on any device."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.ops import fused, kernels
from graphfill.ops.fused import call, new_entries
from graphfill.ops.tiles import ONEDNN, Tiled, product

LONG = 2048  # rows; for fewer, torch's own operations are as fast
ONEDNN_ABOVE = 1 << 23  # multiplications


def weighted_sum(indptr: Tensor, indices: Tensor, weights: Tensor, table: Tensor) -> Tensor:
    """Row i is Σ weights[e] · table[indices[e]], over the entries e of CSR row i."""
    return fused.WeightedSum.apply(indptr, indices, weights, table)


def wide_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, for shapes that recur, since oneDNN compiles a kernel for each shape."""
    if left.is_cpu and ONEDNN and left.numel() * right.shape[1] > ONEDNN_ABOVE:
        return fused.Product.apply(left, right)
    return product(left, right)


def long_product(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight`, for any number of rows."""
    return (
        Tiled.apply(rows, weight, None, *_dropout_arguments(0))
        if _is_long(rows)
        else product(rows, weight)
    )


def dense_layer(rows: Tensor, weight: Tensor, bias: Tensor, dropout_p: float) -> Tensor:
    """dropout(ELU(`rows @ weight + bias`))"""
    if _is_long(rows):
        return Tiled.apply(rows, weight, bias, *_dropout_arguments(dropout_p))
    return elu(product(rows, weight), dropout_p, bias)


def elu(rows: Tensor, dropout_p: float = 0.0, bias: Tensor | None = None) -> Tensor:
    """dropout(ELU(rows + bias))"""
    if _is_long(rows):
        bias = torch.zeros(rows.shape[1]) if bias is None else bias
        return fused.Elu.apply(rows.contiguous(), bias, *_dropout_arguments(dropout_p))
    return dropout(F.elu(rows if bias is None else rows + bias), dropout_p, True)


def mean_and_self(indptr: Tensor, indices: Tensor, table: Tensor) -> Tensor:
    """[rows, 2 × width]: the mean of the table's rows that CSR row i names, beside its row i."""
    return fused.MeanAndSelf.apply(indptr, indices, table)


def scale_groups(table: Tensor, rows: Tensor, bounds: Tensor, factors: Tensor) -> Tensor:
    """table[rows], with the columns from bounds[t] on times factors[:, t]. Only the factors have
    a gradient."""
    return fused.ScaleGroups.apply(table, rows, bounds, factors)


def _is_long(rows: Tensor) -> bool:
    return rows.is_cpu and len(rows) >= LONG


def _dropout_arguments(dropout_p: float) -> tuple[np.uint64, float]:
    """A random key from torch's generator, and the probability, as the kernels take them."""
    return np.uint64(int(torch.randint(2**62, ())) if dropout_p else 0), float(dropout_p)


def dropout(values: Tensor, dropout_p: float, training: bool) -> Tensor:
    """torch's dropout, which on the CPU spends most of its time drawing random numbers."""
    if not (values.is_cpu and dropout_p and training):
        return F.dropout(values, dropout_p, training)
    return fused.Dropout.apply(values, *_dropout_arguments(dropout_p))


def entry_rows(indptr: Tensor, entries: int) -> Tensor:
    """The row of each entry of a CSR matrix. A GPU's padding is given the last row."""
    if indptr.is_cpu:
        return torch.repeat_interleave(indptr.diff(), output_size=entries)
    each = torch.arange(entries, device=indptr.device)
    return torch.searchsorted(indptr[1:-1], each, right=True)


def concatenated_ranges(starts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """As CSR: `sizes[i]` numbers from each `starts[i]` on."""
    indptr = F.pad(sizes.cumsum(0), (1, 0))
    count = int(indptr[-1])
    firsts = (starts - indptr[:-1]).repeat_interleave(sizes, output_size=count)
    return indptr, firsts + torch.arange(count, device=firsts.device)


def sum_by(groups: Tensor, terms: Tensor, count: int) -> Tensor:
    """[count]: the sum of each group's terms. A GPU adds them in any order, so this is in float64,
    where the order does not show in the result."""
    totals = terms.new_zeros(count, dtype=torch.float64)
    return totals.index_add(0, groups, terms.double()).float()


def extend_rows(indptr: Tensor, entries: Tensor, last: Tensor) -> Tensor:
    """A CSR matrix's entries, with one of `last` at the end of each row. It has no gradient."""
    out = new_entries(entries, len(entries) + len(last))
    return call(kernels.extend_rows, indptr, entries, last, out=out)


def softmax_loss(output: Tensor, truth: Tensor) -> Tensor:
    """[rows]: the cross-entropy with each row of `truth` over its sum, or 0 if that is empty."""
    if output.is_cpu:
        return fused.SoftmaxLoss.apply(output.contiguous(), truth.contiguous())
    return -torch.linalg.vecdot(output.log_softmax(1), truth) / truth.sum(1).clamp(min=1)


def paired_dots(table: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """table[first[e]] · table[second[e]] for each e. It has no gradient."""
    return call(kernels.paired_dots, table, first, second, out=table.new_empty(len(first)))


def attention(indptr: Tensor, indices: Tensor, row_scores: Tensor, source_scores: Tensor) -> Tensor:
    """[entries]: in CSR row i, softmax(LeakyReLU(row_scores[i] + source_scores[indices[e]])).

    A source whose score is -inf gets no weight, even if it is alone in its row.
    """
    return fused.Attention.apply(indptr, indices, row_scores, source_scores)


def reweighted(indptr: Tensor, attention: Tensor, edge_weights: Tensor) -> Tensor:
    """[entries]: the attention times the edges' weights, scaled to add up to 1 in each CSR row."""
    rows, products = entry_rows(indptr, len(attention)), attention * edge_weights
    totals = sum_by(rows, products, len(indptr) - 1) + 1e-30
    return products / totals.index_select(0, rows)


def attended(
    indptr: Tensor, indices: Tensor, row_scores: Tensor, values: Tensor, vector: Tensor
) -> tuple[Tensor, Tensor]:
    """The sum of the values under `attention` with the scores `values @ vector`, and the weights,
    which have no gradient."""
    return fused.Attended.apply(indptr, indices, row_scores, values, vector)
