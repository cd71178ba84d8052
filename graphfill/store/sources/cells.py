"""What a table's cells mean: which are blank, and which spell numbers or lists."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from graphfill.config import Kind
from graphfill.errors import InputError
from graphfill.store.sources.kinds import NUMBER, as_text, is_embedding, is_number, is_text
from graphfill.store.sources.lists import BRACES, BRACKETS, parse_lists

# How databases and data frames write a null into a text file.
NULLS = ("\\N", "NULL", "NaN", "NaT", "<NA>")
# These are words too, so they are nulls only in a column that has no empty cells.
LOWER_CASE_NULLS = ("null", "nan")
# These may be values, such as NA for Namibia, except among numbers or lists. In any case.
DOUBTFUL_NULLS = ("\\n", "null", "nan", "<na>", "na", "n/a", "#n/a", "none")
COMMA_NUMBER = r"^\s*[-+]?(\d+|[1-9]\d{0,2}([.\pZ]\d{3})+)(,\d+)?([eE][-+]?\d+)?\s*$"


@dataclass(frozen=True)
class Dialect:
    """How a node table spells its cells. It is stored in the table's metadata."""

    text_columns: Sequence[str] = ()  # those that came from a text file
    semicolon_columns: Sequence[str] = ()  # and from one whose separator is a semicolon
    list_separator: str = ""
    na: Sequence[str] = ()

    @classmethod
    def of(cls, schema: pa.Schema) -> Dialect:
        metadata = schema.metadata or {}
        texts, semicolons, na = (
            json.loads(metadata.get(key, "[]"))
            for key in (b"text_columns", b"semicolon_columns", b"na")
        )
        return cls(texts, semicolons, metadata.get(b"list_separator", b"").decode(), na)


def parse(name: str, cells: pa.ChunkedArray, kind: Kind | None, dialect: Dialect) -> pa.Array:
    """Blanks become null, lists become lists, and decimal commas become points."""
    if is_embedding(cells.type):  # it may be larger than memory, so it stays in its chunks
        return cells
    values = without_blanks(name, cells, dialect)
    if not is_text(values.type):
        return values
    if kind in (None, "number") and has_decimal_commas(name, values, dialect):
        return with_decimal_points(values)
    if kind not in (None, "set", "vector"):
        return values
    if (lists := parse_lists(name, values, declared=kind is not None)) is not None:
        return lists
    separator = dialect.list_separator
    if separator and pc.any(pc.match_substring(values, separator)).as_py():
        return pc.split_pattern(values, separator)
    return values


def without_blanks(name: str, cells: pa.ChunkedArray, dialect: Dialect) -> pa.Array:
    """The cells with null for each blank. Dates and times become text."""
    values = cells.combine_chunks()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    dtype = values.type
    if isinstance(dtype, pa.BaseExtensionType | pa.StructType | pa.MapType | pa.DurationType):
        raise InputError(f"Column {name!r} has the type {dtype}. Convert it, or use --ignore.")
    if pa.types.is_temporal(dtype):  # as it would come from CSV
        values = pc.replace_substring_regex(as_text(values), r"( 00:00:00)?\.0+$| 00:00:00$", "")
    if is_number(values.type):
        return pc.if_else(_is_marked(values, dialect.na), None, values)
    if not is_text(values.type):
        return values

    values = as_text(values)
    trimmed = pc.utf8_trim_whitespace(values)
    blank = pc.or_(trimmed.is_null(), _is_in(trimmed, ["", *dialect.na]))
    if dialect.na:  # -999 also marks -999.0
        numbers = pc.if_else(pc.match_substring_regex(trimmed, NUMBER), trimmed, None)
        spelled_out = pc.match_substring(numbers, ".").fill_null(False)
        blank = pc.or_(blank, pc.and_(spelled_out, _is_marked(numbers, dialect.na)))
    elif name in dialect.text_columns:
        nulls = NULLS if pc.any(blank).as_py() else NULLS + LOWER_CASE_NULLS
        blank = pc.or_(blank, _is_in(trimmed, nulls))
    short = pc.if_else(pc.less(pc.binary_length(trimmed), 5), trimmed, None)
    doubtful = _is_in(pc.ascii_lower(short), DOUBTFUL_NULLS)
    if pc.any(doubtful).as_py():
        rest = trimmed.filter(pc.invert(pc.or_(blank, doubtful)))
        forms = NUMBER, COMMA_NUMBER, BRACKETS, BRACES
        if any(pc.all(pc.match_substring_regex(rest, form)).as_py() for form in forms):
            blank = pc.or_(blank, doubtful)
    return pc.if_else(blank, None, values)


def has_decimal_commas(name: str, values: pa.Array, dialect: Dialect) -> bool:
    """Whether the known cells are numbers such as 1.234,5, from a file of semicolons."""
    return bool(
        name in dialect.semicolon_columns
        and pc.any(pc.match_substring(values, ",")).as_py()
        and pc.all(pc.match_substring_regex(values, COMMA_NUMBER)).as_py()
    )


def with_decimal_points(values: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.replace_substring_regex(values, r"[.\pZ]", ""), ",", ".")


def _is_in(texts: pa.Array, markers: Sequence[str]) -> pa.Array:
    return pc.is_in(texts, pa.array(markers, pa.large_string()))


def _is_marked(numbers: pa.Array, markers: Sequence[str]) -> pa.Array:
    """Where the numbers are NaN, or equal one of the markers."""
    marked = []
    for marker in markers:
        try:
            marked.append(float(marker))
        except ValueError:
            continue
    # In the column's own precision, where -999.9 is not the same as in a double.
    dtype = numbers.type if pa.types.is_float32(numbers.type) else pa.float64()
    floats = numbers.cast(dtype, safe=False)
    found = pc.is_in(floats, pa.array(marked, dtype))
    return pc.or_(found, pc.is_nan(floats).fill_null(False))
