"""Fused kernels for the CPU. None makes a row for each edge."""

from __future__ import annotations

import numpy as np

from graphfill.sampler.random import HALF, Key, draw
from graphfill.store.jit import kernel, reducing_kernel

Array = np.ndarray
LEAK = 0.2  # the slope of attention's LeakyReLU below zero


@reducing_kernel
def gather_sum(indptr: Array, indices: Array, weights: Array, table: Array, out: Array) -> None:
    """out[i] = Σ weights[e] · table[indices[e]], over the entries e of row i."""
    for i in range(len(out)):
        target = out[i]
        target[:] = 0
        for entry in range(indptr[i], indptr[i + 1]):
            weight, source = weights[entry], table[indices[entry]]
            for j in range(len(target)):
                target[j] += weight * source[j]


@reducing_kernel
def scatter_sum(indptr: Array, indices: Array, weights: Array, rows: Array, out: Array) -> None:
    """out[indices[e]] += weights[e] · rows[i]: the transpose of `gather_sum`."""
    for i in range(len(rows)):
        source = rows[i]
        for entry in range(indptr[i], indptr[i + 1]):
            weight, target = weights[entry], out[indices[entry]]
            for j in range(len(source)):
                target[j] += weight * source[j]


@reducing_kernel
def gather_dot(indptr: Array, indices: Array, rows: Array, table: Array, out: Array) -> None:
    """out[e] = rows[i] · table[indices[e]], over the entries e of row i."""
    for i in range(len(rows)):
        row = rows[i]
        for entry in range(indptr[i], indptr[i + 1]):
            out[entry] = _dot(row, table[indices[entry]])


@reducing_kernel
def paired_dots(table: Array, first: Array, second: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = _dot(table[first[i]], table[second[i]])


@reducing_kernel
def _dot(first: Array, second: Array) -> np.float32:
    total = np.float32(0)
    for j in range(len(first)):
        total += first[j] * second[j]
    return total


@kernel
def attend(indptr: Array, indices: Array, of_rows: Array, of_sources: Array, out: Array) -> None:
    """See `ops.attention`."""
    for i in range(len(of_rows)):
        entries = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1]))
        peak, total = np.float32(-1e30), np.float32(1e-30)
        for entry in entries:
            score = of_rows[i] + of_sources[np.uint64(indices[entry])]
            out[entry] = max(score, np.float32(LEAK) * score)
            peak = max(peak, out[entry])
        for entry in entries:
            out[entry] = np.exp(out[entry] - peak)
            total += out[entry]
        for entry in entries:
            out[entry] /= total


@kernel
def attend_backward(
    indptr: Array,
    indices: Array,
    of_rows: Array,
    of_sources: Array,
    weights: Array,
    grad: Array,
    out: Array,
) -> None:
    """Adds the gradients of `of_rows` and then of `of_sources` to `out`."""
    rows_grad, sources_grad = out[: len(of_rows)], out[len(of_rows) :]
    for i in range(len(of_rows)):
        entries, mean = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])), np.float32(0)
        for entry in entries:
            mean += weights[entry] * grad[entry]
        for entry in entries:
            source = np.uint64(indices[entry])
            slope = np.float32(1 if of_rows[i] + of_sources[source] > 0 else LEAK)
            change = slope * weights[entry] * (grad[entry] - mean)
            rows_grad[i] += change
            sources_grad[source] += change


@kernel
def thin(values: Array, stream: Key, share: float, out: Array) -> None:
    """Zero `share` of the values and scale up the rest. The same stream zeroes the same places."""
    threshold, scale = np.uint64(share * 2.0**32), np.float32(1 / (1 - share))
    for i in range(len(values)):
        out[i] = values[i] * scale if draw(stream, i) >> HALF >= threshold else 0


@kernel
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


@kernel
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
