"""Quantisation: dense vectors stored as float16 or int8.

An int8 row ends with its own scale, as the four bytes of a float32. A scale for the whole column
would let held-out cells shape what training sees.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphfill.errors import InputError
from graphfill.runtime.budget import Budget
from graphfill.runtime.jit import kernel
from graphfill.runtime.maps import discard
from graphfill.runtime.progress import tracked
from graphfill.store.columns import Attribute, Cells

SCALE_BYTES = 4
FLOAT16_VALUES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def quantize(attribute: Attribute, dtype: str, budget: Budget) -> Attribute:
    """If the attribute's matrix lies in a scratch file, that is freed as it is read."""
    column, matrix = attribute.column, attribute.cells.matrix
    if dtype == "float32" or not isinstance(matrix, np.ndarray) or matrix.dtype != np.float32:
        return attribute
    step = max(1, budget.chunk // (4 * column.width))

    def chunks() -> Iterator[np.ndarray]:
        for start in range(0, len(matrix), step):
            yield quantize_rows(matrix[start : start + step], dtype, column.name)
            discard(matrix[: start + step])

    out = budget.join(tracked("quantising", chunks(), len(matrix), len), dtype)
    return replace(attribute, cells=Cells(attribute.cells.known, out.reshape(len(matrix), -1)))


def quantize_rows(rows: np.ndarray, dtype: str, column: str) -> np.ndarray:
    if dtype == "float32":
        return rows
    peaks = np.abs(rows).max(1, keepdims=True)
    if dtype == "int8":
        scales = np.maximum(peaks / np.float32(127), np.finfo(np.float32).tiny)
        return np.hstack([np.rint(rows / scales).astype(np.int8), scales.view(np.int8)])
    if peaks.max() > np.finfo(np.float16).max:
        raise InputError(
            f"Column {column!r} holds {peaks.max():g}, which is too large for float16. "
            "Use --dtype float32."
        )
    return rows.astype(np.float16)


def is_quantized(cells: Cells) -> bool:
    return isinstance(cells.matrix, np.ndarray) and cells.matrix.itemsize < 4


def dequantize(cells: Cells) -> Cells:
    """The same cells, with quantised rows as float32."""
    if not is_quantized(cells):
        return cells
    matrix = np.asarray(cells.matrix)
    if matrix.dtype == np.float16:
        return Cells(cells.known, _look_up(matrix.view(np.uint16), FLOAT16_VALUES))
    scales = matrix[:, -SCALE_BYTES:].copy().view(np.float32)
    return Cells(cells.known, matrix[:, :-SCALE_BYTES] * scales)


@kernel
def _look_up(bits: np.ndarray, values: np.ndarray) -> np.ndarray:
    """numpy converts float16 in software, several times slower."""
    out = np.empty(bits.shape, np.float32)
    for row, target in zip(bits, out):
        for k in range(len(row)):
            target[k] = values[row[k]]
    return out
