"""From a table's column to an attribute of the right kind."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.config import Kind
from graphfill.errors import InputError
from graphfill.store.budget import Budget
from graphfill.store.columns import Attribute, Cells, Column, Tokenizer
from graphfill.store.sources.tokens import composed, tokenize
from graphfill.store.sparse import Sparse

FEW_VALUES = 100  # text with no more distinct values than this is always a category
FEW_CLASSES = 20  # so that half stars are classes
MAX_DISTINCT = 20_000_000  # values, or words
MOSTLY = 0.9
NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
AMOUNT = r"^\s*-?([$€£] ?[\d.,]+|[\d.,]+ ?[$€£%]|\d[\d.\pZ]*,[\d.,]+)\s*$"
CODE = r"^\s*(0\d+|\d{16,})\s*$"  # digits that a float would change: 007, or a card number
CODE_NAME = re.compile(
    r"(?i:(\b|_)(zip|plz|post(al)?)[ _]?(code)?\d?|(?<!of)(\b|_)(id|code))$|[a-z](Id|ID|Code)$"
)


def as_text(values: pa.Array) -> pa.Array:
    return pc.cast(values, pa.large_string())


def infer_kind(name: str, values: pa.Array) -> Kind:
    if values.null_count == len(values):
        return "category"
    if is_embedding(values.type):
        return "vector"
    known = values.drop_null()
    if is_list(values.type):
        even = len(pc.unique(pc.list_value_length(known))) == 1
        return "vector" if pa.types.is_integer(values.type.value_type) and even else "set"
    if is_number(values.type):
        return _kind_of_names(known) if _are_codes(name, known) else "number"
    if not is_text(values.type):
        return "category"

    numeric = pc.match_substring_regex(known, NUMBER)
    odd = known.filter(pc.invert(numeric))
    if not pc.any(pc.match_substring_regex(known, CODE)).as_py():
        if not len(odd):
            return _kind_of_names(known) if _are_codes(name, known) else "number"
        others = pc.unique(odd)
        numbers = pc.count_distinct(known.filter(numeric)).as_py()
        if numbers > 2 * len(others) and (len(others) <= 2 or pc.mean(numeric).as_py() > MOSTLY):
            raise InputError(
                f"Column {name!r} holds numbers and also {others[0].as_py()!r}. If that marks "
                f"a blank, add --na {others[0].as_py()!r}; otherwise --kind '{name}=category'."
            )
    if pc.all(pc.match_substring_regex(odd, AMOUNT)).as_py():
        raise InputError(
            f"Column {name!r} has numbers spelled like {odd[0].as_py()!r}. "
            f"Write them as 1234.5, or add --kind '{name}=category'."
        )
    return _kind_of_names(known)


def _kind_of_names(known: pa.Array) -> Kind:
    distinct = pc.count_distinct(known).as_py()
    return "text" if distinct > max(FEW_VALUES, len(known) / 2) else "category"


def _are_codes(name: str, known: pa.Array) -> bool:
    """Whether numbers name things, as postcodes do, so that one between two means nothing.

    Either the column's name says so, or they are a few long numbers of one length, which recur,
    and are scattered over their range.
    """
    known = pc.utf8_trim_whitespace(known) if is_text(known.type) else known
    distinct = np.sort(pc.unique(known.cast(pa.float64(), safe=False)).to_numpy())
    if not np.isfinite(distinct).all() or (distinct != np.rint(distinct)).any():
        return False
    if CODE_NAME.search(name):
        return True
    if not (3 <= len(distinct) <= len(known) / 5 and 1000 <= distinct[0] < distinct[-1] < 2**53):
        return False
    steps = np.diff(distinct).astype(np.int64)
    one_length = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    unit = np.gcd.reduce(steps)  # a multiple of five for round amounts
    return bool(one_length and unit % 5 and steps.mean() > 20 * unit)


def padded(values: pa.Array | pa.ChunkedArray, size: int) -> pa.Array | pa.ChunkedArray:
    """With blanks at the end."""
    blanks = pa.nulls(size - len(values), values.type)
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array([*values.chunks, blanks])
    return pa.concat_arrays([values, blanks])


def to_attribute(
    name: str, values: pa.Array, kind: Kind, budget: Budget, tokenizer: Tokenizer = "ngrams"
) -> Attribute:
    known = values.is_valid().to_numpy(zero_copy_only=False)
    try:
        if kind in ("number", "vector"):
            matrix = _quantities(values, kind, known, budget)
            return Attribute(Column(name, kind, matrix.shape[1], False), Cells(known, matrix))
        if kind == "text":
            sparse, vocabulary = _indexed(*tokenize(as_text(values), tokenizer), len(values))
            column = Column(name, kind, len(vocabulary), True, tokenizer)
            return Attribute(column, Cells(known, sparse), vocabulary)
        sparse, vocabulary = _indexed(*_names(values, several=kind == "set"), len(values))
        return Attribute.of(name, kind, Cells(known, sparse), vocabulary)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"Column {name!r} cannot be read as a {kind}: {error}. "
            "Mend the cell, or use --na, --kind or --ignore."
        ) from None


def to_label(name: str, values: pa.Array, budget: Budget) -> Attribute:
    """A category; or a set, from lists of labels or from rows of 0 and 1."""
    if is_list(values.type):
        if infer_kind(name, values) == "vector":
            cells = to_attribute(name, values, "vector", budget).cells
            matrix = np.asarray(cells.matrix)
            if matrix.shape[1] > 1 and np.isin(matrix, (0, 1)).all():
                rows, places = matrix.nonzero()
                ones = Sparse.from_entries(rows, places, len(matrix))
                return Attribute.of(
                    name, "set", Cells(cells.known, ones), [*map(str, range(matrix.shape[1]))]
                )
        return to_attribute(name, values, "set", budget)

    label = to_attribute(name, values, "category", budget)
    numbers = {float(word) for word in label.vocabulary if re.match(NUMBER, word)}
    advice = f"If these really are its classes, add --kind '{name}=category'."
    if len(numbers) > FEW_CLASSES and any(number % 1 for number in numbers):
        raise InputError(f"The label {name!r} holds fractions, and not classes. {advice}")
    if {-1, 0} <= numbers:
        raise InputError(f"The label {name!r} holds -1, which often means none: blank it. {advice}")
    return label


def is_flag(attribute: Attribute) -> bool:
    """Whether it is a number that is only ever 0 or 1."""
    matrix = attribute.cells.matrix
    return attribute.column.kind == "number" and bool(np.isin(np.asarray(matrix), (0, 1)).all())


def merge_flags(flags: list[Attribute]) -> Attribute:
    """The set of the columns' names at which each node has a 1. It is blank where any is."""
    names = [flag.column.name for flag in flags]
    known = np.logical_and.reduce([flag.cells.known for flag in flags])
    rows = [np.flatnonzero(np.asarray(flag.cells.matrix)[:, 0] * known) for flag in flags]
    indices = np.repeat(np.arange(len(flags)), [len(ones) for ones in rows])
    cells = Cells(known, Sparse.from_entries(np.concatenate(rows), indices, len(known)))
    return Attribute.of(f"{names[0]}..{names[-1]}", "set", cells, names)


