"""What numbers and timestamps have in common: one quantity, estimated with an interval."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from graphfill.features.types.base import Calibration, Encoder, Estimate, Totals, Truth
from graphfill.features.types.moments import Moments
from graphfill.features.types.outliers import NO_FENCES, fences
from graphfill.features.types.quantity import Quantity, Standardizing
from graphfill.store.columns import Attribute, Cells, Column

COVERAGE = 0.9
NORMAL_QUANTILE = 1.645
RESIDUALS = 29  # quantiles that stand for the distribution of errors
SKEWED = 1.0
UNSEEN = 0.02  # if so few cells hold a value that no other does, new cells hold no new values
NINES = re.compile(r"-?9+[789](\.9+)?")  # surveys also use 997 and 998
NAMED = 3  # wild values in a notice


@dataclass(frozen=True)
class IntervalCalibration(Calibration):
    """Errors are in units of the error that the model expects of each cell."""

    low: float  # the errors at the ends of the interval
    high: float
    shrinkage: float = 0.0  # the weight of the column's mean in each estimate
    residuals: Sequence[float] = (0.0,)  # quantiles of the errors


@dataclass(frozen=True, kw_only=True)
class Scalar(Quantity):
    """A skewed column is encoded from `asinh(value / knee)`, which is logarithmic past the knee."""

    scalar: ClassVar = True
    sample_size: ClassVar = 1 << 15
    calibration_type: ClassVar = IntervalCalibration

    # These are in the column's own units.
    knee: float = 0.0  # or 0 for no transform
    average: float = 0.0
    extremes: Sequence[float] = ()  # `bounds`, exactly
    fences: Sequence[float] = ()  # past these a value is wild, and counts as unknown
    whole: bool = False
    levels: np.ndarray = field(default_factory=lambda: np.empty(0))  # if any, the only valid fills

    @classmethod
    def marker(cls, value: float) -> str:
        """A value as `--na` takes it."""
        return repr(value).removesuffix(".0")

    @classmethod
    def is_sentinel(cls, value: float) -> bool:
        """Whether people write this value for "unknown", as they do 999."""
        return bool(NINES.fullmatch(cls.marker(value)))

    @classmethod
    def notices(cls, attribute: Attribute) -> Iterator[str]:
        if wild := cls._wild_values(attribute):
            yield (
                f"holds {', '.join(wild)}, far from its other values. Such cells are kept, but "
                f"nothing is learned from them. To fill them, add --na={wild[0]}."
            )

    @classmethod
    def could_be_codes(cls, distinct: np.ndarray) -> bool:
        """Whether to fill in only these whole numbers, since one between two may mean nothing."""
        return False

    @classmethod
    def blank_markers(cls, attribute: Attribute) -> list[str]:
        values = _known_values(attribute.cells)
        return cls._wild_values(attribute) + ["-1"] * (set(values[values < 0].tolist()) == {-1})

    @classmethod
    def _wild_values(cls, attribute: Attribute) -> list[str]:
        values = _known_values(attribute.cells)
        wild, counts = np.unique(
            values[~_within(values, fences(values, cls.is_sentinel))], return_counts=True
        )
        return list(map(cls.marker, wild[np.argsort(-counts, kind="stable")[:NAMED]].tolist()))

    @classmethod
    def survey(cls, column: Column, sample: Cells) -> Callable[[Cells], Moments]:
        limits = fences(_known_values(sample), cls.is_sentinel)
        return partial(_survey, Moments.about(1, _without_wild(sample, limits)), limits)

    @classmethod
    def fit(
        cls, column: Column, vocabulary: list[str], moments: Moments, sample: Cells, is_target: bool
    ) -> Self:
        limits = fences(_known_values(sample), cls.is_sentinel)
        values = _known_values(_without_wild(sample, limits))
        levels, counts = np.unique(values, return_counts=True)
        recur = np.count_nonzero(counts == 1) < UNSEEN * len(values)
        closed = moments.whole and (recur or cls.could_be_codes(levels))
        stats = cls(
            **cls.standardized(column, moments),
            average=float(moments.mean[0]),
            extremes=moments.extremes.ravel().tolist(),
            fences=() if limits == NO_FENCES else limits,
            whole=moments.whole,
            levels=levels if closed else levels[:0],
        )
        if not (knee := _best_knee(values)):
            return stats
        transformed = np.arcsinh(values / knee)
        shift, scale = transformed.mean(keepdims=True), transformed.std(keepdims=True)
        bounds = (np.arcsinh(moments.extremes / knee) - shift) / scale
        return replace(stats, knee=knee, shift=shift, scale=scale, bounds=bounds.astype(np.float32))

    def encoder(self, vocabulary: Sequence[str]) -> Encoder:
        return ScalarEncoder(self)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        values = super().decode(encoded)
        values = np.sinh(values) * self.knee if self.knee else values
        for bound, extreme in zip(self.bounds, self.extremes):  # float32 would just miss them
            values[np.isclose(encoded, bound, rtol=1e-6, atol=1e-6)] = extreme
        return values

    def calibration_sample(self, estimate: Estimate, truth: Truth) -> np.ndarray:
        return np.hstack(
            [*self._centre_and_spread(estimate), np.asarray(truth.cells.matrix)[:, :1]]
        )

    def calibrate(self, sample: np.ndarray) -> IntervalCalibration:
        centres, spreads, truths = np.split(sample, 3, axis=1)
        errors, tail = ((truths - centres) / spreads)[:, 0], (1 - COVERAGE) / 2
        if len(errors) * tail < 1:  # too few to see the tails
            reach = NORMAL_QUANTILE if np.ptp(self.bounds) else 0.0
            return IntervalCalibration(-reach, reach)
        # Early stopping chose the weights on these cells, which makes their errors a little small.
        tail -= min(tail / 2, 0.1 / len(errors) ** 0.5)
        low, high = np.quantile(errors, [tail, 1 - tail], method="weibull").tolist()
        residuals = np.quantile(errors, (np.arange(RESIDUALS) + 0.5) / RESIDUALS).tolist()
        calibration = IntervalCalibration(min(low, 0), max(high, 0), 0.0, residuals)

        found, true = self._expected(centres, spreads, calibration), self._true_values(truths)
        costs = [np.square(found + w * (self.average - found) - true).sum() for w in (0, 0.5, 1)]
        return replace(calibration, shrinkage=int(np.argmin(costs)) / 2 * (costs[2] < costs[0]))

    def intervals(self, estimate: Estimate, calibration: IntervalCalibration) -> np.ndarray:
        """[3, cells] in the column's units: the values to fill in, and their intervals' ends."""
        centre, spread = self._centre_and_spread(estimate)
        ends = centre + spread * np.array([calibration.low, calibration.high])
        # A run of format 2 has no `extremes`, and kept to its bounds only if it gave spreads.
        if self.extremes or estimate.dense.shape[1] > self.column.width:
            ends = ends.clip(*self.bounds)
        low, high = self.decode(ends).T
        value = self.nearest_valid(self._expected(centre, spread, calibration))
        if self.whole:  # inward, so that the interval holds the same whole numbers
            low, high = np.ceil(low - 1e-6) + 0.0, np.floor(high + 1e-6)
        return np.stack([value, np.minimum(low, value), np.maximum(high, value)])

    def nearest_valid(self, values: np.ndarray) -> np.ndarray:
        """For each estimate, the nearest value that the column could hold."""
        if len(self.levels):
            return self.levels[((self.levels[1:] + self.levels[:-1]) / 2).searchsorted(values)]
        values = np.rint(values) + 0.0 if self.whole else values  # adding 0 turns -0 into 0
        return values.clip(self.extremes[0], self.extremes[1]) if self.extremes else values

    def totals(self, estimate: Estimate, truth: Truth, calibration: IntervalCalibration) -> Totals:
        true = self._true_values(np.asarray(truth.cells.matrix)[:, :1])
        values, low, high = self.intervals(estimate, calibration)
        errors, inside = np.abs(values - true), (low <= true) & (true <= high)
        return {"squared": errors @ errors, "absolute": errors.sum(), "inside": inside.sum()}

    def scores(self, totals: Totals, cells: int) -> dict[str, float]:
        return {
            "rmse": float(totals["squared"] / cells) ** 0.5,
            "mae": float(totals["absolute"] / cells),
            "coverage": float(totals["inside"] / cells),
        }

    def restored(self, estimate: Estimate, calibration: IntervalCalibration) -> np.ndarray:
        return self.intervals(estimate, calibration)[:1].T

    def _centre_and_spread(self, estimate: Estimate) -> tuple[np.ndarray, np.ndarray]:
        """[cells, 1] each. A model that gives no spread expects the same error of every cell."""
        centre, spread = estimate.dense[:, :1], estimate.dense[:, self.column.width :]
        return centre, spread if spread.shape[1] else np.ones_like(centre)

    def _expected(
        self, centre: np.ndarray, spread: np.ndarray, calibration: IntervalCalibration
    ) -> np.ndarray:
        """Under a transform, it is the mean over the validation errors, each added before the
        transform is undone: the smearing estimate (Duan 1983)."""
        if self.knee:
            centre = (centre + spread * np.array(calibration.residuals)).clip(*self.bounds)
        weight = calibration.shrinkage
        return (1 - weight) * self.decode(centre).mean(1) + weight * self.average

    def _true_values(self, encoded: np.ndarray) -> np.ndarray:
        values = self.decode(encoded)[:, 0]
        return np.rint(values) if self.whole else values


class ScalarEncoder(Standardizing):
    def __init__(self, stats: Scalar) -> None:
        super().__init__(stats.shift, stats.scale)
        self.knee, self.fences = stats.knee, stats.fences or NO_FENCES
        self.affine = None if self.knee else self.affine

    def __call__(self, cells: Cells, rows: np.ndarray, visible: np.ndarray) -> Cells:
        if not self.knee:
            return super().__call__(cells, rows, visible)
        transformed = np.arcsinh(np.asarray(cells.matrix)[rows] / self.knee)
        in_order = np.arange(len(rows), dtype=np.int32)
        return self.scaled(transformed, in_order, self.usable(cells, rows) & visible)

    def usable(self, cells: Cells, rows: np.ndarray) -> np.ndarray:
        return cells.known.take(rows) & _within(
            np.asarray(cells.matrix)[:, 0].take(rows), self.fences
        )


def _known_values(cells: Cells) -> np.ndarray:
    return np.asarray(cells.matrix)[cells.known, 0]


def _within(values: np.ndarray, limits: Sequence[float]) -> np.ndarray:
    return (limits[0] <= values) & (values <= limits[1])


def _without_wild(cells: Cells, limits: Sequence[float]) -> Cells:
    return replace(cells, known=cells.known & _within(np.asarray(cells.matrix)[:, 0], limits))


def _survey(moments: Callable[[Cells], Moments], limits: Sequence[float], cells: Cells) -> Moments:
    return moments(_without_wild(cells, limits))


def _best_knee(values: np.ndarray) -> float:
    """The knee that leaves the values least skewed, or 0 if none takes away much of their skew."""

    def skew(of: np.ndarray) -> float:
        return abs(float(np.mean(((of - of.mean()) / of.std()) ** 3)))

    if len(values) < 50 or not np.ptp(values) or skew(values) < SKEWED:
        return 0.0
    knees = np.quantile(np.abs(values[values != 0]), [0.02, 0.1, 0.25, 0.5, 0.75, 0.9]).tolist()
    left = {0.0: 0.7 * skew(values)} | {knee: skew(np.arcsinh(values / knee)) for knee in knees}
    return min(left, key=left.__getitem__)
