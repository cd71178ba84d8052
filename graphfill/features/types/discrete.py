"""What categories, sets and text have in common: their cells hold values from a vocabulary."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.features.types.base import ColumnType, Encoder, Estimate, Totals, Truth
from graphfill.features.types.moments import Moments
from graphfill.features.types.ranking import (
    FITTED_RANKS,
    RankCalibration,
    bound_tail,
    hits_of,
    log_odds,
)
from graphfill.features.types.tokens import Tokens, composed
from graphfill.ops.platt import Platt
from graphfill.runtime.arrow import as_text
from graphfill.runtime.budget import Budget, Spill
from graphfill.runtime.sparse import Sparse, offsets, sorted_pairs
from graphfill.schema import Column
from graphfill.store.columns import Attribute, Cells
from graphfill.store.numbering import HashedIds, Numbering

if TYPE_CHECKING:
    from graphfill.ops.likelihoods import Likelihood

MAX_DISTINCT = 20_000_000
UNSEEN = 0.02  # a fraction of cells with unseen values that is small enough to ignore
BLANK_MARKERS = {"\\n", "null", "nan", "<na>", "na", "n/a", "#n/a", "n.a.", "none", "nil", "tbd"}
BLANK_MARKERS |= {"missing", "unknown", "undefined", "(blank)", "?", "??", "-", "--", ".", "-1"}


@dataclass(frozen=True, kw_only=True)
class Discrete(ColumnType):
    """An encoded row has a 1 for each of its values."""

    discrete: ClassVar = True
    most_values: ClassVar = 100_000
    calibration_type: ClassVar = RankCalibration

    vocabulary: list[str]  # the values seen in training
    frequencies: np.ndarray  # [width] float32: the mean of the rows, each over its sum

    @classmethod
    def notices(cls, attribute: Attribute) -> Iterator[str]:
        seen: dict[str, str] = {}
        for value in attribute.vocabulary:
            if (other := seen.setdefault(value.casefold(), value)) != value:
                yield (
                    f"has values that differ only in case, such as {other!r} and {value!r}. "
                    "They count as different values."
                )
                return

    @classmethod
    def blank_markers(cls, attribute: Attribute) -> list[str]:
        return [value for value in attribute.vocabulary if value.lower() in BLANK_MARKERS]

    @classmethod
    def fit(
        cls, column: Column, vocabulary: list[str], moments: Moments, sample: Cells, is_target: bool
    ) -> Self:
        counts = cls.eligible_counts(moments.sums, vocabulary, is_target)
        kept = np.sort(np.argsort(-counts, kind="stable")[: int(cls.most_values)])
        kept, cells = kept[counts[kept] > 0], max(moments.cells, 1)
        return cls(
            column=replace(column, width=len(kept)),
            cells=moments.cells,
            density=moments.entries / max(cells * len(kept), 1),
            mean=(counts[kept] / cells).astype(np.float32),
            vocabulary=[vocabulary[index] for index in kept],
            frequencies=(moments.row_fractions[kept] / cells).astype(np.float32),
        )

    @classmethod
    def eligible_counts(
        cls, counts: np.ndarray, vocabulary: list[str], is_target: bool
    ) -> np.ndarray:
        """Each value's count in training, or 0 for one that a run leaves out."""
        return counts

    @cached_property
    def names(self) -> pa.Array:
        return pa.array(self.vocabulary, pa.string())

    def mapping(self, vocabulary: Sequence[str]) -> np.ndarray:
        """The run's index for each value of a stored graph, or -1."""
        indices = {value: index for index, value in enumerate(self.vocabulary)}
        mapping = np.array([indices.get(value, -1) for value in vocabulary], np.int32)
        if unmatched := np.flatnonzero(mapping < 0).tolist():
            indices = {_canonical(value): index for value, index in indices.items()}
            mapping[unmatched] = [indices.get(_canonical(vocabulary[i]), -1) for i in unmatched]
        return mapping

    def check_reads(self, column: Column, vocabulary: Sequence[str]) -> str | None:
        if not vocabulary or self.mapping(vocabulary).max() >= 0:
            return None
        return f"has none of the values that the run knows, such as {self.vocabulary[0]!r}"

    def encoder(self, vocabulary: Sequence[str]) -> Encoder:
        return Renumbering(self.mapping(vocabulary))

    def likelihood(self, paper: bool = False) -> Likelihood:
        from graphfill.ops.likelihoods import Multinomial

        return Multinomial(self.frequencies, self.mean, self.cells)

    def calibration_sample(self, estimate: Estimate, truth: Truth) -> np.ndarray:
        """For each of the first ranks: its log-odds, whether the cell holds only unseen values,
        and whether it is true."""
        assert isinstance(truth.cells.matrix, Sparse)
        fractions, ranked = self.top_values(estimate, FITTED_RANKS)
        unseen = np.repeat(truth.cells.matrix.sizes == 0, ranked.shape[1])
        hits = hits_of(ranked, truth, self.column.width)
        return np.stack([log_odds(fractions).ravel(), unseen, hits.ravel()], 1)

    def calibrate(self, sample: np.ndarray) -> RankCalibration:
        stated, unseen, hits = sample.T
        platt = Platt.fit(stated, hits, offset=np.log(max(self.mean.sum(), 1e-3)))
        return RankCalibration(
            **asdict(platt), has_unseen=bool(unseen.sum() > UNSEEN * len(unseen))
        )

    def top_values(self, estimate: Estimate, top: int) -> tuple[np.ndarray, np.ndarray]:
        """[cells, ranks] each: the model's greatest fractions, and their values."""
        return estimate.top_k(min(top, self.column.width))

    def rank(
        self, estimate: Estimate, calibration: RankCalibration, top: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """[cells, ranks] each: the likeliest values, and the probability that each is true."""
        fractions, ranked = self.top_values(estimate, max(top, FITTED_RANKS))
        probabilities = calibration(log_odds(fractions))
        if self.multivalued or estimate.matrix is None or calibration.has_unseen:
            bound_tail(probabilities, fractions, exclusive=not self.multivalued)
        else:  # exactly one value is true
            every = estimate.matrix / estimate.matrix.sum(1, keepdims=True).clip(min=1e-30)
            probabilities /= calibration(log_odds(every)).sum(1, keepdims=True)
        return ranked[:, :top], probabilities[:, :top]

    def scores(self, totals: Totals, cells: int) -> dict[str, float]:
        counts, stated, hits = totals["reliability"]
        return {"ece": float(np.abs(hits - stated).sum() / counts.sum())}

    def predictions(
        self, estimate: Estimate, calibration: RankCalibration, top: int, min_score: float
    ) -> tuple[np.ndarray, dict[str, Any]]:
        ranked, probabilities = self.rank(estimate, calibration, top)
        kept = probabilities >= min_score
        fields = {"value": self.names.take(ranked[kept]), "score": probabilities[kept]}
        return np.nonzero(kept)[0], fields

    def restored(self, estimate: Estimate, calibration: RankCalibration) -> np.ndarray:
        if estimate.matrix is not None:
            return estimate.matrix
        fractions, ranked = estimate.top_k(self.column.width)
        return np.take_along_axis(fractions, ranked.argsort(1), 1)


@dataclass
class Renumbering(Encoder):
    mapping: np.ndarray  # see `Discrete.mapping`

    def __call__(self, cells: Cells, rows: np.ndarray, visible: np.ndarray) -> Cells:
        assert isinstance(cells.matrix, Sparse)
        known = self.usable(cells, rows) & visible
        return Cells(known, cells.matrix.renumber(rows, self.mapping, known))


def as_values(rows: np.ndarray, items: pa.Array) -> Tokens:
    """A value loses the spaces around it and has one Unicode form. An empty one is dropped."""
    items = pc.utf8_trim_whitespace(as_text(items))
    present = pc.fill_null(pc.not_equal(items, ""), False)
    return rows[np.asarray(present)], composed(items.filter(present))


def index_values(pieces: Iterable[tuple[int, Tokens]], budget: Budget) -> tuple[Sparse, list[str]]:
    """The stored matrix and its sorted vocabulary, from the values of each run of so many rows."""
    numbering, spill, sizes = Numbering(budget), Spill(budget), []
    for count, (rows, items) in pieces:
        rows, numbers = sorted_pairs(rows, numbering.number(HashedIds.of(items)))
        if numbering.count > MAX_DISTINCT:
            raise ValueError(
                f"it has more than {MAX_DISTINCT:,} distinct values, which is the limit"
            )
        spill.append(numbers)
        sizes.append(np.bincount(rows, minlength=count))

    order = pc.sort_indices(numbering.ids()).to_numpy()
    ranks, numbers = np.argsort(order).astype(np.int32), spill.array(np.int32)
    indices, ones = budget.zeros(len(numbers), np.int32), budget.zeros(len(numbers), np.float32)
    for run, (start, stop) in zip(sizes, pairwise(np.cumsum([0, *map(np.sum, sizes)]))):
        rows = np.repeat(np.arange(len(run)), run)
        indices[start:stop], ones[start:stop] = sorted_pairs(rows, ranks[numbers[start:stop]])[1], 1
    vocabulary = numbering.ids().take(order).to_pylist()
    return Sparse(offsets(np.concatenate(sizes)), indices, ones), vocabulary


def _canonical(value: str) -> str:
    """Without what a file's format decides: True or true, 7 or 7.0, and the Unicode form."""
    value = unicodedata.normalize("NFC", value.strip())
    if value.lower() in ("true", "false"):
        return value.lower()
    return value[:-2] if value.endswith(".0") and value[:-2].lstrip("-").isdecimal() else value
