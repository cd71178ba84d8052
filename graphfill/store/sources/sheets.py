"""A table in parts: whether it has a header, and its rows as a stream."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.store.location import Location, Url
from graphfill.store.pool import Pool, Threads
from graphfill.store.sources.files import Part, parts_in, with_index
from graphfill.store.sources.text import UNDER_A_TITLE

Result = TypeVar("Result")

ID_WORDS = re.compile(
    r"(source|target|src|dst|dest|from|to|head|tail|start|end|node|id|index)[ _]?(node|id|[12ab])?"
    r"|.*[ _]id|",
    re.IGNORECASE,
)
NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"


@dataclass(frozen=True)
class Sheet:
    """In a text file every cell is text, and a header is still a row."""

    name: str  # for messages
    parts: list[Part]
    heads: list[pa.Table]  # the first rows of the first two parts that have any
    typed: bool  # it comes with its column names and types

    def head(self, header: bool) -> pa.Table:
        """Its first rows. Without a header, columns are named by position."""
        if not self.typed:
            self._check_untitled(header)
        head = _named(self.heads[0]) if header and not self.typed else self.heads[0]
        names = head.column_names
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise InputError(f"{self.name} has two columns named {repeated!r}. Rename one.")
        return head

    def _check_untitled(self, header: bool) -> None:
        """A spreadsheet pads a title with separators, so that it reads as a row."""
        if len(self.heads[0]) < 2:
            return
        first, second = ([cell.strip() for cell in _first_row(self.heads[0][at:])] for at in (0, 1))
        padded = header and len(first) > 1 and first[0] and not any(first[1:])
        named = len(second) > 1 and all(cell and ID_WORDS.fullmatch(cell) for cell in second[:2])
        displaced = named and not all(map(ID_WORDS.fullmatch, first[:2]))
        if padded or (displaced and self._once(second[0])):
            raise InputError(
                f"The first row of {self.name} does not name its columns. {UNDER_A_TITLE}"
            )

    def _once(self, cell: str) -> bool:
        """Whether a cell is in the first column once, among ids that are unlike it."""
        others = self.heads[0].column(0)[2:1000].to_pylist()
        return _shape(cell) not in set(map(_shape, others)) or cell.casefold() in ("source", "src")

    def stream(
        self, header: bool, convert: Callable[[pa.Table], Result], pool: Pool
    ) -> Iterator[Result]:
        """`convert` of each run of its rows, in order. Workers read the parts that are small."""
        read = partial(
            _pieces, self.name, self.head(header).column_names, header and not self.typed
        )
        file, largest = self.parts[0].file, max(part.size for part in self.parts)
        if file and len(self.parts) > 1 and largest < pool.budget.largest // 4:
            pool.check_sees(file)
            calls = ((read, convert, part) for part in self.parts)
            return chain.from_iterable(pool.map(_convert_part, calls))
        return Threads(pool.budget).map(convert, zip(chain.from_iterable(map(read, self.parts))))

    def table(self, header: bool, pool: Pool) -> pa.Table:
        """All its rows. Past the budget, they are mapped from scratch files."""
        held, pending, size = [], [self.head(header)[:0]], 0
        try:
            for piece in self.stream(header, _unchanged, pool):
                pending.append(piece)
                if (size := size + piece.nbytes) > pool.budget.largest:
                    held.append(pool.budget.hold(_stacked(pending)))
                    pending, size = [], 0
            return _stacked(held + pending)
        except pa.ArrowException as error:
            raise InputError(f"The parts of {self.name} differ in their types: {error}") from None

    def has_header(self, keys: list[int], ids: list[pa.ChunkedArray]) -> bool:
        """Whether the first row names the columns.

        `keys` are the columns that hold ids, and `ids` are those of the graph's other tables.
        """
        first, rest = _first_row(self.heads[0]), self.heads[0][1:]
        cells = [first[key].strip() for key in keys]
        if any(first) and (not first[0] or all(ID_WORDS.fullmatch(cell) for cell in cells)):
            return True
        if len(self.heads) > 1 and first == _first_row(self.heads[1]):
            return True
        # pandas names columns 0, 1, ... when it has no better names.
        counting = first == [str(place) for place in range(len(first))]
        if any(re.match(NUMBER, cell) for cell in cells) and not counting:
            return False
        own = [rest.column(key) for key in keys]
        if any(pc.index(column, cell).as_py() >= 0 for column in own + ids for cell in cells):
            return False
        shapes = set(map(_shape, own[0][:1000].to_pylist()))
        if not counting and shapes.isdisjoint(map(_shape, cells)):
            return True
        self._check_untitled(header=True)
        if len(keys) == 2 and ids:  # an edge between two nodes that no table lists
            return True
        raise InputError(
            f"The first row of {self.name} ({', '.join(first[:4])}) could be a header or data. "
            "Add --header or --no-header."
        )

    def starts_with_no_id(self, count: int, ids: pa.Array) -> bool:
        """Whether the first row's first cells are names of columns, when all ids are known."""
        cells = _first_row(self.heads[0])[:count]
        if any(pc.index(ids, cell).as_py() >= 0 for cell in cells):
            return False
        shapes = set(map(_shape, ids[:1000].to_pylist()))
        return not cells[0] or all(
            ID_WORDS.fullmatch(c.strip()) or _shape(c) not in shapes for c in cells
        )


def _first_row(table: pa.Table) -> list[str]:
    return [column[0].as_py() for column in table.columns]


def _shape(cell: str) -> bool:
    """Whether an id has digits. Ids tend to agree on that, and a header to differ."""
    return any(character.isdigit() for character in cell)


def _named(table: pa.Table) -> pa.Table:
    return table[1:].rename_columns([cell.strip() for cell in _first_row(table)])


def _pieces(sheet: str, names: list[str], header: bool, part: Part) -> Iterator[pa.Table]:
    own = None
    known = set(names)
    folded = {name.strip().casefold(): name for name in names}
    for piece in part.tables():
        piece = piece.rename_columns(own) if own else _named(piece) if header else piece
        own = own or [
            name if name in known else folded.get(name.strip().casefold(), name)
            for name in piece.column_names
        ]
        if sorted(own) != sorted(names):
            raise InputError(f"The parts of {sheet} differ in their columns: {names} and {own}.")
        piece = piece.rename_columns(own)
        yield piece.select(names)


def _convert_part(
    read: Callable[[Part], Iterator[pa.Table]], convert: Callable[[pa.Table], Result], part: Part
) -> list[Result]:
    return list(map(convert, read(part)))


def _unchanged(table: pa.Table) -> pa.Table:
    return table


def _stacked(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


def read_sheet(source: Url | pa.Table, role: str) -> Sheet:
    if isinstance(source, pa.Table):
        table = with_index(source, 0, len(source))
        return Sheet(f"the {role} table", [Part.of(table)], [table], typed=True)
    location = Location.of(source)
    parts, typed = parts_in(location, wide=role == "node")
    firsts = chain.from_iterable(islice(part.tables(), 1) for part in parts)
    if not (heads := list(islice(firsts, 1 if typed else 2))):
        raise InputError(f"{location} is empty: it has no {role}s.")
    return Sheet(str(location), parts, heads, typed)
