"""Differentiable sparse operations, on any device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.models import kernels
from graphfill.models.tiles import (
    ONEDNN,
    Tiled,
    empty,
    in_runs,
    onednn,
    product,
    rows_in_a_run,
    transposed_times,
)

LONG = 2048  # rows; for fewer, torch's own operations are as fast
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
    """`left @ right`, for shapes that recur."""
    if left.is_cpu and ONEDNN and left.numel() * right.shape[1] > ONEDNN_ABOVE:
        return _Product.apply(left, right)
    return product(left, right)


def long_product(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight`, for any number of rows."""
    return (
        Tiled.apply(rows, weight, None, *_dropping(0)) if _is_long(rows) else product(rows, weight)
    )


def dense_layer(rows: Tensor, weight: Tensor, bias: Tensor, share: float) -> Tensor:
    """dropout(ELU(`rows @ weight + bias`))"""
    if _is_long(rows):
        return Tiled.apply(rows, weight, bias, *_dropping(share))
    return elu(product(rows, weight), share, bias)


def elu(rows: Tensor, share: float = 0.0, bias: Tensor | None = None) -> Tensor:
    """dropout(ELU(rows + bias))"""
    if _is_long(rows):
        bias = torch.zeros(rows.shape[1]) if bias is None else bias
        return _Elu.apply(rows.contiguous(), bias, *_dropping(share))
    return dropout(F.elu(rows if bias is None else rows + bias), share, True)


def mean_and_own(indptr: Tensor, indices: Tensor, table: Tensor) -> Tensor:
    """[rows, 2 × width]: the mean of the table's rows that CSR row i names, beside its row i."""
    if table.is_cpu:
        return _MeanAndOwn.apply(indptr, indices, table)
    means = F.embedding_bag(indices.long(), table, indptr, mode="mean", include_last_offset=True)
    return torch.cat([means, table[: len(means)]], 1)


def scale_groups(table: Tensor, rows: Tensor, bounds: Tensor, factors: Tensor) -> Tensor:
    """table[rows], with the columns from bounds[t] on times factors[:, t]. Only the factors have
    a gradient."""
    if table.is_cpu:
        return _ScaleGroups.apply(table, rows, bounds, factors)
    return table[rows] * factors[:, entry_rows(bounds, table.shape[1])]


def _is_long(rows: Tensor) -> bool:
    return rows.is_cpu and len(rows) >= LONG


def _dropping(share: float) -> tuple[np.uint64, float]:
    return np.uint64(int(torch.randint(2**62, ())) if share else 0), float(share)


def dropout(values: Tensor, share: float, training: bool) -> Tensor:
    """torch's dropout, which on the CPU spends most of its time drawing random numbers."""
    if not (values.is_cpu and share and training):
        return F.dropout(values, share, training)
    return _Thin.apply(values, *_dropping(share))


def entry_rows(indptr: Tensor, entries: int) -> Tensor:
    """The row of each entry of a CSR matrix."""
    return torch.repeat_interleave(indptr.diff(), output_size=entries)


def extend_rows(indptr: Tensor, entries: Tensor, last: Tensor) -> Tensor:
    """A CSR matrix's entries, with one of `last` at the end of each row. It has no gradient."""
    if entries.is_cpu:
        return call(
            kernels.extend_rows,
            indptr,
            entries,
            last,
            out=entries.new_empty(len(entries) + len(last)),
        )
    out = last.repeat_interleave(indptr.diff() + 1, output_size=len(entries) + len(last))
    places = torch.arange(len(entries), device=entries.device) + entry_rows(indptr, len(entries))
    return out.index_copy_(0, places, entries)


def softmax_loss(output: Tensor, truth: Tensor) -> Tensor:
    """[rows]: the cross-entropy with each row of `truth` over its sum, or 0 if that is empty."""
    if output.is_cpu:
        return _SoftmaxLoss.apply(output.contiguous(), truth.contiguous())
    return -torch.linalg.vecdot(output.log_softmax(1), truth) / truth.sum(1).clamp(min=1)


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


def attended(
    indptr: Tensor, indices: Tensor, of_rows: Tensor, values: Tensor, probe: Tensor
) -> tuple[Tensor, Tensor]:
    """The sum of the values under `attention` with the scores `values @ probe`, and the weights,
    which have no gradient."""
    if values.is_cpu:
        return _Attended.apply(indptr, indices, of_rows, values, probe)
    weights = attention(indptr, indices, of_rows, values @ probe)
    return weighted_sum(indptr, indices, weights, values), weights.detach()


def plain_attention(indptr: Tensor, indices: Tensor, of_rows: Tensor, of_sources: Tensor) -> Tensor:
    rows = entry_rows(indptr, len(indices))
    zeros = torch.zeros_like(of_rows)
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


