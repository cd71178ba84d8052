"""Reading dense rows in one pass: gathering, scaling, hiding and averaging together."""

from __future__ import annotations

import numpy as np

from graphfill.runtime.jit import exact_row_kernel, prefetch_row

Array = np.ndarray
AHEAD = 24  # how many rows ahead a row is prefetched


@exact_row_kernel
def gather_scaled(
    matrix: Array, rows: Array, visible: Array, shift: Array, factor: Array, out: Array
) -> None:
    """out[i] = (matrix[rows[i]] − shift) · factor, or zero where `visible[i]` is false."""
    for i, row in enumerate(rows):
        prefetch_row(matrix, rows[min(i + AHEAD, len(rows) - 1)])
        source, target = matrix[row], out[i]
        if visible[i]:
            for k in range(len(source)):
                target[k] = (source[k] - shift[k]) * factor[k]
        else:
            target[:] = 0


@exact_row_kernel
def pool_scaled(
    matrix: Array,
    indptr: Array,
    rows: Array,
    visible: Array,
    shift: Array,
    factor: Array,
    first: int,
    out: Array,
) -> None:
    """As `gather_scaled`, but for each node the mean of its neighbours' rows, and its row.

    `rows` lists the nodes and then their neighbours. The mean goes into the left half of `out`, and
    the node's row into the right half, each from column `first` on.
    """
    count, width = len(out), len(shift)
    for i in range(count):
        mean = out[i, first:]
        self_part = out[i, out.shape[1] // 2 + first :]
        prefetch_row(matrix, rows[min(i + 4, count - 1)])
        source, weight = matrix[rows[i]], np.float32(visible[i])
        for k in range(width):
            mean[k], self_part[k] = 0, (source[k] - shift[k]) * factor[k] if weight else 0
        for entry in range(count + indptr[i], count + indptr[i + 1]):
            prefetch_row(matrix, rows[min(entry + AHEAD, len(rows) - 1)])
            if visible[entry]:
                source = matrix[rows[entry]]
                for k in range(width):
                    mean[k] += source[k] - shift[k]
        weight = np.float32(1 / max(1, indptr[i + 1] - indptr[i]))
        for k in range(width):
            mean[k] *= factor[k] * weight


@exact_row_kernel
def gather_dense(matrix: Array, rows: Array, first: int, out: Array) -> None:
    """Rows as they are stored, into `out` from column `first` on."""
    for i, row in enumerate(rows):
        prefetch_row(matrix, rows[min(i + AHEAD, len(rows) - 1)])
        source, target = matrix[row], out[i, first:]
        for k in range(len(source)):
            target[k] = source[k]


@exact_row_kernel
def gather_sparse(
    indptr: Array, indices: Array, values: Array, rows: Array, span: tuple[int, int], out: Array
) -> None:
    """The rows of a CSR matrix, made dense, into a span of `out`'s columns."""
    for i, row in enumerate(rows):
        target = out[i, span[0] : span[1]]
        target[:] = 0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            target[np.uint32(indices[entry])] = values[entry]
