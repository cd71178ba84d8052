"""Writing `.xlsx`. Text is written as text, whatever it looks like."""

from __future__ import annotations

import datetime
from decimal import Decimal
from typing import IO, Any

import pyarrow as pa

from graphfill.errors import InputError

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_576, 16_384, 32_767  # Excel's
EXACT = 10**15  # Excel keeps 15 digits


class SheetWriter:
    """It has the methods of Arrow's writers. A number or date that Excel would alter is text."""

    def __init__(self, stream: IO[bytes], schema: pa.Schema, scratch: str | None = None) -> None:
        """The rows wait in a file in the folder `scratch`."""
        import xlsxwriter

        self._book = xlsxwriter.Workbook(stream, {"constant_memory": True, "tmpdir": scratch})
        # A fixed date, so that the same table gives the same bytes.
        self._book.set_properties({"created": datetime.datetime(2000, 1, 1)})
        self._sheet = self._book.add_worksheet()
        self._names = schema.names
        self._row = 0
        self._date = self._book.add_format({"num_format": "yyyy-mm-dd"})
        self._sheet.freeze_panes(1, 0)

    def __enter__(self) -> SheetWriter:
        self._write(self._names)
        return self

    def __exit__(self, *error: Any) -> None:
        self._book.close()

    def write_table(self, table: pa.Table) -> None:
        if self._row + len(table) > MAX_ROWS or table.num_columns > MAX_COLUMNS:
            raise InputError(
                f"An .xlsx holds {MAX_ROWS:,} rows of {MAX_COLUMNS:,} columns at most. "
                "Write .csv or .parquet."
            )
        timed = (
            pa.types.is_temporal(c.type) and not pa.types.is_date(c.type) for c in table.columns
        )
        columns = [
            (c.cast(pa.string()) if text else c).to_pylist()
            for c, text in zip(table.columns, timed)
        ]
        for row in zip(*columns):
            self._write(row)

    def _write(self, cells: Any) -> None:
        sheet, row = self._sheet, self._row
        for column, cell in enumerate(cells):
            if cell is None or cell != cell:
                continue
            if isinstance(cell, bool):
                sheet.write_boolean(row, column, cell)
            elif isinstance(cell, int | float | Decimal) and -EXACT < cell < EXACT:
                sheet.write_number(row, column, cell)
            elif isinstance(cell, datetime.date) and cell.year > 1900:
                sheet.write_datetime(row, column, cell, self._date)
            elif len(text := str(cell)) > MAX_CHARACTERS:
                raise InputError(
                    f"Row {row + 1} of column {self._names[column]!r} is over the "
                    f"{MAX_CHARACTERS:,} characters that a cell of an .xlsx holds. "
                    "Write .csv or .parquet."
                )
            elif text.startswith("<r>"):  # which the library would take for its own markup
                sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
            else:
                sheet.write_string(row, column, text)
        self._row += 1
