"""Dates and times inside text cells."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

DATE = (
    r"^\s*(?P<first>\d{4}|\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?P<third>\d{4}|\d\d?)"
    r"(?:(?P<gap>[ T])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?"
    r"(?P<zone>Z| ?UTC| ?(?P<zone_hours>[-+]\d\d):?(?P<zone_minutes>\d\d)?)?)?\s*$"
)
DAY = 86_400  # seconds
FIELDS = ("first", "second", "third")


@dataclass(frozen=True)
class DateFormat:
    order: str  # of the year, the month and the day: "ymd", "dmy" or "mdy"
    example: str  # a known cell, after which new ones are spelled

    @classmethod
    def of(cls, texts: pa.ChunkedArray) -> DateFormat:
        """From cells that all match `DATE`. Raises ValueError if their order is not clear."""
        known = texts.drop_null()
        parts = pc.extract_regex(known, DATE)
        first, second, _ = (_numbers(parts, name) for name in FIELDS)
        example = known[int(pc.utf8_length(known).to_numpy().argmax())].as_py()

        def is_year(name: str) -> bool:
            return pc.min(pc.utf8_length(pc.struct_field(parts, name))).as_py() == 4

        if is_year("first"):
            return cls("ymd", example)
        if is_year("third") and ((first > 12).any() or parts[0]["mark"].as_py() == "."):
            return cls("dmy", example)
        if is_year("third") and (second > 12).any():
            return cls("mdy", example)
        raise ValueError(f"{example!r} could be read in several ways; write it as 2024-06-13")

    def parse(self, texts: pa.Array) -> np.ndarray:
        """Days since 1970, in UTC. Raises ValueError for a date that does not exist."""
        parts = pc.extract_regex(texts, DATE)
        year, month, day = (
            _numbers(parts, FIELDS[self.order.index(unit)]).astype(int) for unit in "ymd"
        )
        months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
        dates = months.astype("datetime64[D]") + (day - 1)
        wrong = (year < 1) | (month < 1) | (month > 12) | (dates.astype("datetime64[M]") != months)
        if wrong.any():
            raise ValueError(f"there is no date {texts[int(wrong.argmax())].as_py()!r}")
        clock = [_numbers(parts, name) for name in ("hour", "minute", "seconds")]
        offset = _offset(_numbers(parts, "zone_hours"), _numbers(parts, "zone_minutes"))
        return dates.astype(int) + (np.dot([3600, 60, 1], clock) - offset) / DAY

    def spell(self, moments: list[datetime]) -> list[str]:
        """In the example's layout and time zone."""
        found = re.match(DATE, self.example)
        assert found
        units = {"y": "{0.year:04}", "m": "{0:%m}", "d": "{0:%d}"}
        layout = found["mark"].join(units[unit] for unit in self.order)
        if found["gap"]:
            layout += found["gap"] + "{0:%H:%M}"
        if found["seconds"]:  # with as many decimals as the example has
            layout += f":{{1:.{len(found['seconds'])}}}"
        layout += found["zone"] or ""
        zone = (np.float64(found[name] or 0) for name in ("zone_hours", "zone_minutes"))
        offset = timedelta(seconds=float(_offset(*zone)))
        return [layout.format(utc + offset, f"{utc:%S.%f}") for utc in moments]


def _numbers(parts: pa.Array, name: str) -> np.ndarray:
    """One of `DATE`'s groups, and 0 where it is absent."""
    texts = pc.struct_field(parts, name)
    return np.asarray(pc.if_else(pc.equal(texts, ""), "0", texts).cast(pa.float64()))


def _offset(hours: np.ndarray | np.float64, minutes: np.ndarray | np.float64) -> np.ndarray:
    return 3600 * hours + np.copysign(60 * minutes, hours)
