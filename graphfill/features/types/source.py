"""A column of the user's table, on its way to a `ColumnType`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.features.types.lists import parse_lists
from graphfill.features.types.numerals import COMMA_NUMBER, IN_PARENTHESES
from graphfill.runtime.arrow import all_match, any_match, as_text, is_list, is_text, pieces
from graphfill.runtime.budget import Budget
from graphfill.store.numbering import HashedIds


@dataclass(frozen=True)
class SourceColumn:
    name: str
    values: pa.ChunkedArray  # null where blank. They may be mapped from a file.
    budget: Budget
    declared: bool = False  # whether its kind is given, and not to be inferred
    categorical: bool = False  # whether it came as a dictionary, such as a pandas Categorical
    semicolons: bool = False  # whether it came from a text file of semicolons
    list_separator: str = ""
    spelling: str = ""  # an earlier table's `Column.spelling`, for what these cells do not show

    @property
    def is_blank(self) -> bool:
        return self.values.null_count == len(self.values)

    @cached_property
    def known(self) -> np.ndarray:
        return self.values.is_valid().to_numpy()

    @cached_property
    def has_decimal_commas(self) -> bool:
        """Whether the cells are numbers such as 1.234,5, as spreadsheets write among semicolons."""
        texts = self.values
        if not (self.semicolons and all_match(texts, COMMA_NUMBER) and any_match(texts, ",")):
            return False
        return not all_match(texts, IN_PARENTHESES)  # those are pairs: (1,2)

    @cached_property
    def lists(self) -> pa.ChunkedArray | None:
        """The cells as lists, if they are lists or spell them."""
        if is_list(self.values.type):
            return self.values
        if not is_text(self.values.type) or (self.has_decimal_commas and not self.declared):
            return None
        return parse_lists(self.name, self.values, self.list_separator, self.declared, self.budget)

    @cached_property
    def texts(self) -> pa.ChunkedArray:
        """The cells as a text file would hold them."""
        texts = as_text(self.values)
        if pa.types.is_temporal(self.values.type):
            return pc.replace_substring_regex(texts, r"( 00:00:00)?\.0+$| 00:00:00$", "")
        return texts

    @cached_property
    def hashes(self) -> np.ndarray:
        """Of each cell's text, so that distinct values can be counted without a copy of them."""
        return np.concatenate([HashedIds.of(piece).keys for piece in pieces(self.texts)])

    def count_distinct(self, rows: np.ndarray) -> int:
        return len(np.unique(self.hashes[rows]))

    def padded(self, rows: int) -> SourceColumn:
        """With blanks at the end, for the nodes that are seen only in the edges."""
        blanks = pa.nulls(rows - len(self.values), self.values.type)
        return replace(self, values=pa.chunked_array([*self.values.chunks, blanks]))
