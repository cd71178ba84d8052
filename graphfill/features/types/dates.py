"""Dates and times inside text cells."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.runtime.arrow import all_match, any_match

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
DATE = (
    rf"^\s*(?P<first>\d{{4}}|\d\d?)(?P<mark>[-/.])(?P<second>\d\d?|(?i:{'|'.join(MONTHS)}))"
    r"[-/.](?P<third>\d{4}|\d\d?)"
    r"(?:(?P<gap>[ T])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?"
    r"(?P<half> ?[AP]M)?"
    r"(?P<zone>Z| ?UTC| ?(?P<zone_hours>[-+]\d\d):?(?P<zone_minutes>\d\d)?)?)?\s*$"
)
DIGIT_DATE = r"^\s*((?:19|20|99)\d\d)(0[1-9]|1[0-2])([0-3]\d)(\.0)?\s*$"  # 20240613
DAY = 86_400  # seconds
FIELDS = ("first", "second", "third")


@dataclass(frozen=True)
class DateFormat:
    order: str  # of the year, the month and the day: "ymd", "dmy" or "mdy"
    example: str  # a known cell, after which new ones are spelled

    @classmethod
    def of(cls, texts: pa.ChunkedArray, hint: str = "") -> DateFormat:
        """The format of these cells. Where they leave it open, it is that of the cell `hint`.

        Raises ValueError if they are not all dates, or if their order is not clear.
        """
        known = texts.drop_null() if texts.null_count < len(texts) else pa.chunked_array([[hint]])
        example = known[int(pc.utf8_length(known).to_numpy().argmax())].as_py()
        if all_match(known, DIGIT_DATE):
            return cls("ymd", example)
        parts = pc.extract_regex(known, DATE)
        if parts.null_count:
            stray = known.filter(parts.is_null())[0].as_py()
            raise ValueError(f"{stray!r} is not a date such as 2024-06-13")
        first, second, _ = (_numbers(parts, name) for name in FIELDS)

        def is_year(name: str) -> bool:
            return pc.min(pc.utf8_length(pc.struct_field(parts, name))).as_py() == 4

        if is_year("first"):
            return cls("ymd", example)
        if is_year("third"):
            named_months = any_match(pc.struct_field(parts, "second"), r"\D")
            if (first > 12).any() or named_months or parts[0]["mark"].as_py() == ".":
                return cls("dmy", example)
            if (second > 12).any():
                return cls("mdy", example)
            if hint and (order := cls.of(pa.chunked_array([[hint]])).order) != "ymd":
                return cls(order, example)
        raise ValueError(f"{example!r} could be read in several ways; write it as 2024-06-13")

    @property
    def is_digits(self) -> bool:
        return bool(re.match(DIGIT_DATE, self.example))

    @property
    def utc_offset(self) -> timedelta:
        found = re.match(DATE, _with_dashes(pa.array([self.example]))[0].as_py())
        assert found
        zone = (np.float64(found[name] or 0) for name in ("zone_hours", "zone_minutes"))
        return timedelta(seconds=float(_offset(*zone)))

    def parse(self, texts: pa.Array) -> np.ndarray:
        """Days since 1970, in UTC. Raises ValueError for a date that does not exist."""
        parts = pc.extract_regex(_with_dashes(texts) if self.is_digits else texts, DATE)
        year, month, day = (
            _numbers(parts, FIELDS[self.order.index(unit)]).astype(int) for unit in "ymd"
        )
        months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
        dates = months.astype("datetime64[D]") + (day - 1)
        wrong = (year < 1) | (month < 1) | (month > 12) | (dates.astype("datetime64[M]") != months)
        if wrong.any():
            raise ValueError(f"there is no date {texts[int(wrong.argmax())].as_py()!r}")
        hour, minute, seconds = (_numbers(parts, name) for name in ("hour", "minute", "seconds"))
        am, pm = (np.asarray(pc.ends_with(parts.field("half"), half)) for half in ("AM", "PM"))
        hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
        offset = _offset(_numbers(parts, "zone_hours"), _numbers(parts, "zone_minutes"))
        return dates.astype(int) + (3600 * hour + 60 * minute + seconds - offset) / DAY

    def spell(self, moments: list[datetime]) -> list[str]:
        """Times in UTC, in the example's layout and time zone."""
        if digits := re.match(DIGIT_DATE, self.example):
            return [f"{moment:%Y%m%d}{digits[4] or ''}" for moment in moments]
        found = re.match(DATE, self.example)
        assert found
        month = "{0:%b}" if found["second"].isalpha() else "{0:%m}"
        units = {"y": "{0.year:04}", "m": month, "d": "{0:%d}"}
        layout = found["mark"].join(units[unit] for unit in self.order)
        if found["gap"]:
            layout += found["gap"] + ("{0:%I:%M}" if found["half"] else "{0:%H:%M}")
        if found["seconds"]:  # with as many decimals as the example has
            layout += f":{{1:.{len(found['seconds'])}}}"
        if found["half"]:
            layout += found["half"][:-2] + "{0:%p}"
        layout += found["zone"] or ""
        offset = self.utc_offset
        return [layout.format(utc + offset, f"{utc:%S.%f}") for utc in moments]


def _with_dashes(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, DIGIT_DATE, r"\1-\2-\3")


def _numbers(parts: pa.Array, name: str) -> np.ndarray:
    """One of `DATE`'s groups as numbers, and 0 where it is absent."""
    texts = pc.struct_field(parts, name)
    if name == "second":
        months = pc.add(pc.index_in(pc.ascii_lower(texts), pa.array(MONTHS, texts.type)), 1)
        texts = pc.coalesce(months.cast(texts.type), texts)
    return np.asarray(pc.if_else(pc.equal(texts, ""), "0", texts).cast(pa.float64()))


def _offset(hours: np.ndarray | np.float64, minutes: np.ndarray | np.float64) -> np.ndarray:
    return 3600 * hours + np.copysign(60 * minutes, hours)
