"""Arrow's types, and passes over columns that may be larger than memory."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
PIECE_BYTES = 2 << 20  # splitting text into tokens takes about twenty times its size


def is_text(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def is_real(dtype: pa.DataType) -> bool:
    return pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)


def is_number(dtype: pa.DataType) -> bool:
    return is_real(dtype) or pa.types.is_integer(dtype)


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def as_text(values: pa.Array) -> pa.Array:
    return pc.cast(values, pa.large_string())


def all_match(texts: pa.Array, pattern: str) -> bool:
    """Whether there is a cell that is not null, and every such cell matches."""
    return bool(pc.all(pc.match_substring_regex(texts, pattern)).as_py())


def any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def pieces(values: pa.ChunkedArray) -> Iterator[pa.Array]:
    """Consecutive slices of about `PIECE_BYTES`. There is at least one."""
    for chunk in values.chunks or [pa.array([], values.type)]:
        step = max(1, len(chunk) * PIECE_BYTES // max(chunk.nbytes, 1))
        yield from (chunk[start : start + step] for start in range(0, len(chunk) or 1, step))


def map_pieces(
    function: Callable[[pa.Array], pa.Array], values: pa.ChunkedArray
) -> pa.ChunkedArray:
    return pa.chunked_array(list(map(function, pieces(values))))


def with_nulls(values: pa.ChunkedArray, blank: np.ndarray) -> pa.ChunkedArray:
    """The same cells, but null where `blank`. Text is not copied."""
    if not is_text(values.type):
        return pc.if_else(blank, None, values) if blank.any() else values
    chunks, start = [], 0
    for chunk in values.chunks:
        valid = ~blank[start : start + len(chunk)] & np.asarray(chunk.is_valid())
        bitmap = pa.array(np.pad(valid, (chunk.offset, 0))).buffers()[1]
        buffers = [bitmap, *chunk.buffers()[1:]]
        chunks.append(pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset))
        start += len(chunk)
    return pa.chunked_array(chunks, values.type)


def lists_as_json(lists: pa.Array) -> pa.Array:
    items = getattr(lists.type, "value_type", pa.null())
    numeric = pa.types.is_floating(items) or pa.types.is_integer(items)
    if not numeric or pc.list_flatten(lists).null_count:
        spell = partial(json.dumps, ensure_ascii=False, default=str)
        return pa.array(
            [None if cell is None else spell(cell) for cell in lists.to_pylist()], pa.string()
        )
    items = pc.binary_join(lists.cast(pa.list_(pa.string())), ",")
    return pc.binary_join_element_wise("[", items, "]", "")
