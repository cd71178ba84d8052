"""Autograd functions: each joins a kernel to the kernel of its gradient.

`functional` documents what they compute. `Elu`, `SoftmaxLoss`, `Product` and `Dropout` are for the
CPU alone, since torch's own are as fast on a GPU.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphfill.ops import kernels
from graphfill.ops.tiles import empty, in_runs, onednn, rows_in_a_run, transposed_times


def call(kernel: Callable[..., None], *inputs: Any, out: Tensor) -> Tensor:
    """Run a numba kernel on tensors. On a GPU, run the one in `ops.gpu` that has its name."""
    tensors = [x.detach().contiguous() if isinstance(x, Tensor) else x for x in inputs]
    if out.is_cpu:
        kernel(*(x.numpy() if isinstance(x, Tensor) else x for x in tensors), out.numpy())
    else:
        from graphfill.ops import gpu

        getattr(gpu, kernel.__name__)(*tensors, out)
    return out


def new_entries(like: Tensor, count: int) -> Tensor:
    """For a kernel to fill in. A GPU's may include padding, which kernels skip, so they are 0."""
    return like.new_empty(count) if like.is_cpu else like.new_zeros(count)


def _new(like: Tensor, *shape: int) -> Tensor:
    return empty(*shape) if like.is_cpu else like.new_empty(shape)


def _fill_rows(out: Tensor, work: Callable[[slice], None]) -> Tensor:
    in_runs(len(out), work, 0 if out.is_cpu else len(out))
    return out


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        weights = call(kernels.attend, *inputs, out=new_entries(inputs[2], len(inputs[1])))
        ctx.save_for_backward(*inputs, weights)
        return weights

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        sizes = [len(scores) for scores in ctx.saved_tensors[2:4]]
        both = call(
            kernels.attend_backward, *ctx.saved_tensors, *grads, out=grads[0].new_zeros(sum(sizes))
        )
        return None, None, *both.split(sizes)


class Attended(torch.autograd.Function):
    """Attention and its weighted sum as one function. Apart, autograd would make and add up two
    gradients as large as the values."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        indptr, indices, row_scores, values, vector = inputs
        scores = call(kernels.row_dots, values, vector, out=_new(values, len(values)))
        weights = new_entries(values, len(indices))
        call(kernels.attend, indptr, indices, row_scores, scores, out=weights)
        ctx.save_for_backward(*inputs, scores, weights)
        ctx.mark_non_differentiable(weights)
        return WeightedSum.apply(indptr, indices, weights, values), weights

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        indptr, indices, row_scores, values, vector, scores, weights = ctx.saved_tensors
        weights_grad = new_entries(weights, len(weights))
        call(kernels.gather_dot, indptr, indices, grads[0], values, out=weights_grad)
        inputs = (indptr, indices, row_scores, scores)
        both = scores.new_zeros(len(row_scores) + len(scores))
        call(kernels.attend_backward, *inputs, weights, weights_grad, out=both)
        rows_grad, scores_grad = both.split([len(row_scores), len(scores)])
        vector_grad, out = torch.zeros_like(vector), _new(values, *values.shape)
        call(kernels.row_dots_backward, values, vector, scores_grad, vector_grad, out=out)
        call(kernels.scatter_sum, indptr, indices, weights, grads[0], out=out)
        return None, None, rows_grad, out, vector_grad


class Elu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, bias: Tensor, key: np.uint64, dropout_p: float) -> Tensor:
        out, ctx.dropout = empty(*rows.shape), (key, dropout_p)

        def work(run: slice) -> None:
            call(kernels.activate, rows[run], bias, run.start, key, dropout_p, out=out[run])

        in_runs(len(out), work)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None, None]:
        grad = grads[0]
        (activated,) = ctx.saved_tensors
        out = empty(*grads[0].shape)

        def work(run: slice) -> Tensor:
            inputs = (grad[run], activated[run], run.start)
            bias_grad = torch.zeros(out.shape[1])
            call(kernels.activate_backward, *inputs, *ctx.dropout, bias_grad, out=out[run])
            return bias_grad

        bias_grad = torch.stack(in_runs(len(out), work)).sum(0)
        return out, bias_grad, None, None


class SoftmaxLoss(torch.autograd.Function):
    """The gradient is found with the loss, while the row is in the cache."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, truth: Tensor) -> Tensor:
        out, ctx.slopes = torch.empty(len(output)), empty(*output.shape)

        def work(run: slice) -> None:
            call(kernels.softmax_loss, output[run], truth[run], ctx.slopes[run], out=out[run])

        in_runs(len(out), work, rows_in_a_run(output))
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return torch.mul(ctx.slopes, grads[0][:, None], out=empty(*ctx.slopes.shape)), None


class Product(torch.autograd.Function):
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
        right_grad, *left_grad = in_runs(len(products), lambda run: products[run.start](), 1)
        return left_grad[0] if left_grad else None, right_grad


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, key: np.uint64, dropout_p: float) -> Tensor:
        ctx.arguments = key, dropout_p
        out = empty(*values.shape)
        call(kernels.dropout, values.flatten(), key, dropout_p, out=out.view(-1))
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return Dropout.apply(grads[0], *ctx.arguments), None, None


class MeanAndSelf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, indptr: Tensor, indices: Tensor, table: Tensor) -> Tensor:
        ctx.save_for_backward(indptr, indices)
        ctx.shape = table.shape
        rows = torch.arange(len(indptr) - 1, dtype=torch.int32, device=table.device)
        return pool_rows(indptr, rows, indices, table.contiguous())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None, Tensor]:
        out = _new(grads[0], *ctx.shape).zero_()
        return None, None, call(kernels.pool_backward, *ctx.saved_tensors, *grads, out=out)


def pool_rows(indptr: Tensor, rows: Tensor, indices: Tensor, table: Tensor) -> Tensor:
    """`functional.mean_and_self` without a gradient, where node i's row is table[rows[i]]."""
    out = _new(table, len(rows), 2 * table.shape[1])

    def work(run: slice) -> None:
        call(kernels.pool, indptr[run.start :], rows[run], indices, table, out=out[run])

    return _fill_rows(out, work)


class ScaleGroups(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, bounds: Tensor, factors: Tensor) -> Tensor:
        ctx.save_for_backward(table, rows, bounds)
        out = _new(table, len(rows), table.shape[1])
        return call(kernels.scale_groups, table, rows, bounds, factors, out=out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None, None, Tensor]:
        _, rows, bounds = saved = ctx.saved_tensors
        out = _new(grads[0], len(rows), len(bounds) - 1)
        return None, None, None, call(kernels.scale_groups_backward, *saved, *grads, out=out)


class WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, indptr: Tensor, indices: Tensor, weights: Tensor, table: Tensor
    ) -> Tensor:
        ctx.save_for_backward(indptr, indices, weights, table)
        out = _new(table, len(indptr) - 1, table.shape[1])
        table = table.contiguous()

        def work(run: slice) -> None:
            call(kernels.gather_sum, indptr[run.start :], indices, weights, table, out=out[run])

        return _fill_rows(out, work)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (indptr, indices, weights, table) = grads, ctx.saved_tensors
        weights_grad = table_grad = None
        if ctx.needs_input_grad[2]:
            out = new_entries(weights, len(weights))
            weights_grad = call(kernels.gather_dot, indptr, indices, grad, table, out=out)
        if ctx.needs_input_grad[3]:
            out = _new(table, *table.shape).zero_()
            table_grad = call(kernels.scatter_sum, indptr, indices, weights, grad, out=out)
        return None, None, weights_grad, table_grad
