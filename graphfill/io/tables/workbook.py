"""An `.xlsx` workbook, as the text that its cells would have in a CSV file."""

from __future__ import annotations

import logging
from typing import Any

import pyarrow as pa

from graphfill.errors import InputError
from graphfill.io.tables.dialect import COMMENT
from graphfill.io.tables.text import without_empty_rows
from graphfill.runtime.files.location import Location

log = logging.getLogger("graphfill")


def read_workbook(file: Location) -> pa.Table:
    """The first visible sheet that has any cells, less its empty rows and columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with file.open("infer") as stream:
            book = CalamineWorkbook.from_filelike(stream)
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        loaded = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheets = [sheet for sheet in loaded if sheet.height]
    except CalamineError as error:
        raise InputError(f"Cannot read {file} as a workbook: {error}") from None
    if len(sheets) > 1:
        log.warning(f"{file} has several sheets. Only the first, {sheets[0].name!r}, is read.")
    rows = [list(map(_text, row)) for sheet in sheets[:1] for row in sheet.iter_rows()]
    while rows and not any(rows[0][1:]) and (not rows[0][0] or COMMENT.match(rows[0][0])):
        del rows[0]
    columns = [pa.array(cells, pa.large_string()) for cells in zip(*rows) if any(cells)]
    table = pa.table({str(place): cells for place, cells in enumerate(columns)})
    return without_empty_rows(table) if columns else table


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float) and cell.is_integer():  # a workbook has no other kind of number
        return str(int(cell))
    return str(cell)
