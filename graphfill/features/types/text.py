"""Text: each cell is read as the set of its tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.features.types.base import Encoder, Writer
from graphfill.features.types.discrete import Renumbering, index_values
from graphfill.features.types.multivalued import Multivalued
from graphfill.features.types.source import SourceColumn
from graphfill.features.types.tokens import NGRAM_MARK, tokenize
from graphfill.runtime.arrow import is_list, is_number, is_text, pieces
from graphfill.runtime.sparse import Sparse
from graphfill.schema import Column
from graphfill.store.columns import Attribute, Cells

FEW_VALUES = 100  # with no more distinct values than this, a column is always a category
LEAST_COUNT = 3  # a rarer token, such as a serial number, could only be memorised


@dataclass(frozen=True, kw_only=True)
class Text(Multivalued):
    kind: ClassVar = "text"
    filled_by_default: ClassVar = False
    most_values: ClassVar = 4096

    @classmethod
    def recognizes(cls, source: SourceColumn) -> bool:
        """Most of its values occur once. Numbers come this far only if they are codes."""
        dtype = source.values.type
        if not (is_text(dtype) or is_number(dtype) or pa.types.is_time(dtype)):
            return False
        return source.count_distinct(source.known) > max(FEW_VALUES, source.known.sum() / 2)

    @classmethod
    def parse(cls, source: SourceColumn, like: Column | None = None) -> Attribute:
        tokenizer = like.tokenizer if like else "ngrams"
        runs = ((len(run), tokenize(run, tokenizer)) for run in pieces(source.texts))
        matrix, vocabulary = index_values(runs, source.budget)
        column = Column(source.name, cls.kind, len(vocabulary), True, tokenizer)
        return Attribute(column, Cells(source.known, matrix), vocabulary)

    @classmethod
    def notices(cls, attribute: Attribute) -> Iterator[str]:
        return iter(())

    @classmethod
    def blank_markers(cls, attribute: Attribute) -> list[str]:
        return []

    @classmethod
    def unfilled_advice(cls) -> str:
        return (
            "--fill COL predicts its words. For whole values, give --kind COL=category, "
            "or if it holds lists --list-separator."
        )

    @classmethod
    def check_fillable(cls, column: Column, vocabulary: Sequence[str]) -> None:
        if all(token[0].isdigit() or token[0] == NGRAM_MARK for token in vocabulary):
            raise InputError(
                f"Column {column.name!r} holds codes, and a text is filled with loose words. "
                f"To fill it with whole values, import it with --kind '{column.name}=category'."
            )

    @classmethod
    def eligible_counts(
        cls, counts: np.ndarray, vocabulary: list[str], is_target: bool
    ) -> np.ndarray:
        """A text that is to be filled keeps only its words."""
        counts = counts * ~_are_ngrams(vocabulary) if is_target else counts
        common = counts >= LEAST_COUNT
        return counts * common if common.any() else counts

    def mapping(self, vocabulary: Sequence[str]) -> np.ndarray:
        indices = pc.index_in(pa.array(vocabulary, pa.large_string()), self.names)
        return indices.fill_null(-1).to_numpy()

    def check_reads(self, column: Column, vocabulary: Sequence[str]) -> None:
        """A few new rows may well have none of the run's words."""

    def encoder(self, vocabulary: Sequence[str]) -> Encoder:
        return _CountingWords(self.mapping(vocabulary), -_are_ngrams(vocabulary).astype(np.int32))

    def is_scored(self, sizes: np.ndarray) -> np.ndarray:
        return sizes > 0

    @classmethod
    def writer(cls, source: SourceColumn) -> Writer:
        dtype = source.values.type

        def write(words: pa.Array) -> pa.Array:
            return (words if is_list(dtype) else pc.binary_join(words, " ")).cast(dtype)

        return write


@dataclass
class _CountingWords(Renumbering):
    """N-grams are inputs, and do not count among a cell's true values."""

    words: np.ndarray  # 0 for each word of the stored vocabulary, and -1 for each n-gram

    def sizes(self, cells: Cells, rows: np.ndarray) -> np.ndarray:
        assert isinstance(cells.matrix, Sparse)
        return cells.matrix.renumber(rows, self.words, np.ones(len(rows), bool)).sizes


def _are_ngrams(vocabulary: Sequence[str]) -> np.ndarray:
    return np.array([token.startswith(NGRAM_MARK) for token in vocabulary], bool)
