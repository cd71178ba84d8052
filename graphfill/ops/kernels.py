"""Fused numba kernels for the CPU. None of them materialises a message for each edge.

Sparse structure is CSR (`indptr`, `indices`). Each kernel writes its result into `out`.
"""

from __future__ import annotations

import numpy as np

from graphfill.runtime.jit import exact_row_kernel, kernel, prefetch_row, row_kernel
from graphfill.runtime.random import HALF, Key, draw

Array = np.ndarray
LEAK = 0.2  # the negative slope of attention's LeakyReLU
AHEAD = 24  # how many entries ahead a row is prefetched
FAR = 1 << 18  # a table with fewer values fits the CPU's cache, and needs no prefetching


@row_kernel
def gather_sum(indptr: Array, indices: Array, weights: Array, table: Array, out: Array) -> None:
    """out[i] = Σ weights[e] · table[indices[e]], over the entries e of row i."""
    for i in range(len(out)):
        target = out[i]
        target[:] = 0
        for entry in range(indptr[i], indptr[i + 1]):
            if table.size > FAR:
                prefetch_row(table, indices[min(entry + AHEAD, len(indices) - 1)])
            weight, source = weights[entry], table[indices[entry]]
            for j in range(len(target)):
                target[j] += weight * source[j]


@row_kernel
def scatter_sum(indptr: Array, indices: Array, weights: Array, rows: Array, out: Array) -> None:
    """out[indices[e]] += weights[e] · rows[i]: the transpose of `gather_sum`."""
    for i in range(len(rows)):
        source = rows[i]
        for entry in range(indptr[i], indptr[i + 1]):
            if out.size > FAR:
                prefetch_row(out, indices[min(entry + AHEAD, len(indices) - 1)])
            weight, target = weights[entry], out[indices[entry]]
            for j in range(len(source)):
                target[j] += weight * source[j]


@row_kernel
def pool(indptr: Array, rows: Array, indices: Array, table: Array, out: Array) -> None:
    """out[i] = the mean of the table's rows that CSR row i names, beside table[rows[i]]."""
    width = table.shape[1]
    for i, row in enumerate(rows):
        mean = out[i, :width]
        self_part = out[i, width:]
        source = table[row]
        for j in range(width):
            mean[j], self_part[j] = 0, source[j]
        weight = np.float32(1 / max(1, indptr[i + 1] - indptr[i]))
        for entry in range(indptr[i], indptr[i + 1]):
            prefetch_row(table, indices[min(entry + AHEAD, len(indices) - 1)])
            source = table[indices[entry]]
            for j in range(width):
                mean[j] += weight * source[j]


@row_kernel
def pool_backward(indptr: Array, indices: Array, grad: Array, out: Array) -> None:
    """Adds the gradient of `functional.mean_and_self` to `out`."""
    width = out.shape[1]
    for i in range(len(grad)):
        mean_grad = grad[i, :width]
        self_grad = grad[i, width:]
        target = out[i]
        for j in range(width):
            target[j] += self_grad[j]
        weight = np.float32(1 / max(1, indptr[i + 1] - indptr[i]))
        for entry in range(indptr[i], indptr[i + 1]):
            prefetch_row(out, indices[min(entry + AHEAD, len(indices) - 1)])
            target = out[indices[entry]]
            for j in range(width):
                target[j] += weight * mean_grad[j]


@row_kernel
def scale_groups(table: Array, rows: Array, bounds: Array, factors: Array, out: Array) -> None:
    """out[e] = table[rows[e]], with the columns from bounds[t] on times factors[e, t]."""
    for e, row in enumerate(rows):
        prefetch_row(table, rows[min(e + AHEAD, len(rows) - 1)])
        for t in range(len(bounds) - 1):
            factor = factors[e, t]
            for j in range(np.uint64(bounds[t]), np.uint64(bounds[t + 1])):
                out[e, j] = factor * table[np.uint64(row), j]


