"""A graph's columns, read again from its node table in the way that a run read its own.

Import guesses each column's kind from its cells, so a newer table's may differ from the run's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.store.budget import Budget
from graphfill.store.columns import Attribute, Cells, Column
from graphfill.store.sources import kinds
from graphfill.store.sources.cells import Dialect, parse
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
    if not (differing := [column for column in differing if table_columns(column.name, names)]):
        return graph

    read = _RereadGraph(graph.root, graph.manifest, graph.budget, graph, differing)
    columns, missing = list(graph.manifest.columns), list(graph.manifest.missing)
    for place, attribute in read.attributes.items():
        columns[place : place + 1] = [attribute.column]
        missing[place : place + 1] = [int(np.count_nonzero(~attribute.cells.known))]
    return replace(read, manifest=replace(graph.manifest, columns=columns, missing=missing))


def table_columns(name: str, names: list[str]) -> list[str]:
    """Those of a table that make an attribute: one, or the run of 0/1 columns `FIRST..LAST`."""
    if name in names:
        return [name]
    for first, start in enumerate(names):
        if name.startswith(f"{start}..") and (last := name[len(start) + 2 :]) in names:
            return names[first : names.index(last) + 1]
    return []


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
        """By place. One that the graph lacks comes after its own."""
        names = [column.name for column in self.original.manifest.columns]
        names += [column.name for column in self.wanted if column.name not in names]
        return {names.index(column.name): self._reread(column, names) for column in self.wanted}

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

    def _reread(self, column: Column, names: list[str]) -> Attribute:
        file = self.parquet("table")
        assert file
        table = file.read(table_columns(column.name, file.schema_arrow.names))
        dialect, stable_ids = Dialect.of(file.schema_arrow), self.topology.stable_ids

        def read(name: str, kind: Any) -> Attribute:
            values = kinds.padded(parse(name, table[name], kind, dialect), len(stable_ids))
            values = values.take(stable_ids)
            if name in names[: len(self.original.manifest.columns)]:  # with what --na blanked
                values = pc.if_else(pa.array(self.original.known(names.index(name))), values, None)
            return kinds.to_attribute(name, values, kind, self.budget, column.tokenizer)

        try:
            if column.name in table.column_names:
                return read(column.name, column.kind)
            return kinds.merge_flags([read(name, "number") for name in table.column_names])
        except InputError as error:
            raise InputError(
                f"The run was trained with {column.name!r} as a {column.kind}. In {self.root}: "
                f"{error}"
            ) from None
