"""A number, such as a price."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.features.types.base import Estimate, Writer
from graphfill.features.types.numerals import (
    GROUP_MARKS,
    are_numbered_labels,
    negates_in_parentheses,
    plain_numbers,
)
from graphfill.features.types.quantity import to_cells
from graphfill.features.types.scalar import IntervalCalibration, Scalar
from graphfill.features.types.source import SourceColumn
from graphfill.runtime.arrow import (
    NUMBER,
    all_match,
    any_match,
    as_text,
    is_number,
    is_text,
    with_nulls,
)
from graphfill.schema import Column
from graphfill.store.columns import Attribute

MOSTLY = 0.9
MOST_CODES = 4096
DIGITS = rf"[\d.,{GROUP_MARKS}]+"
UNSIGNED = rf"([$€£] ?{DIGITS}|{DIGITS} ?[$€£%]|\d[\d.\pZ{GROUP_MARKS}]*,[\d.,]+)"
AMOUNT = rf"^\s*(-?{UNSIGNED}|\({UNSIGNED}\)|[$€£] ?\({DIGITS}\))\s*$"
DIGIT_CODE = r"^\s*(0\d+|\d{16,}|\+\d{8,})\s*$"  # which a float would change: 007, a card, a phone
INTEGER = r"^\s*-?\d{1,15}\s*$"
CODE_NAME = re.compile(
    r"(?i:(\b|_)(zip|plz|post(al|leitzahl)?|fips|naics|ean|upc|isbn|sku)[ _]?(code)?\d?"
    r"|(?<!of)(\b|_|pin)(id|code))$|[a-z](Id|ID|Code)$"
)


@dataclass(frozen=True, kw_only=True)
class Number(Scalar):
    kind: ClassVar = "number"
    extra_fields: ClassVar = {"low": pa.float64(), "high": pa.float64()}

    @classmethod
    def recognizes(cls, source: SourceColumn) -> bool:
        if source.has_decimal_commas:
            return True
        dtype = source.values.type
        return (
            is_number(dtype) or (is_text(dtype) and _spells_numbers(source))
        ) and not _are_codes(source.name, _floats(source))

    @classmethod
    def parse(cls, source: SourceColumn, like: Column | None = None) -> Attribute:
        entries = partial(plain_numbers, source.has_decimal_commas)
        cells = to_cells(source.values, entries, 1, np.float64, source.budget)
        return Attribute(Column(source.name, cls.kind, 1, sparse=False), cells)

    @classmethod
    def could_be_codes(cls, distinct: np.ndarray) -> bool:
        """Long numbers of about one length. For amounts, the nearest known is near enough."""
        if not 0 < len(distinct) <= MOST_CODES:
            return False
        return distinct[0] >= 1000 and distinct[-1] < 100 * distinct[0]

    def predictions(
        self, estimate: Estimate, calibration: IntervalCalibration, top: int, min_score: float
    ) -> tuple[np.ndarray, dict[str, Any]]:
        values, low, high = self.intervals(estimate, calibration)
        texts = [f"{value:.0f}" for value in values.tolist()] if self.whole else values
        return np.arange(len(values)), {"value": as_text(pa.array(texts)), "low": low, "high": high}

    def fills(
        self, estimate: Estimate, calibration: IntervalCalibration, min_score: float
    ) -> tuple[np.ndarray, pa.Array]:
        values = self.intervals(estimate, calibration)[0]
        return np.ones(len(values), bool), pa.array(values)

    @classmethod
    def writer(cls, source: SourceColumn) -> Writer:
        dtype, known = source.values.type, _floats(source)
        whole = len(known) > 0 and bool((known == np.rint(known)).all())
        digits = 0 if whole else dtype.scale if pa.types.is_decimal(dtype) else None
        fraction = "" if is_text(dtype) and _are_integers(source) else ".0"
        commas, parentheses = source.has_decimal_commas, negates_in_parentheses(source.values)
        least, greatest = known.min(initial=np.inf), known.max(initial=-np.inf)

        def write(values: pa.Array) -> pa.Array:
            if digits is not None:
                values = pc.add(pc.round(values, digits), 0.0)  # adding 0 turns -0 into 0
            if not is_text(dtype):
                return values.cast(dtype, safe=False)
            if whole:
                texts = pa.array([f"{value:.0f}{fraction}" for value in values.to_pylist()], dtype)
            else:
                # A float32's figures, unless they are too few, or round past the known range.
                short = as_text(values.cast(pa.float32(), safe=False))
                rounded = short.cast(pa.float64()).to_numpy()
                enough = (np.abs(rounded) < 1e5) & (least <= rounded) & (rounded <= greatest)
                texts = pc.if_else(enough, short, as_text(values))
            if parentheses:
                texts = pc.replace_substring_regex(texts, "^-(.*)", r"(\1)")
            return (pc.replace_substring(texts, ".", ",") if commas else texts).cast(dtype)

        return write

    @classmethod
    def typed(cls, source: SourceColumn) -> Writer:
        dtype = pa.int64() if _are_integers(source) else pa.float64()
        commas = source.has_decimal_commas

        def convert(texts: pa.Array) -> pa.Array:
            texts = pc.utf8_trim_whitespace(plain_numbers(commas, texts))
            numeric = pc.match_substring_regex(texts, INTEGER if dtype == pa.int64() else NUMBER)
            return pc.if_else(numeric, texts, None).cast(dtype)

        return convert


def _are_integers(source: SourceColumn) -> bool:
    return all_match(plain_numbers(False, source.values), INTEGER)


def _floats(source: SourceColumn) -> np.ndarray:
    """The known cells, which must be numbers."""
    known = plain_numbers(source.has_decimal_commas, source.values.drop_null())
    known = pc.utf8_trim_whitespace(known) if is_text(known.type) else known
    return known.cast(pa.float64(), safe=False).to_numpy()


def _spells_numbers(source: SourceColumn) -> bool:
    """Raises `InputError` for text that was surely meant to be numbers, but is not."""
    name, texts = source.name, source.values
    plain = plain_numbers(False, texts)
    numeric = pc.match_substring_regex(plain, NUMBER).fill_null(False).to_numpy()
    if numeric.any() and are_numbered_labels(with_nulls(texts, ~numeric)):
        return False
    others, has_codes = source.known & ~numeric, any_match(texts, DIGIT_CODE)
    if not others.any():
        return not has_codes
    example = texts[int(others.argmax())].as_py()
    if numeric.any() and not has_codes:
        words, mostly = source.count_distinct(others), numeric.sum() > MOSTLY * source.known.sum()
        if source.count_distinct(numeric) > 2 * words and (words <= 2 or mostly):
            raise InputError(
                f"Column {name!r} holds numbers and also {example!r}. If that marks "
                f"a blank, add --na {example!r}; otherwise --kind '{name}=category'."
            )
    if all_match(plain, f"{NUMBER}|{AMOUNT}"):
        raise InputError(
            f"Column {name!r} has numbers spelled like {example!r}. "
            f"Write them as 1234.5, or add --kind '{name}=category'."
        )
    return False


def _are_codes(name: str, values: np.ndarray) -> bool:
    """Whether numbers name things, as postcodes do, so that one between two means nothing.

    Either the column's name says so, or they are a few long numbers of one length, which recur,
    and are scattered over their range.
    """
    if not np.isfinite(values).all() or (values != np.rint(values)).any():
        return False
    if CODE_NAME.search(name):
        return True
    distinct = np.unique(values)
    if not (3 <= len(distinct) <= len(values) / 5 and 1000 <= distinct[0] < distinct[-1] < 2**53):
        return False
    steps = np.diff(distinct).astype(np.int64)
    unit = np.gcd.reduce(steps)  # a multiple of five for round amounts
    one_length = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    return bool(one_length and unit % 5 and steps.mean() > 20 * unit)
