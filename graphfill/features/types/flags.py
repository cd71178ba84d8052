"""A run of 0/1 columns side by side, which is read as one set named `FIRST..LAST`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.features.types.number import Number
from graphfill.features.types.sets import Set
from graphfill.features.types.source import SourceColumn
from graphfill.runtime.sparse import Sparse
from graphfill.store.columns import Attribute, Cells

LEAST_FLAGS = 8


def merge_runs(attributes: Iterable[Attribute], declared: Collection[str]) -> Iterator[Attribute]:
    def blanks(attribute: Attribute) -> bytes | None:
        """Flags merge only if they are blank together, so that no blank turns into a 0."""
        column, cells = attribute.column, attribute.cells
        if column.name in declared or column.kind != Number.kind:
            return None
        return cells.known.tobytes() if np.isin(np.asarray(cells.matrix), (0, 1)).all() else None

    for pattern, group in groupby(attributes, blanks):
        run = list(group)
        yield from [_merged(run)] if pattern and len(run) >= LEAST_FLAGS else run


def read_flags(sources: Iterable[SourceColumn]) -> Attribute:
    return _merged([Number.parse(source) for source in sources])


def source_names(name: str, names: list[str]) -> list[str]:
    """The columns of a table from which an attribute is read: one, a run of flags, or none."""
    if name in names:
        return [name]
    for first, start in enumerate(names):
        if name.startswith(f"{start}..") and (last := name[len(start) + 2 :]) in names:
            return names[first : names.index(last) + 1]
    return []


def flag_of(sets: pa.Array, name: str) -> pa.Array:
    """1 for each set that holds the value, and otherwise 0."""
    holders = pc.list_parent_indices(sets).filter(pc.equal(pc.list_flatten(sets), name))
    return pa.array(np.bincount(holders.to_numpy(), minlength=len(sets)))


def _merged(flags: list[Attribute]) -> Attribute:
    """The set of the columns' names at which each node has a 1. It is blank where any is."""
    names = [flag.column.name for flag in flags]
    known = np.logical_and.reduce([flag.cells.known for flag in flags])
    rows = [np.flatnonzero(np.asarray(flag.cells.matrix)[:, 0] * known) for flag in flags]
    indices = np.repeat(np.arange(len(flags)), [len(ones) for ones in rows])
    cells = Cells(known, Sparse.from_entries(np.concatenate(rows), indices, len(known)))
    return Attribute.of(f"{names[0]}..{names[-1]}", Set.kind, cells, names)
