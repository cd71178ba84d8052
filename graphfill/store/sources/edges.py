"""The edge table as pairs of numbers. It is read once, and never whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.store.budget import Spill
from graphfill.store.pool import Pool
from graphfill.store.sources.headers import Table, find, first_blank, ids_in
from graphfill.store.sources.ids import Keyed, Numbering, in_order_met

CHUNK_ROWS = 1 << 20


@dataclass(frozen=True)
class Edges:
    table: Table
    columns: list[str]  # of the sources and of the targets
    ends: list[np.ndarray]  # [rows] int32 each: their ids' numbers

    @classmethod
    def read(cls, table: Table, numbering: Numbering, pool: Pool) -> Edges:
        flags = "--source", "--target"
        columns = [find(table.name, table.names, *pair) for pair in zip(table.keys, flags)]
        if columns[0] == columns[1]:
            raise InputError(f"--source and --target both name column {columns[0]!r}.")
        spills = [Spill(pool.budget) for _ in columns]
        for piece in table.sheet.stream(table.header, partial(_keyed, table.name, columns), pool):
            for spill, ids in zip(spills, piece):
                spill.append(numbering.number(ids))
        ends = [spill.array(np.int32) for spill in spills]

        if (blank := first_blank(numbering.ids())) >= 0:
            column, numbers = next(pair for pair in zip(columns, ends) if blank in pair[1])
            raise table.blank(int(np.argmax(numbers == blank)), column)
        return cls(table, columns, ends)

    def chunks(self) -> Iterator[list[np.ndarray]]:
        for start in range(0, len(self.ends[0]), CHUNK_ROWS):
            yield [numbers[start : start + CHUNK_ROWS] for numbers in self.ends]

    def nodes(self, count: int) -> list[np.ndarray]:
        """The distinct sources and the distinct targets, each in the order met."""
        met, nothing = np.zeros((2, count), bool), [np.empty(0, np.int32)] * 2
        fresh = [list(map(in_order_met, chunk, met)) for chunk in self.chunks()]
        return [np.concatenate(end) for end in zip(nothing, *fresh)]

    def check_spelling(self, ids: pa.Array, nodes: list[np.ndarray], listed: np.ndarray) -> None:
        """Refuse an end whose ids would meet the others' but for padding or a float's `.0`."""
        for column, own, other in zip(self.columns, nodes, nodes[::-1]):
            elsewhere = np.zeros(len(ids), bool)
            elsewhere[other] = elsewhere[listed] = True
            if elsewhere[own].any():
                continue
            spelled = ids.take(own)
            plain = pc.replace_substring_regex(
                pc.utf8_trim_whitespace(spelled), r"^(\d+)\.0$", r"\1"
            )
            if (row := pc.index(pc.is_in(plain, ids.filter(elsewhere)), True).as_py()) >= 0:
                raise InputError(
                    f"Column {column!r} of {self.table.name} has {spelled[row].as_py()!r} where "
                    f"other ids have {plain[row].as_py()!r}. Ids are text: spell them alike."
                )


def _keyed(table: str, columns: list[str], rows: pa.Table) -> list[Keyed]:
    return [Keyed.of(ids_in(table, rows, column)) for column in columns]