def _quantities(values: pa.Array, kind: Kind, known: np.ndarray, budget: Budget) -> np.ndarray:
    width = 1
    if kind == "vector":
        if not is_list(values.type):
            raise ValueError("its cells are not lists; --list-separator splits text")
        width, *others = pc.unique(pc.list_value_length(values).drop_null()).to_pylist() or [1]
        if others:
            raise ValueError(f"its rows have {width} and {others[0]} entries")
    matrix = budget.zeros((len(known), width), np.float64 if kind == "number" else np.float32)
    step = max(1, budget.chunk // (8 * max(width, 1)))
    for start in range(0, len(known), step):
        rows, present = matrix[start : start + step], known[start : start + step]
        items = values[start : start + step].drop_null()
        items = pc.list_flatten(items) if kind == "vector" else items
        items = pc.utf8_trim_whitespace(items) if is_text(items.type) else items
        flat = pc.cast(items, pa.from_numpy_dtype(matrix.dtype), safe=False)
        rows[present] = flat.to_numpy(zero_copy_only=False).reshape(present.sum(), width)
        if len(bad := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
            value = rows[bad[0]][~np.isfinite(rows[bad[0]])][0]
            raise ValueError(f"row {start + bad[0] + 1} holds {value}, which is not finite")
    return matrix


def _names(values: pa.Array, several: bool) -> tuple[np.ndarray, pa.Array]:
    """Each value's row, and the values."""
    if several and is_list(values.type):
        rows = pc.list_parent_indices(values).to_numpy()
        items = pc.utf8_trim_whitespace(as_text(pc.list_flatten(values)))
    else:
        rows = np.arange(len(values))
        items = pc.utf8_trim_whitespace(as_text(values))
    present = pc.fill_null(pc.not_equal(items, ""), False)
    return rows[present.to_numpy(zero_copy_only=False)], composed(items.filter(present))


def _indexed(rows: np.ndarray, items: pa.Array, count: int) -> tuple[Sparse, list[str]]:
    if len(vocabulary := pc.unique(items)) > MAX_DISTINCT:
        raise ValueError(
            f"it has {len(vocabulary):,} distinct values, and the limit is {MAX_DISTINCT:,}"
        )
    vocabulary = vocabulary.sort()
    codes = pc.index_in(items, vocabulary).to_numpy()
    return Sparse.from_entries(rows, codes, count), vocabulary.to_pylist()


def is_text(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def is_embedding(dtype: pa.DataType) -> bool:
    return is_list(dtype) and _is_real(dtype.value_type)


def is_number(dtype: pa.DataType) -> bool:
    return _is_real(dtype) or pa.types.is_integer(dtype)


def _is_real(dtype: pa.DataType) -> bool:
    return pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
