"""Which cells of a node table are blank."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.features.types.dates import DATE
from graphfill.features.types.lists import BRACES, BRACKETS
from graphfill.features.types.numerals import COMMA_NUMBER, FORMATTED_NUMBER
from graphfill.features.types.source import SourceColumn
from graphfill.runtime.arrow import (
    NUMBER,
    all_match,
    as_text,
    is_number,
    is_text,
    map_pieces,
    with_nulls,
)
from graphfill.runtime.budget import Budget

# How databases and data frames write a null into a text file.
NULLS = ("\\N", "NULL", "NaN", "NaT", "<NA>")
# These are words too, so they are nulls only in a column that has no empty cells.
LOWER_CASE_NULLS = ("null", "nan")
# These may be values, such as NA for Namibia, except among numbers, dates or lists. In any case.
DOUBTFUL_NULLS: tuple[str, ...] = ("\\n", "null", "nan", "nat", "<na>", "na", "n/a", "#n/a", "none")
DOUBTFUL_NULLS += ("0000-00-00", "0000-00-00 00:00:00")  # MySQL's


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

    def source(self, name: str, cells: pa.ChunkedArray, budget: Budget) -> SourceColumn:
        """The column with null for each blank."""
        categorical = pa.types.is_dictionary(cells.type)
        values = map_pieces(lambda run: run.dictionary_decode(), cells) if categorical else cells
        dtype = values.type
        if isinstance(dtype, pa.BaseExtensionType | pa.StructType | pa.MapType | pa.DurationType):
            raise InputError(f"Column {name!r} has the type {dtype}. Convert it, or use --ignore.")
        source = SourceColumn(
            name,
            values,
            budget,
            categorical=categorical,
            semicolons=name in self.semicolon_columns and is_text(dtype),
            list_separator=self.list_separator,
        )
        if is_number(dtype):
            blank = _equal_any(values, self.na)
        elif is_text(dtype):
            blank = self._blank_texts(name, source.texts)
        elif pa.types.is_temporal(dtype) and self.na:
            blank = _are_in(source.texts, self.na)
        else:
            return source
        return replace(source, values=with_nulls(values, blank))

    def has_two_blanks(self, name: str, cells: pa.ChunkedArray) -> bool:
        """Whether a column has both empty cells and `NULL`, which may then be a word."""
        if self.na or name not in self.text_columns or not is_text(cells.type):
            return False
        return all(pc.index(cells, marker).as_py() >= 0 for marker in ("NULL", ""))

    def _blank_texts(self, name: str, texts: pa.ChunkedArray) -> np.ndarray:
        longest = max(map(len, [*DOUBTFUL_NULLS, *self.na])) + 8

        def shorten(run: pa.Array) -> pa.Array:
            """Trimmed, and with a long cell cut off past the longest marker."""
            return pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(run), 0, longest).fill_null("")

        starts = map_pieces(shorten, texts)
        blank = _are_in(starts, ["", *self.na])
        if self.na:  # -999 also marks -999.0
            decimals = pc.match_substring_regex(texts, r"^[-+]?\d+\.\d*$").fill_null(False)
            blank |= _equal_any(pc.if_else(decimals, texts, None), self.na)
        elif name in self.text_columns:
            blank |= _are_in(starts, NULLS if blank.any() else NULLS + LOWER_CASE_NULLS)
        doubtful = _are_in(pc.ascii_lower(starts), DOUBTFUL_NULLS)
        if doubtful.any():
            rest = with_nulls(texts, blank | doubtful)
            forms = f"{NUMBER}|{FORMATTED_NUMBER}", COMMA_NUMBER, DATE, BRACKETS, BRACES
            if any(all_match(rest, form) for form in forms):
                blank |= doubtful
        return blank


def _are_in(texts: pa.ChunkedArray, markers: Sequence[str]) -> np.ndarray:
    return pc.is_in(texts, as_text(pa.array(markers))).to_numpy().copy()


def _equal_any(numbers: pa.ChunkedArray, markers: Sequence[str]) -> np.ndarray:
    """Where the numbers are NaN, or equal one of the markers."""
    marked = []
    for marker in markers:
        with suppress(ValueError):
            marked.append(float(marker))
    # In the column's own precision, where -99.9 is not the same as in a double.
    dtype = numbers.type if pa.types.is_float32(numbers.type) else pa.float64()
    floats = numbers.cast(dtype, safe=False)
    found = pc.or_(pc.is_in(floats, pa.array(marked, dtype)), pc.is_nan(floats).fill_null(False))
    return found.to_numpy()
