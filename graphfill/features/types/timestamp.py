"""A date, or a date and a time of day. It is stored as days since 1970, in UTC."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.features.types.base import Encoder, Estimate, Writer
from graphfill.features.types.dates import DATE, DAY, DIGIT_DATE, MONTHS, DateFormat
from graphfill.features.types.moments import Moments
from graphfill.features.types.number import MOSTLY, Number
from graphfill.features.types.quantity import to_cells
from graphfill.features.types.scalar import IntervalCalibration, Scalar, ScalarEncoder
from graphfill.features.types.source import SourceColumn
from graphfill.runtime.arrow import all_match, any_match, is_number, is_text, pieces
from graphfill.schema import Column
from graphfill.store.columns import Attribute, Cells

log = logging.getLogger("graphfill")
SAMPLE = 200  # cells that show whether a column is worth parsing as dates
UNLIKE_A_VERSION = r"^\s*(\d+/|\d{4}-)|[-. ]\d{4}\b"  # 1.2.3 has the shape of a date too
# Such as June 13, 2024. It is not read, but gets a notice.
WORDY_DATE = rf"^\s*(\d\d? )?(?i:{'|'.join(MONTHS)})[a-z.]* (\d\d?, )?\d{{4}}\s*$"
UNAMBIGUOUS = datetime(2001, 12, 25)  # its spelling shows which comes first, the day or the month
# The ends and epochs of databases' calendars, which stand for "never" or "unknown".
SENTINEL = re.compile(r"\d+99-12-3[01]|(0001|1753|19[07]0|\d+99)-01-01")
PERIODS = np.array([365.2425, 7, 1])  # in days
MICROSECONDS = 1e6 * DAY
RESOLUTIONS = {
    "D": DAY * 10**6,
    "h": 3600 * 10**6,
    "m": 60 * 10**6,
    "s": 10**6,
    "ms": 1000,
    "us": 1,
}


@dataclass(frozen=True, kw_only=True)
class Timestamp(Scalar):
    """An encoded row is the time as a number, and then its phase in the year, the week and the
    day, each as a sine and a cosine. The phases are inputs only. Errors are in days."""

    kind: ClassVar = "timestamp"
    extra_fields: ClassVar = {"earliest": pa.string(), "latest": pa.string()}

    resolution: str = "us"  # the coarsest of `RESOLUTIONS` that holds the known cells

    @classmethod
    def recognizes(cls, source: SourceColumn) -> bool:
        dtype = source.values.type
        if not (is_text(dtype) or is_number(dtype)):
            return pa.types.is_date(dtype) or pa.types.is_timestamp(dtype)
        first_cells = source.values.drop_null()[:SAMPLE].cast(pa.string())
        like_dates = pc.match_substring_regex(first_cells, f"{DATE}|{DIGIT_DATE}|{WORDY_DATE}")
        if pc.mean(like_dates).as_py() < MOSTLY:
            return False
        try:
            layout = DateFormat.of(source.texts)
            for run in pieces(source.texts):
                layout.parse(run.drop_null())
        except ValueError as error:
            if any_match(first_cells, UNLIKE_A_VERSION):
                log.warning(
                    f"Column {source.name!r} is not read as dates: {error}. "
                    "If a cell marks a blank, give it with --na."
                )
            return False
        return True

    @classmethod
    def parse(cls, source: SourceColumn, like: Column | None = None) -> Attribute:
        dtype, layout = source.values.type, _layout(source)

        def days(known: pa.Array) -> pa.Array:
            if layout:
                return pa.array(layout.parse(known))
            moments = known.cast(pa.timestamp("us", getattr(dtype, "tz", None)), safe=False)
            return pa.array(moments.cast(pa.int64()).to_numpy() / MICROSECONDS)

        values = source.texts if layout else source.values
        cells = to_cells(values, days, 1, np.float64, source.budget)
        spelling = layout.spell([UNAMBIGUOUS])[0] if layout else ""
        return Attribute(Column(source.name, cls.kind, 1, sparse=False, spelling=spelling), cells)

    @classmethod
    def marker(cls, value: float) -> str:
        return str(np.datetime_as_string(_moments(np.array(value), "s"), "auto"))

    @classmethod
    def is_sentinel(cls, value: float) -> bool:
        # In UTC it may fall on the day before or after.
        return any(SENTINEL.match(cls.marker(value + days)) for days in (-1, 0, 1))

    @classmethod
    def fit(
        cls, column: Column, vocabulary: list[str], moments: Moments, sample: Cells, is_target: bool
    ) -> Self:
        stats = super().fit(column, vocabulary, moments, sample, is_target)
        ticks = np.asarray(sample.matrix) * MICROSECONDS
        resolution = next(
            unit
            for unit, size in RESOLUTIONS.items()
            if (np.abs(ticks - size * np.rint(ticks / size)) < 50).all()
        )
        width = 1 + 2 * len(PERIODS)
        column, mean = replace(column, width=width), np.zeros(width, np.float32)
        return replace(stats, column=column, mean=mean, resolution=resolution)

    def encoder(self, vocabulary: Sequence[str]) -> Encoder:
        return _WithPhases(self)

    def predictions(
        self, estimate: Estimate, calibration: IntervalCalibration, top: int, min_score: float
    ) -> tuple[np.ndarray, dict[str, Any]]:
        moments = _moments(self.intervals(estimate, calibration), self.resolution)
        texts = np.datetime_as_string(moments, "s" if self.resolution in ("h", "m") else None)
        return np.arange(texts.shape[1]), dict(zip(("value", "earliest", "latest"), texts))

    def fills(
        self, estimate: Estimate, calibration: IntervalCalibration, min_score: float
    ) -> tuple[np.ndarray, pa.Array]:
        moments = _moments(self.intervals(estimate, calibration)[0], self.resolution)
        return np.ones(len(moments), bool), pa.array(moments.astype("datetime64[us]"))

    @classmethod
    def writer(cls, source: SourceColumn) -> Writer:
        dtype, layout = source.values.type, _layout(source)
        # Summer time moves local midnight in UTC, where the resolution is found.
        midnights = all_match(source.texts, r"[ T]00:00(:00(\.0+)?)?([^:.\d]|$)")

        def write(moments: pa.Array) -> pa.Array:
            if layout is None:
                moments = moments.cast(dtype, safe=False)
                return pc.round_temporal(moments, unit="day") if midnights else moments
            if midnights:
                local = pc.round_temporal(pc.add(moments, layout.utc_offset), unit="day")
                moments = pc.subtract(local, layout.utc_offset)
            return pa.array(layout.spell(moments.to_pylist()), pa.string()).cast(dtype)

        return write

    @classmethod
    def typed(cls, source: SourceColumn) -> Writer | None:
        return Number.typed(source) if all_match(source.values, DIGIT_DATE) else None


class _WithPhases(ScalarEncoder):
    def __init__(self, stats: Timestamp) -> None:
        super().__init__(stats)
        self.affine = None

    def __call__(self, cells: Cells, rows: np.ndarray, visible: np.ndarray) -> Cells:
        encoded = super().__call__(cells, rows, visible)
        angles = (2 * np.pi * (np.asarray(cells.matrix)[rows] / PERIODS % 1)).astype(np.float32)
        phases = np.hstack([np.sin(angles), np.cos(angles)]) * encoded.known[:, None]
        return Cells(encoded.known, np.hstack([np.asarray(encoded.matrix), phases]))


def _layout(source: SourceColumn) -> DateFormat | None:
    """How its cells are spelled, unless they have a type for dates."""
    if pa.types.is_temporal(source.values.type):
        return None
    return DateFormat.of(source.texts, source.spelling or "2001-12-31")


def _moments(days: np.ndarray, unit: str) -> np.ndarray:
    ticks = np.rint(days * (MICROSECONDS / RESOLUTIONS[unit]))
    return ticks.astype(np.int64).astype(f"datetime64[{unit}]")