class _Attended(torch.autograd.Function):
    """Autograd would make and add up two gradients as large as the values."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        indptr, indices, of_rows, values, probe = inputs
        scores = call(kernels.row_dots, values, probe, out=empty(len(values)))
        weights = attention(indptr, indices, of_rows, scores)
        ctx.save_for_backward(*inputs, scores, weights)
        ctx.mark_non_differentiable(weights)
        return weighted_sum(indptr, indices, weights, values), weights

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        indptr, indices, of_rows, values, probe, scores, weights = ctx.saved_tensors
        of_weights = call(
            kernels.gather_dot, indptr, indices, grads[0], values, out=empty(len(weights))
        )
        inputs = (indptr, indices, of_rows, scores)
        both = torch.zeros(len(of_rows) + len(scores))
        call(kernels.attend_backward, *inputs, weights, of_weights, out=both)
        rows_grad, scores_grad = both.split([len(of_rows), len(scores)])
        probe_grad, out = torch.zeros_like(probe), empty(*values.shape)
        call(kernels.row_dots_backward, values, probe, scores_grad, probe_grad, out=out)
        call(kernels.scatter_sum, indptr, indices, weights, grads[0], out=out)
        return None, None, rows_grad, out, probe_grad


class _Elu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, bias: Tensor, stream: np.uint64, share: float) -> Tensor:
        out, ctx.dropout = empty(*rows.shape), (stream, share)
        in_runs(
            len(out),
            lambda run: call(
                kernels.activate, rows[run], bias, run.start, stream, share, out=out[run]
            ),
        )
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None, None]:
        grad = grads[0]
        (activated,) = ctx.saved_tensors
        out = empty(*grads[0].shape)

        def work(run: slice) -> Tensor:
            inputs = (grad[run], activated[run], run.start)
            of_bias = torch.zeros(out.shape[1])
            call(kernels.activate_backward, *inputs, *ctx.dropout, of_bias, out=out[run])
            return of_bias

        of_bias = torch.stack(in_runs(len(out), work)).sum(0)
        return out, of_bias, None, None


class _SoftmaxLoss(torch.autograd.Function):
    """The gradient is found with the loss, while the row is in the cache."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, truth: Tensor) -> Tensor:
        out, ctx.slopes = torch.empty(len(output)), empty(*output.shape)
        in_runs(
            len(out),
            lambda run: call(
                kernels.softmax_loss, output[run], truth[run], ctx.slopes[run], out=out[run]
            ),
            rows_in_a_run(output),
        )
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return torch.mul(ctx.slopes, grads[0][:, None], out=empty(*ctx.slopes.shape)), None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return onednn(left, right)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor]:
        grad = grads[0]
        left, right = (tensor.detach() for tensor in ctx.saved_tensors)
        products = [lambda: transposed_times(left, grad)]
        products += [lambda: onednn(grad, right.T)] * ctx.needs_input_grad[0]
        of_right, *of_left = in_runs(len(products), lambda run: products[run.start](), 1)
        return of_left[0] if of_left else None, of_right


class _Thin(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, stream: np.uint64, share: float) -> Tensor:
        ctx.arguments = stream, share
        out = empty(*values.shape)
        call(kernels.thin, values.flatten(), stream, share, out=out.view(-1))
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return _Thin.apply(grads[0], *ctx.arguments), None, None


class _MeanAndOwn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, indptr: Tensor, indices: Tensor, table: Tensor) -> Tensor:
        ctx.save_for_backward(indptr, indices)
        ctx.shape = table.shape
        rows = torch.arange(len(indptr) - 1, dtype=torch.int32)
        return pool_rows(indptr, rows, indices, table.contiguous())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None, Tensor]:
        out = empty(*ctx.shape).zero_()
        return None, None, call(kernels.pool_backward, *ctx.saved_tensors, *grads, out=out)


def pool_rows(indptr: Tensor, rows: Tensor, indices: Tensor, table: Tensor) -> Tensor:
    """`mean_and_own` on the CPU, without a gradient, with the own rows named too."""
    out = empty(len(rows), 2 * table.shape[1])
    in_runs(
        len(out),
        lambda run: call(
            kernels.pool, indptr[run.start :], rows[run], indices, table, out=out[run]
        ),
    )
    return out


class _ScaleGroups(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, bounds: Tensor, factors: Tensor) -> Tensor:
        ctx.save_for_backward(table, rows, bounds)
        out = empty(len(rows), table.shape[1])
        return call(kernels.scale_groups, table, rows, bounds, factors, out=out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None, None, Tensor]:
        _, rows, bounds = saved = ctx.saved_tensors
        out = empty(len(rows), len(bounds) - 1)
        return None, None, None, call(kernels.scale_groups_backward, *saved, *grads, out=out)


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, indptr: Tensor, indices: Tensor, weights: Tensor, table: Tensor
    ) -> Tensor:
        ctx.save_for_backward(indptr, indices, weights, table)
        out = empty(len(indptr) - 1, table.shape[1])
        table = table.contiguous()
        in_runs(
            len(out),
            lambda run: call(
                kernels.gather_sum, indptr[run.start :], indices, weights, table, out=out[run]
            ),
        )
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (indptr, indices, weights, table) = grads, ctx.saved_tensors
        weights_grad = table_grad = None
        if ctx.needs_input_grad[2]:
            out = weights.new_empty(weights.shape)
            weights_grad = call(kernels.gather_dot, indptr, indices, grad, table, out=out)
        if ctx.needs_input_grad[3]:
            out = empty(*table.shape).zero_()
            table_grad = call(kernels.scatter_sum, indptr, indices, weights, grad, out=out)
        return None, None, weights_grad, table_grad