@row_kernel
def scale_groups_backward(
    table: Array, rows: Array, bounds: Array, grad: Array, out: Array
) -> None:
    """The gradient of `scale_groups` with respect to its factors."""
    for e, row in enumerate(rows):
        prefetch_row(table, rows[min(e + AHEAD, len(rows) - 1)])
        for t in range(len(bounds) - 1):
            total = np.float32(0)
            for j in range(np.uint64(bounds[t]), np.uint64(bounds[t + 1])):
                total += grad[e, j] * table[np.uint64(row), j]
            out[e, t] = total


@row_kernel
def gather_dot(indptr: Array, indices: Array, rows: Array, table: Array, out: Array) -> None:
    """out[e] = rows[i] · table[indices[e]], over the entries e of row i."""
    for i in range(len(rows)):
        row = rows[i]
        for entry in range(indptr[i], indptr[i + 1]):
            out[entry] = _dot(row, table[indices[entry]])


@row_kernel
def row_dots(table: Array, vector: Array, out: Array) -> None:
    """out = table @ vector"""
    for i in range(len(out)):
        out[i] = _dot(table[i], vector)


@row_kernel
def row_dots_backward(
    table: Array, vector: Array, grad: Array, vector_grad: Array, out: Array
) -> None:
    """The table's gradient. The vector's is added to `vector_grad`."""
    for i, factor in enumerate(grad):
        row, target = table[i], out[i]
        for j in range(len(vector)):
            target[j] = factor * vector[j]
            vector_grad[j] += factor * row[j]


@row_kernel
def paired_dots(table: Array, first: Array, second: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = _dot(table[first[i]], table[second[i]])


@row_kernel
def _dot(first: Array, second: Array) -> np.float32:
    total = np.float32(0)
    for j in range(len(first)):
        total += first[j] * second[j]
    return total


@kernel
def attend(
    indptr: Array, indices: Array, row_scores: Array, source_scores: Array, out: Array
) -> None:
    """Attention weights: see `functional.attention`."""
    for i in range(len(row_scores)):
        entries = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1]))
        peak, total = np.float32(-1e30), np.float32(1e-30)
        for entry in entries:
            score = row_scores[i] + source_scores[np.uint64(indices[entry])]
            out[entry] = max(score, np.float32(LEAK) * score)
            peak = max(peak, out[entry])
        for entry in entries:
            out[entry] = _exp(out[entry] - peak)
            total += out[entry]
        for entry in entries:
            out[entry] /= total


@kernel
def attend_backward(
    indptr: Array,
    indices: Array,
    row_scores: Array,
    source_scores: Array,
    weights: Array,
    grad: Array,
    out: Array,
) -> None:
    """Adds the gradients of `row_scores` and then of `source_scores` to `out`."""
    rows_grad, sources_grad = out[: len(row_scores)], out[len(row_scores) :]
    for i in range(len(row_scores)):
        entries = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1]))
        mean = np.float32(0)
        for entry in entries:
            mean += weights[entry] * grad[entry]
        for entry in entries:
            source = np.uint64(indices[entry])
            slope = np.float32(1 if row_scores[i] + source_scores[source] > 0 else LEAK)
            change = slope * weights[entry] * (grad[entry] - mean)
            rows_grad[i] += change
            sources_grad[source] += change


@exact_row_kernel
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x ≤ 0, accurate to one ULP. Unlike the C library's, it vectorises."""
    bounded = max(x, np.float32(-87))
    twos = np.rint(bounded * np.float32(1.442695041))
    rest = bounded - twos * np.float32(0.693359375) + twos * np.float32(2.12194440e-4)
    series = np.float32(1 / 720)
    for factor in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + np.float32(factor)
    return series * np.int32((np.int32(twos) + 127) << 23).view(np.float32) * np.float32(x > -87)


