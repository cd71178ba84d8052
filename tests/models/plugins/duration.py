"""A kind of column, in one file: durations that are written as `2h05`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from graphfill.features.types.quantity import to_cells
from graphfill.features.types.scalar import Scalar
from graphfill.runtime.arrow import all_match, is_text
from graphfill.store.columns import Attribute, Column


def spell(minutes):
    return pa.array([f"{m // 60}h{m % 60:02}" for m in np.rint(minutes).astype(int)], pa.string())


def minutes_of(texts):
    pairs = (text.split("h") for text in texts.to_pylist())
    return pa.array([60.0 * int(hours) + int(minutes) for hours, minutes in pairs], pa.float64())


@dataclass(frozen=True, kw_only=True)
class Duration(Scalar):
    kind: ClassVar = "duration"

    @classmethod
    def recognizes(cls, source):
        return is_text(source.values.type) and all_match(source.values, r"^\d+h\d\d$")

    @classmethod
    def parse(cls, source, like=None):
        cells = to_cells(source.values, minutes_of, 1, np.float64, source.budget)
        return Attribute(Column(source.name, cls.kind, 1, sparse=False), cells)

    def predictions(self, estimate, calibration, top, min_score):
        likely, values = self.fills(estimate, calibration, min_score)
        return np.flatnonzero(likely), {"value": values}

    def fills(self, estimate, calibration, min_score):
        minutes = self.intervals(estimate, calibration)[0]
        return np.ones(len(minutes), bool), spell(minutes)

    @classmethod
    def writer(cls, source):
        return lambda texts: texts.cast(source.values.type)
