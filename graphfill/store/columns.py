"""Attributes: columns of one kind each, whose cells are known or blank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfill.runtime.sparse import Sparse, merge_arrays, offsets
from graphfill.schema import Column


@dataclass(frozen=True)
class Cells:
    """Some nodes' cells in one column. A blank cell's row is empty, or zero."""

    known: np.ndarray  # [nodes] bool
    matrix: Sparse | np.ndarray  # [nodes, width]

    def __len__(self) -> int:
        return len(self.known)

    @property
    def nbytes(self) -> int:
        return self.known.nbytes + self.matrix.nbytes

    def __getitem__(self, rows: np.ndarray | slice) -> Cells:
        matrix = self.matrix
        if isinstance(rows, slice):
            if isinstance(matrix, np.ndarray):
                return Cells(self.known[rows], matrix[rows])
            rows = np.arange(*rows.indices(len(self)))
        return Cells(
            self.known[rows],
            matrix[rows] if isinstance(matrix, Sparse) else matrix.take(rows, axis=0),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Cells]) -> Cells:
        known = np.concatenate([part.known for part in parts])
        if sparse := [part.matrix for part in parts if isinstance(part.matrix, Sparse)]:
            return cls(known, Sparse.concatenate(sparse))
        return cls(known, np.concatenate([np.asarray(part.matrix) for part in parts]))

    @classmethod
    def merge(cls, parts: Sequence[Cells], positions: np.ndarray) -> Cells:
        """The rows at these positions among the parts end to end. Each must come once."""
        if isinstance(parts[0].matrix, Sparse):
            return cls.concatenate(parts)[positions]
        return cls(
            merge_arrays([part.known for part in parts], positions),
            merge_arrays([np.asarray(part.matrix) for part in parts], positions),
        )


@dataclass(frozen=True)
class Attribute:
    """A whole column, in memory."""

    column: Column
    cells: Cells
    vocabulary: Sequence[str] = ()  # the name of each value of a discrete column

    @classmethod
    def of(cls, name: str, kind: str, cells: Cells, vocabulary: Sequence[str]) -> Attribute:
        """A discrete column."""
        return cls(Column(name, kind, len(vocabulary), sparse=True), cells, vocabulary)

    @classmethod
    def from_codes(cls, name: str, codes: np.ndarray, vocabulary: Sequence[str]) -> Attribute:
        """A category from each node's index in the vocabulary, negative where blank."""
        known = codes >= 0
        indices = codes[known].astype(np.int32, copy=False)
        matrix = Sparse(offsets(known), indices, np.ones(len(indices), np.float32))
        return cls.of(name, "category", Cells(known, matrix), vocabulary)
