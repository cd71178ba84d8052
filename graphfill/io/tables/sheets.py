"""A table in parts: its first rows, and all its rows as a stream."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.io.tables.files import Part, parts_in, with_index
from graphfill.io.tables.text import bytes_of
from graphfill.runtime.arrow import is_text
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location, Url
from graphfill.runtime.pool import Pool, Threads
from graphfill.runtime.progress import tracked


@dataclass(frozen=True)
class Sheet:
    """In a text file every cell is text, and a header is still a row."""

    name: str  # for messages
    parts: list[Part]
    heads: list[pa.Table]  # the first rows of the first two parts that have any
    typed: bool  # it comes with its column names and types

    @property
    def semicolons(self) -> bool:
        """Whether it is text split at semicolons, where a comma may be a decimal point."""
        return not self.typed and (self.heads[0].schema.metadata or {}).get(b"separator") == b";"

    @property
    def rows(self) -> int:
        """About how many it has. For text, this goes by the length of the first rows."""
        head = self.heads[0]
        # Arrow keeps four bytes beside each cell, where a file has one separator.
        line = max(1, head.nbytes / max(len(head), 1) - 3 * head.num_columns)
        return sum(
            round(part.size / 2 / line) if part.rows is None else part.rows for part in self.parts
        )

    def head(self, header: bool) -> pa.Table:
        """Its first rows. Without a header, columns are named by position."""
        head = _named(self.heads[0]) if header and not self.typed else self.heads[0]
        while header and _ends_in_padding(head):
            head = head.remove_column(head.num_columns - 1)
        names = head.column_names
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            if not repeated:
                raise InputError(
                    f"{self.name} has several columns without a name. "
                    "If its header takes two rows, make them one."
                )
            raise InputError(f"{self.name} has two columns named {repeated!r}. Rename one.")
        return self.parts[0].with_constants(head)

    def stream[Result](
        self, header: bool, convert: Callable[[pa.Table], Result], pool: Pool
    ) -> Iterator[Result]:
        """`convert` of each run of its rows, in order. Workers read the parts that are small."""
        read = partial(
            _pieces, self.name, self.head(header).column_names, header and not self.typed
        )
        file, largest = self.parts[0].file, max(part.size for part in self.parts)
        if file and len(self.parts) > 1 and largest < pool.budget.largest // 4:
            pool.check_readable(file)
            calls = ((read, convert, part) for part in self.parts)
            return chain.from_iterable(pool.map(_convert_part, calls))
        return Threads(pool.budget).map(convert, zip(chain.from_iterable(map(read, self.parts))))

    def table(self, header: bool, pool: Pool) -> pa.Table:
        """All its rows. Past the budget, they are mapped from scratch files."""
        held, pending, size = [], [self.head(header)[:0]], 0
        try:
            pieces = self.stream(header, _unchanged, pool)
            for piece in tracked("reading nodes", pieces, self.rows, len):
                pending.append(piece)
                if (size := size + piece.nbytes) > pool.budget.largest:
                    held.append(pool.budget.hold(_stacked(pending)))
                    pending, size = [], 0
            return _stacked(held + pending)
        except pa.ArrowException as error:
            raise InputError(f"The parts of {self.name} differ in their types: {error}") from None


def first_row(table: pa.Table) -> list[str]:
    return [column[0].as_py() for column in table.columns]


def rows_equal_to(cells: list[str], table: pa.Table) -> pa.ChunkedArray:
    return reduce(pc.and_, map(pc.equal, table.columns, cells))


def _named(table: pa.Table) -> pa.Table:
    return table[1:].rename_columns([cell.strip() for cell in first_row(table)])


def _pieces(sheet: str, names: list[str], header: bool, part: Part) -> Iterator[pa.Table]:
    part_names = None
    known = set(names)
    folded = {name.strip().casefold(): name for name in names}
    for piece in part.tables():
        piece = (
            piece.rename_columns(part_names) if part_names else _named(piece) if header else piece
        )
        part_names = part_names or [
            name if name in known else folded.get(name.strip().casefold(), name)
            for name in piece.column_names
        ]
        piece = piece.rename_columns(part_names)
        while piece.column_names.count("") > names.count("") and _ends_in_padding(piece):
            piece = piece.remove_column(piece.num_columns - 1)
        if header and _repeats_header(piece):
            raise InputError(
                f"{part.file or sheet} repeats its header among its rows. Remove the repeats, "
                "or give the files that were joined as a folder of parts."
            )
        piece = part.with_constants(piece)
        if sorted(found := piece.column_names) != sorted(names):
            raise InputError(f"The parts of {sheet} differ in their columns: {names} and {found}.")
        yield piece.select(names)


def _ends_in_padding(table: pa.Table) -> bool:
    """A spreadsheet writes separators for the columns that were once in use."""
    if table.num_columns < 2 or table.column_names[-1] or not is_text(table.columns[-1].type):
        return False
    return not bytes_of(table.columns[-1]).strip()


def _repeats_header(piece: pa.Table) -> bool:
    names = piece.column_names
    if not len(piece) or names[0].encode() not in bytes_of(piece.column(0)):  # the quick way to no
        return False
    return pc.any(rows_equal_to(names, piece)).as_py()


def _convert_part[Result](
    read: Callable[[Part], Iterator[pa.Table]], convert: Callable[[pa.Table], Result], part: Part
) -> list[Result]:
    return list(map(convert, read(part)))


def _unchanged(table: pa.Table) -> pa.Table:
    return table


def _stacked(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


def read_sheet(
    source: Url | pa.Table, role: str, budget: Budget, separator: str | None = None
) -> Sheet:
    if isinstance(source, pa.Table):
        table = with_index(source, 0, len(source))
        return Sheet(f"the {role} table", [Part.of(table)], [table], typed=True)
    location = Location.of(source)
    parts, typed = parts_in(location, role == "node", separator, budget)
    firsts = chain.from_iterable(islice(part.tables(), 1) for part in parts)
    if not (heads := list(islice(firsts, 1 if typed else 2))):
        raise InputError(f"{location} is empty: it has no {role}s.")
    return Sheet(str(location), parts, heads, typed)
