"""All that a kind of column must provide, from a table's cells to the filled table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from graphfill.features.types.moments import Moments
from graphfill.features.types.source import SourceColumn
from graphfill.runtime.sparse import Sparse
from graphfill.schema import Column
from graphfill.store.columns import Attribute, Cells

if TYPE_CHECKING:  # it imports torch, which importing a graph does without
    from graphfill.ops.likelihoods import Likelihood

Totals = dict[str, Any]  # sums over cells, as numbers or arrays. Those of several batches add up.
Writer = Callable[[pa.Array], pa.Array]  # from `ColumnType.fills` to a column of the user's table


@dataclass(frozen=True)
class Estimate:
    """What a model makes of some cells of one column, in the column's encoding.

    A discrete column's row is in proportion to its values' probabilities. A scalar's row may end
    with one more entry: the expected size of its error.
    """

    matrix: np.ndarray | None  # [cells, width], or None for a column too wide to make it
    top_k: Callable[[int], tuple[np.ndarray, np.ndarray]]  # the greatest fractions, and indices

    @property
    def dense(self) -> np.ndarray:
        assert self.matrix is not None
        return self.matrix


@dataclass(frozen=True)
class Truth:
    """The held-out cells that an `Estimate` is judged by, in the column's encoding."""

    cells: Cells
    sizes: np.ndarray  # [cells]: how many values each holds, with those outside the vocabulary


@dataclass(frozen=True)
class Calibration:
    """What a type fits on the validation cells. A subclass's fields are stored as JSON."""


@dataclass(frozen=True, kw_only=True)
class ColumnType(ABC):
    """The class reads a table's cells and writes them back. An instance holds a run's statistics
    of one column, which come from the training nodes alone, and encodes and decodes with them."""

    kind: ClassVar[str]
    discrete: ClassVar[bool] = False  # cells hold values from a vocabulary, and not quantities
    multivalued: ClassVar[bool] = False  # and may hold several
    scalar: ClassVar[bool] = False  # a cell is one quantity, which is given with an interval
    filled_by_default: ClassVar[bool] = True  # or else it is only an input, unless --fill names it
    wants_long_context: ClassVar[bool] = False  # rare values must be recalled from far neighbours
    most_values: ClassVar[float] = np.inf  # a run keeps this many of the commonest
    wide_above: ClassVar[float] = np.inf  # with more values, SAT uses shortlists: see docs/sat.md
    sample_size: ClassVar[int] = 1  # known training cells that `survey` and `fit` get to look at
    calibration_type: ClassVar[type[Calibration]] = Calibration
    extra_fields: ClassVar[dict[str, pa.DataType]] = {}  # in predictions, beside value and score

    column: Column  # with the width of an encoded row
    cells: int  # known cells seen in training
    density: float  # the fraction of their encoded entries that is stored
    mean: np.ndarray  # [width] float32, encoded

    @classmethod
    def holds_classes(cls) -> bool:
        """Whether each known cell is one value from a vocabulary."""
        return cls.discrete and not cls.multivalued

    # Reading a table

    @classmethod
    @abstractmethod
    def recognizes(cls, source: SourceColumn) -> bool:
        """Whether a column of no declared kind is of this one."""

    @classmethod
    @abstractmethod
    def parse(cls, source: SourceColumn, like: Column | None = None) -> Attribute:
        """The cells as they are stored; if `like` is given, in the way that it was read.
        Raises ValueError for a cell that cannot be read."""

    @classmethod
    def notices(cls, attribute: Attribute) -> Iterator[str]:
        """Warnings about cells that are kept, though they may be mistakes."""
        return iter(())

    @classmethod
    def blank_markers(cls, attribute: Attribute) -> list[str]:
        """Its values that people often write for a blank."""
        return []

    @classmethod
    def unfilled_advice(cls) -> str | None:
        """For a type that is not `filled_by_default`: what to tell a user who expects it to be."""
        return None

    @classmethod  # noqa: B027
    def check_fillable(cls, column: Column, vocabulary: Sequence[str]) -> None:
        """Raise `InputError` if its fills would be of no use in the user's table."""

    # Statistics and encoding

    @classmethod
    def survey(cls, column: Column, sample: Cells) -> Callable[[Cells], Moments]:
        """What each partition's worker computes of its training cells. It must pickle."""
        return Moments.about(column.width, sample)

    @classmethod
    @abstractmethod
    def fit(
        cls, column: Column, vocabulary: list[str], moments: Moments, sample: Cells, is_target: bool
    ) -> Self:
        """The statistics, from the sum of all the surveys."""

    def check_reads(self, column: Column, vocabulary: Sequence[str]) -> str | None:  # noqa: B027
        """Why a stored column of this kind cannot serve the run, if it cannot."""

    @abstractmethod
    def encoder(self, vocabulary: Sequence[str]) -> Encoder:
        """For a stored graph, perhaps newer than the run, whose column has this vocabulary."""

    @abstractmethod
    def likelihood(self, paper: bool = False) -> Likelihood:
        """How a network's output is read, and its loss; if `paper`, as in the SAT paper."""

    # Predictions

    def is_scored(self, sizes: np.ndarray) -> np.ndarray:
        """Which known cells count in the scores, given `Truth.sizes`."""
        return np.ones(len(sizes), bool)

    def calibration_sample(self, estimate: Estimate, truth: Truth) -> np.ndarray:
        """[n, 3]: what `calibrate` needs of these validation cells."""
        return np.empty((0, 3))

    def calibrate(self, sample: np.ndarray) -> Calibration:
        return Calibration()

    @abstractmethod
    def totals(self, estimate: Estimate, truth: Truth, calibration: Any) -> Totals: ...

    @abstractmethod
    def scores(self, totals: Totals, cells: int) -> dict[str, float]:
        """For `metrics.json`, from the totals of so many cells: at least one."""

    @abstractmethod
    def predictions(
        self, estimate: Estimate, calibration: Any, top: int, min_score: float
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Rows of `predict`'s table: the cell that each is for, and their fields."""

    @abstractmethod
    def fills(
        self, estimate: Estimate, calibration: Any, min_score: float
    ) -> tuple[np.ndarray, pa.Array]:
        """A mask of the cells that are likely enough to fill, and their values."""

    def restored(self, estimate: Estimate, calibration: Any) -> np.ndarray:
        """The matrix of `Run.restore`."""
        return estimate.dense

    @classmethod
    @abstractmethod
    def writer(cls, source: SourceColumn) -> Writer:
        """It writes fills as the known cells are written: in their type, and in their spelling."""

    @classmethod
    def typed(cls, source: SourceColumn) -> Writer | None:
        """For a column from a text file: what gives its cells a type in a format that has types."""
        return None


class Encoder(ABC):
    """From stored cells to a model's input."""

    # If encoding is only `(cells - shift) * factor`, those two. A kernel can then encode and
    # aggregate the stored rows in one pass.
    affine: tuple[np.ndarray, np.ndarray] | None = None

    @abstractmethod
    def __call__(self, cells: Cells, rows: np.ndarray, visible: np.ndarray) -> Cells:
        """Some rows of the cells, encoded, and blank where `visible` is false."""

    def usable(self, cells: Cells, rows: np.ndarray) -> np.ndarray:
        """Which of these cells a model may learn from."""
        return cells.known.take(rows)

    def sizes(self, cells: Cells, rows: np.ndarray) -> np.ndarray:
        """See `Truth.sizes`."""
        if not isinstance(cells.matrix, Sparse):
            return np.ones(len(rows), int)
        return cells.matrix.indptr[rows + 1] - cells.matrix.indptr[rows]
