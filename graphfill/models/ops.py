"""Differentiable sparse operations, on any device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.models import kernels

ONEDNN = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
ONEDNN_ABOVE = 1 << 23  # multiplications


def call(kernel: Callable[..., None], *inputs: Any, out: Tensor) -> Tensor:
    """Run a CPU kernel on tensors."""
    arrays = (x.detach().contiguous().numpy() if isinstance(x, Tensor) else x for x in inputs)
    kernel(*arrays, out.numpy())
    return out


def weighted_sum(indptr: Tensor, indices: Tensor, weights: Tensor, table: Tensor) -> Tensor:
    """Row i is Σ weights[e] · table[indices[e]], over the entries e of CSR row i."""
    if table.is_cpu:
        return _WeightedSum.apply(indptr, indices, weights, table)
    return F.embedding_bag(
        indices.long(),
        table,
        indptr,
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=True,
    )


def wide_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. On a CPU, torch sends it to MKL, and on AMD's processors oneDNN is twice as
    fast. oneDNN compiles a kernel for each shape, so this is for shapes that recur."""
    if left.is_cpu and ONEDNN and left.numel() * right.shape[1] > ONEDNN_ABOVE:
        return _Product.apply(left, right)
    return left @ right


def dropout(values: Tensor, share: float, training: bool) -> Tensor:
    """torch's dropout, which on the CPU spends most of its time drawing random numbers."""
    if not (values.is_cpu and share and training):
        return F.dropout(values, share, training)
    return _Thin.apply(values, np.uint64(int(torch.randint(2**62, ()))), share)


def entry_rows(indptr: Tensor, entries: int) -> Tensor:
    """The row of each entry of a CSR matrix."""
    return torch.repeat_interleave(indptr.diff(), output_size=entries)


def paired_dots(table: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """table[first[e]] · table[second[e]] for each e. It has no gradient."""
    if table.is_cpu:
        return call(kernels.paired_dots, table, first, second, out=table.new_empty(len(first)))
    return torch.linalg.vecdot(table[first], table[second])


def attention(indptr: Tensor, indices: Tensor, of_rows: Tensor, of_sources: Tensor) -> Tensor:
    """[entries]: within each CSR row i, softmax(LeakyReLU(of_rows[i] + of_sources[indices[e]])).

    A source whose score is -inf gets no weight, even if it is alone in its row.
    """
    apply = _Attention.apply if of_rows.is_cpu else plain_attention
    return apply(indptr, indices, of_rows, of_sources)


def plain_attention(indptr: Tensor, indices: Tensor, of_rows: Tensor, of_sources: Tensor) -> Tensor:
    rows, zeros = entry_rows(indptr, len(indices)), torch.zeros_like(of_rows)
    scores = F.leaky_relu(of_rows[rows] + of_sources[indices], kernels.LEAK)
    peaks = (zeros - 1e30).scatter_reduce(0, rows, scores.detach(), "amax")
    weights = (scores - peaks[rows]).exp()
    return weights / (zeros + 1e-30).index_add(0, rows, weights)[rows]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        weights = call(kernels.attend, *inputs, out=inputs[2].new_empty(len(inputs[1])))
        ctx.save_for_backward(*inputs, weights)
        return weights

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        sizes = [len(scores) for scores in ctx.saved_tensors[2:4]]
        both = call(
            kernels.attend_backward, *ctx.saved_tensors, *grads, out=grads[0].new_zeros(sum(sizes))
        )
        return None, None, *both.split(sizes)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        if not (right.is_contiguous() or right.T.is_contiguous()):
            right = right.contiguous()
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor]:
        (grad,), (left, right) = grads, ctx.saved_tensors
        # A transposed left side is copied, so let that be the smaller one.
        narrow = left.shape[1] <= grad.shape[1]
        of_right = _Product.apply(left.T, grad) if narrow else _Product.apply(grad.T, left).T
        return _Product.apply(grad, right.T) if ctx.needs_input_grad[0] else None, of_right


class _Thin(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, stream: np.uint64, share: float) -> Tensor:
        ctx.arguments = stream, share
        out = values.new_empty(values.shape)
        call(kernels.thin, values.flatten(), stream, share, out=out.view(-1))
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return _Thin.apply(grads[0], *ctx.arguments), None, None


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, indptr: Tensor, indices: Tensor, weights: Tensor, table: Tensor
    ) -> Tensor:
        ctx.save_for_backward(indptr, indices, weights, table)
        out = table.new_empty(len(indptr) - 1, table.shape[1])
        return call(kernels.gather_sum, indptr, indices, weights, table, out=out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (indptr, indices, weights, table) = grads, ctx.saved_tensors
        weights_grad = table_grad = None
        if ctx.needs_input_grad[2]:
            out = weights.new_empty(weights.shape)
            weights_grad = call(kernels.gather_dot, indptr, indices, grad, table, out=out)
        if ctx.needs_input_grad[3]:
            out = table.new_zeros(table.shape)
            table_grad = call(kernels.scatter_sum, indptr, indices, weights, grad, out=out)
        return None, None, weights_grad, table_grad
