"""A graph's columns, read again from its node table in the way that a run read its own.

Import guesses each column's kind from its cells, so a newer table's may differ from the run's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from graphfill.errors import InputError
from graphfill.features.types import column_type
from graphfill.features.types.flags import read_flags, source_names
from graphfill.features.types.source import SourceColumn
from graphfill.io.tables.attributes import unreadable
from graphfill.io.tables.cells import Dialect
from graphfill.runtime.arrow import with_nulls
from graphfill.runtime.budget import Budget
from graphfill.schema import Column
from graphfill.store.columns import Attribute, Cells
from graphfill.store.stored import StoredGraph, StreamedCells


def read_as(graph: StoredGraph, wanted: Sequence[Column]) -> StoredGraph:
    """The graph, with each of these columns in the same kind and tokens, if its table has it."""
    stored = {column.name: column for column in graph.manifest.columns}
    differing = [
        column
        for column in wanted
        if (found := stored.get(column.name)) is None
        or (found.kind, found.tokenizer) != (column.kind, column.tokenizer)
    ]
    table = graph.parquet("table") if differing else None
    names = table.schema_arrow.names if table else []
    if not (differing := [column for column in differing if source_names(column.name, names)]):
        return graph

    read = _RereadGraph(graph.root, graph.manifest, graph.budget, graph, differing)
    columns, missing = list(graph.manifest.columns), list(graph.manifest.missing)
    for index, attribute in read.attributes.items():
        columns[index : index + 1] = [attribute.column]
        missing[index : index + 1] = [int(np.count_nonzero(~attribute.cells.known))]
    schema = graph.manifest.schema.with_columns(columns)
    return replace(read, manifest=replace(graph.manifest, schema=schema, missing=missing))


def stored_source(
    graph: StoredGraph, file: pq.ParquetFile, dialect: Dialect, name: str
) -> SourceColumn:
    """A column of the graph's node table, in its order, with the blanks that import found.

    The caller opens the table, since that takes time for each of its columns.
    """
    source = dialect.source(name, file.read([name])[name], graph.budget)
    values, names = source.values, [column.name for column in graph.manifest.columns]
    if name in names:
        known = graph.known(names.index(name))[graph.topology.by_stable_id[: len(values)]]
        values = with_nulls(values, ~known)
        source = replace(source, spelling=graph.manifest.columns[names.index(name)].spelling)
    return replace(source, values=values, declared=True)


@dataclass(frozen=True)
class _RereadGraph(StoredGraph):
    """Nothing is written. Each process reads the columns for itself."""

    original: Any = None
    wanted: Sequence[Column] = ()

    def within(self, budget: Budget) -> StoredGraph:
        return replace(self, budget=budget)

    def __reduce__(self) -> Any:
        return _RereadGraph, (self.root, self.manifest, self.budget, self.original, self.wanted)

    @cached_property
    def attributes(self) -> dict[int, Attribute]:
        """By column index. Columns that the stored graph lacks come last."""
        names = [column.name for column in self.original.manifest.columns]
        names += [column.name for column in self.wanted if column.name not in names]
        return {names.index(column.name): self._reread(column) for column in self.wanted}

    def attribute(self, column: int) -> Attribute:
        return self.attributes.get(column) or super().attribute(column)

    def known(self, column: int) -> np.ndarray:
        found = self.attributes.get(column)
        return found.cells.known if found else super().known(column)

    def vocabulary(self, column: int) -> list[str]:
        found = self.attributes.get(column)
        return list(found.vocabulary) if found else super().vocabulary(column)

    def column(self, column: int, nodes: range, ahead: bool) -> Cells | StreamedCells:
        if found := self.attributes.get(column):
            return found.cells[np.arange(nodes.start, nodes.stop)]
        return super().column(column, nodes, ahead)

    def _reread(self, column: Column) -> Attribute:
        original, file = self.original.within(self.budget), self.parquet("table")
        assert file
        names, nodes = source_names(column.name, file.schema_arrow.names), self.manifest.nodes
        source_of = partial(stored_source, original, file, Dialect.of(file.schema_arrow))
        sources = (
            replace(source_of(name), spelling=column.spelling).padded(nodes) for name in names
        )
        try:
            with unreadable(column.name, column.kind):
                read = (
                    column_type(column.kind).parse(next(sources), like=column)
                    if names == [column.name]
                    else read_flags(sources)
                )
        except InputError as error:
            raise InputError(
                f"The run was trained with {column.name!r} as a {column.kind}. In {self.root}: "
                f"{error}"
            ) from None
        return replace(read, cells=read.cells[self.topology.stable_ids])