@row_kernel
def softmax_loss(output: Array, truth: Array, slopes: Array, out: Array) -> None:
    """See `functional.softmax_loss`. `slopes` gets the gradient of each row's loss."""
    for i in range(len(out)):
        row = output[i]
        true = truth[i]
        slope = slopes[i]
        highest = np.int32(-(2**31))
        for bits in row.view(np.int32):  # the greatest, through integers, which vectorise
            highest = max(highest, np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)))
        peak = np.int32(highest ^ (highest >> 31 & 0x7FFFFFFF)).view(np.float32)
        total = count = hit = np.float32(0)
        for j in range(len(row)):
            slope[j] = _exp(row[j] - peak)
            total += slope[j]
            count += true[j]
            hit += true[j] * (row[j] - peak)
        per_true = np.float32(1) / max(count, np.float32(1))
        out[i], scale = (count * np.log(total) - hit) * per_true, count * per_true / total
        for j in range(len(row)):
            slope[j] = slope[j] * scale - true[j] * per_true


@kernel
def extend_rows(indptr: Array, entries: Array, last: Array, out: Array) -> None:
    """See `functional.extend_rows`."""
    for i, item in enumerate(last):
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            out[entry + np.uint64(i)] = entries[entry]
        out[indptr[i + 1] + i] = item


@kernel
def _dropout_factor(key: Key, position: int, p: float) -> np.float32:
    """Dropout's factor at a position: 0, or 1 / (1 − p)."""
    kept = draw(key, position) >> HALF >= np.uint64(p * 2.0**32)
    return np.float32(1 / (1 - p)) if kept else np.float32(0)


@kernel
def dropout(values: Array, key: Key, p: float, out: Array) -> None:
    """The same key drops the same positions, so the backward pass needs no stored mask."""
    for i in range(len(values)):
        out[i] = values[i] * _dropout_factor(key, i, p)


@exact_row_kernel
def activate(rows: Array, bias: Array, first: int, key: Key, p: float, out: Array) -> None:
    """dropout(ELU(rows + bias)). `first` is the position of these rows in the whole batch."""
    for i in range(len(rows)):
        row, target = rows[i], out[i]
        for j in range(len(bias)):
            x = row[j] + bias[j]
            target[j] = x if not x <= 0 else _exp(x) - np.float32(1)  # NaN stays NaN
    if p:
        flat = out.reshape(-1)
        for i in range(len(flat)):
            flat[i] *= _dropout_factor(key, first * len(bias) + i, p)


@row_kernel
def activate_backward(
    grad: Array, activated: Array, first: int, key: Key, p: float, bias_grad: Array, out: Array
) -> None:
    """ELU's slope follows from its value. The bias's gradient is added to `bias_grad`."""
    grads = grad.reshape(-1)
    values = activated.reshape(-1)
    flat = out.reshape(-1)
    unscale = np.float32(1 - p)
    for i in range(len(flat)):
        slope = min(values[i] * unscale, np.float32(0)) + np.float32(1)
        flat[i] = (
            grads[i]
            * slope
            * (_dropout_factor(key, first * len(bias_grad) + i, p) if p else np.float32(1))
        )
    for i in range(len(out)):
        row = out[i]
        for j in range(len(bias_grad)):
            bias_grad[j] += row[j]


@row_kernel
def pool_sparse(
    indptr: Array, indices: Array, values: Array, index: Array, weights: Array, out: Array
) -> None:
    """out[b, h] = Σ_k weights[b, h, k] · X[index[b, k]], for X in CSR form."""
    for b in range(len(index)):
        for h in range(weights.shape[1]):
            target = out[b, h]
            target[:] = 0
            for k, row in enumerate(index[b]):
                weight = weights[b, h, k]
                if weight != 0:
                    for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                        target[np.uint32(indices[entry])] += weight * values[entry]


@exact_row_kernel
def match_sparse(
    indptr: Array, indices: Array, values: Array, index: Array, queries: Array, out: Array
) -> None:
    """out[b, h, k] = queries[b, h] · X[index[b, k]]: the transpose of `pool_sparse`."""
    for b in range(len(index)):
        for h in range(queries.shape[1]):
            query = queries[b, h]
            for k, row in enumerate(index[b]):
                total = np.float32(0)
                for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                    total += values[entry] * query[np.uint32(indices[entry])]
                out[b, h, k] = total
