"""A run's vocabulary and scaling for each column, learned from the training nodes alone."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np
import pyarrow as pa

from graphfill.sampler.gather import gather_scaled
from graphfill.store.buffers import reused
from graphfill.store.columns import NGRAM_MARK, Cells, Column
from graphfill.store.jit import kernel
from graphfill.store.outliers import NO_FENCES, fences
from graphfill.store.rows import Rows, Shard
from graphfill.store.sparse import Sparse, offsets
from graphfill.store.stored import StoredGraph

MAX_VALUES = 100_000  # a run keeps this many of a column's commonest values
MAX_WORDS = 4096  # and this many of a text column's commonest words
LEAST_WORD_COUNT = 3
EMPTY = ""  # the last value of a set's vocabulary, if some training sets are empty
UNSEEN = 0.02  # if so few cells hold a number that no other does, new cells hold no new ones
SAMPLED = 1 << 15  # nodes on which a number's skew is judged
SKEWED = 1.0
CHUNK = 1 << 13


@dataclass(frozen=True)
class Codec:
    """How a run reads one column. An encoded quantity is `(raw - shift) / scale`. For a skewed
    number, `asinh(raw / knee)` stands for `raw`: it is logarithmic past the knee."""

    column: Column  # with the run's width
    vocabulary: list[str]  # of a discrete column: the values seen in training
    cells: int  # known cells seen in training
    density: float  # the share of their entries that is stored
    counts: bool  # whether it is a sparse vector of whole, positive numbers
    mean: np.ndarray  # [width] float32, encoded
    shares: np.ndarray  # [width] float32: the mean of each row over its sum, if discrete
    bounds: np.ndarray  # [2, width] float32, encoded: the least and greatest values seen
    shift: np.ndarray  # [width] float64
    scale: np.ndarray  # [width] float64
    knee: float = 0.0  # or 0 for no warp
    average: float = 0.0  # of a number, in its own units
    # The rest is in a number's own units too, and empty for other kinds.
    extremes: np.ndarray = field(default_factory=lambda: np.empty(0))  # `bounds`, exactly
    fences: np.ndarray = field(default_factory=lambda: np.empty(0))  # past these a value is wild
    whole: bool = False
    levels: np.ndarray = field(default_factory=lambda: np.empty(0))  # all that it takes, if few

    @property
    def has_empty(self) -> bool:
        return self.vocabulary[-1:] == [EMPTY]

    @cached_property
    def names(self) -> pa.Array:
        return pa.array(self.vocabulary, pa.string())

    def mapping(self, stored_vocabulary: Sequence[str]) -> np.ndarray:
        """The run's index for each index of a stored graph, or -1."""
        if not self.column.discrete:
            return np.arange(self.column.width, dtype=np.int32)
        places = {value: place for place, value in enumerate(self.vocabulary)}
        mapping = np.array([places.get(value, -1) for value in stored_vocabulary], np.int32)
        if self.column.kind != "text" and (unmatched := np.flatnonzero(mapping < 0).tolist()):
            places = {_plain(value): place for value, place in places.items()}
            mapping[unmatched] = [places.get(_plain(stored_vocabulary[i]), -1) for i in unmatched]
        return mapping

    def usable(self, cells: Cells, rows: np.ndarray) -> np.ndarray:
        """Whether each of these cells is known, and is not a wild value."""
        return _tame(cells, rows, self.fences) if len(self.fences) else cells.known.take(rows)

    def encode(
        self, cells: Cells, rows: np.ndarray, mapping: np.ndarray, shown: np.ndarray
    ) -> Cells:
        """Some rows of the cells as models take them, blank where `shown` is false."""
        known = self.usable(cells, rows) & shown
        if isinstance(cells.matrix, Sparse):
            sparse = cells.matrix.renumber(rows, mapping, known)
            if not self.column.discrete:
                np.divide(sparse.values, np.float32(self.scale[0]), out=sparse.values)
            if self.has_empty:
                empty = known & (cells.matrix.indptr[rows + 1] == cells.matrix.indptr[rows])
                sparse = _with_entry(sparse, empty, self.column.width - 1)
            return Cells(known, sparse)
        dense = reused((len(rows), self.column.width))
        matrix = cells.matrix
        if self.knee:
            matrix = np.arcsinh(matrix[rows] / self.knee)
            rows = np.arange(len(rows), dtype=np.int32)
        gather_scaled(matrix, rows, known, *self.scaling(matrix.dtype), dense)
        return Cells(known, dense)

    def scaling(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """What to subtract from a dense row, and what to multiply it by."""
        return self.shift.astype(dtype), (1 / self.scale).astype(dtype)

    def decode(self, matrix: np.ndarray) -> np.ndarray:
        warped = matrix * self.scale + self.shift
        values = np.sinh(warped) * self.knee if self.knee else warped
        for bound, extreme in zip(self.bounds, self.extremes):
            values[np.isclose(matrix, bound, rtol=1e-6, atol=1e-6)] = extreme
        return values

    def nearest_valid(self, values: np.ndarray) -> np.ndarray:
        """For each estimate of a number, the nearest that the column could hold."""
        if len(self.levels):
            return self.levels[((self.levels[1:] + self.levels[:-1]) / 2).searchsorted(values)]
        values = np.rint(values) + 0.0 if self.whole else values  # -0 becomes 0
        return values.clip(*self.extremes) if len(self.extremes) else values


def _plain(value: str) -> str:
    """Without what a file's format decides: True or true, 7 or 7.0, and the Unicode form."""
    value = unicodedata.normalize("NFC", value.strip())
    if value.lower() in ("true", "false"):
        return value.lower()
    return value[:-2] if value.endswith(".0") and value[:-2].lstrip("-").isdecimal() else value


def _tame(cells: Cells, rows: np.ndarray, limits: Sequence[float] | np.ndarray) -> np.ndarray:
    values = np.asarray(cells.matrix)[rows, 0]
    return cells.known.take(rows) & (limits[0] <= values) & (values <= limits[1])


def _with_entry(sparse: Sparse, empty: np.ndarray, index: int) -> Sparse:
    """With a one at `index` in each of the rows that `empty` marks."""
    places = sparse.indptr[:-1][empty]
    return Sparse(
        offsets(sparse.sizes + empty),
        np.insert(sparse.indices, places, index),
        np.insert(sparse.values, places, 1),
    )


@dataclass(frozen=True)
class _Moments:
    """Sums over known cells. Dense ones are taken about an origin, to keep their precision."""

    cells: int
    entries: int
    empty: int  # cells without entries
    fractions: int  # entries that are not whole, or in a sparse column not positive
    totals: np.ndarray  # [3, width]: of the values, their squares, and their shares of the row
    least: np.ndarray  # [width], or [1] for all
    greatest: np.ndarray

    def __add__(self, other: _Moments) -> _Moments:
        return _Moments(
            self.cells + other.cells,
            self.entries + other.entries,
            self.empty + other.empty,
            self.fractions + other.fractions,
            self.totals + other.totals,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
        )


def fit_codecs(
    graph: StoredGraph,
    rows: Rows,
    nodes: np.ndarray,
    wanted: Sequence[int],
    targets: Sequence[int] = (),
) -> list[Codec]:
    """The codecs of the wanted columns, less those in which `nodes` have nothing. Each
    partition's owner sums its own nodes' cells. A text among the `targets` keeps no n-grams."""
    columns, origins = graph.manifest.columns, []
    numbers = [index for index in wanted if columns[index].kind == "number"]
    sample = rows.fetch(nodes[:: -(-len(nodes) // SAMPLED)]) if numbers else []
    samples = {i: np.asarray(sample[i].matrix)[sample[i].known, 0] for i in numbers}
    limits = {index: fences(values) for index, values in samples.items()}
    for index, (low, high) in limits.items():
        samples[index] = samples[index][(low <= samples[index]) & (samples[index] <= high)]
    for index, column in enumerate(columns):
        if len(samples.get(index, ())):
            origins.append(samples[index][:1])
            continue
        first = nodes[graph.known(index)[nodes]][:1]
        usable = len(first) and not column.sparse
        origins.append(np.asarray(rows.fetch(first)[index].matrix)[0] if usable else np.zeros(1))
    chosen = np.zeros(graph.manifest.nodes, bool)
    chosen[nodes] = True
    parts = rows.map_partitions(partial(_survey, columns, origins, limits, chosen))
    moments = [reduce(add, column) for column in zip(*parts)]
    codecs = []
    for i in wanted:
        codec = _codec(columns[i], graph.vocabulary(i), origins[i], moments[i], i in targets)
        if i in limits and codec.cells:
            codec = _with_warp(_as_number(codec, moments[i], samples[i], limits[i]), samples[i])
        codecs.append(codec)
    return [codec for codec in codecs if codec.cells and codec.column.width]


def _as_number(
    codec: Codec, moments: _Moments, sample: np.ndarray, limits: tuple[float, float]
) -> Codec:
    whole = not moments.fractions
    levels, counts = np.unique(sample, return_counts=True)
    closed = whole and np.count_nonzero(counts == 1) < UNSEEN * len(sample)
    return replace(
        codec,
        average=float(codec.shift[0]),
        extremes=np.concatenate([moments.least, moments.greatest]),
        fences=np.array(() if limits == NO_FENCES else limits),
        whole=whole,
        levels=levels if closed else levels[:0],
    )


def _with_warp(codec: Codec, values: np.ndarray) -> Codec:
    """A skewed number gets the knee that leaves it least so."""
    if len(values) < 50 or not np.ptp(values) or abs(_skew(values)) < SKEWED:
        return codec
    sizes = np.abs(values[values != 0])
    knees = [0.0, *np.quantile(sizes, [0.02, 0.1, 0.25, 0.5, 0.75, 0.9]).tolist()]

    def skew_left(knee: float) -> float:
        """To be worth it, a warp must take away a good part of the skew."""
        return abs(_skew(np.arcsinh(values / knee))) if knee else 0.7 * abs(_skew(values))

    if not (knee := min(knees, key=skew_left)):
        return codec
    warped = np.arcsinh(values / knee)
    bounds = np.arcsinh(codec.extremes[:, None] / knee)
    shift, scale = warped.mean(keepdims=True), warped.std(keepdims=True)
    return replace(
        codec,
        knee=knee,
        shift=shift,
        scale=scale,
        bounds=((bounds - shift) / scale).astype(np.float32),
    )


def _skew(values: np.ndarray) -> float:
    return float(np.mean(((values - values.mean()) / values.std()) ** 3))


def _survey(
    columns: list[Column],
    origins: list[np.ndarray],
    limits: dict[int, tuple[float, float]],
    chosen: np.ndarray,
    shard: Shard,
    span: range,
) -> list[_Moments]:
    nodes = span.start + np.flatnonzero(chosen[span.start : span.stop])
    totals = [
        _Moments(0, 0, 0, 0, np.zeros((3, column.width)), origin, origin)
        for column, origin in zip(columns, origins)
    ]
    for start in range(0, len(nodes), CHUNK):
        for index, cells in enumerate(shard.fetch(nodes[start : start + CHUNK])):
            if index in limits:
                cells = replace(cells, known=_tame(cells, np.arange(len(cells)), limits[index]))
            totals[index] += _moments(cells, columns[index].width, origins[index])
    return totals


def _moments(cells: Cells, width: int, origin: np.ndarray) -> _Moments:
    count, matrix = int(cells.known.sum()), cells.matrix
    if not isinstance(matrix, Sparse):
        found = _dense_moments(matrix, cells.known, np.resize(origin, width).astype(np.float64))
        fractions = np.count_nonzero(matrix[cells.known] % 1) if width == 1 else count * width
        return _Moments(count, count * width, 0, int(fractions), found[:3], *found[3:])
    values = matrix.values.astype(np.float64)
    shares = 1 / np.repeat(matrix.sizes, matrix.sizes)
    sums = [np.bincount(matrix.indices, terms, width) for terms in (values, values**2, shares)]
    fractions = int(np.count_nonzero((values < 0) | (values != np.rint(values))))
    extremes = values.min(initial=0, keepdims=True), values.max(initial=0, keepdims=True)
    empty = int(np.count_nonzero(cells.known & (matrix.sizes == 0)))
    return _Moments(count, len(values), empty, fractions, np.stack(sums), *extremes)


@kernel
def _dense_moments(matrix: np.ndarray, known: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """[5, width]: the sums, the sums of squares, zeros, the least and the greatest."""
    out = np.zeros((5, len(origin)))
    sums, squares, least, greatest = out[0], out[1], out[3], out[4]
    least[:] = greatest[:] = origin
    for row in np.flatnonzero(known):
        for k in range(len(origin)):
            value = matrix[row, k] - origin[k]
            sums[k] += value
            squares[k] += value * value
            least[k] = min(least[k], matrix[row, k])
            greatest[k] = max(greatest[k], matrix[row, k])
    return out


def _codec(
    column: Column, vocabulary: list[str], origin: np.ndarray, moments: _Moments, is_target: bool
) -> Codec:
    totals, entries = moments.totals, moments.entries
    if is_target and column.tokenizer == "ngrams":
        totals = totals * [not token.startswith(NGRAM_MARK) for token in vocabulary]
    if column.discrete:
        most = MAX_WORDS if column.kind == "text" else MAX_VALUES
        kept = np.sort(np.argsort(-totals[0], kind="stable")[:most])
        # A rare word, such as a serial number, could only be learned by heart.
        common = column.kind == "text" and totals[0].max(initial=0) >= LEAST_WORD_COUNT
        kept = kept[totals[0, kept] >= (LEAST_WORD_COUNT if common else 1)]
        totals = totals[:, kept]
        vocabulary = [vocabulary[index] for index in kept]
        if column.kind == "set" and moments.empty and vocabulary:
            totals = np.column_stack([totals, np.full(3, moments.empty)])
            vocabulary, entries = [*vocabulary, EMPTY], entries + moments.empty
    mean, square, shares = totals / max(moments.cells, 1)
    variance = np.maximum(square - mean**2, 0)
    counts = column.kind == "vector" and column.sparse and moments.fractions == 0

    width = len(mean)
    shift, scale = np.zeros(width), np.ones(width)
    if not column.sparse:
        shift, mean = origin + mean, np.zeros(width)
        scale = np.where(variance > 0, np.sqrt(variance), 1)
    elif not column.discrete and not counts and variance.any():
        # One scale for all, and no shift: zeros stay zeros, and rare dimensions stay small.
        scale *= np.sqrt(variance.mean())
    extremes = np.stack([moments.least, moments.greatest])
    return Codec(
        replace(column, width=width),
        vocabulary,
        cells=moments.cells,
        density=entries / max(moments.cells * width, 1),
        counts=counts,
        mean=(mean / scale).astype(np.float32),
        shares=shares.astype(np.float32),
        bounds=((extremes - shift) / scale).astype(np.float32),
        shift=shift,
        scale=scale,
    )
