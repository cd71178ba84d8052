"""An `.xlsx` workbook, as the text that its cells would have in a CSV file."""

from __future__ import annotations

import io
import logging
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pyarrow as pa

from graphfill.errors import InputError
from graphfill.io.tables.dialect import COMMENT
from graphfill.io.tables.formulas import unsaved_formula
from graphfill.io.tables.text import without_empty_rows
from graphfill.runtime.files.location import Location

log = logging.getLogger("graphfill")


def read_workbook(file: Location) -> pa.Table:
    """The first visible sheet that has any cells, less its empty rows and columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with file.open("infer") as stream:
        saved = stream.read()
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(saved))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        loaded = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheets = [sheet for sheet in loaded if sheet.height]
        # A sheet of nothing but unsaved formulas seems empty, so those that are passed over count.
        unsaved = unsaved_formula(
            saved, names[: names.index(sheets[0].name) + 1] if sheets else names
        )
    except (CalamineError, ParseError, BadZipFile) as error:
        raise InputError(f"Cannot read {file} as a workbook: {error}") from None
    if unsaved:
        raise InputError(
            f"{file}, {unsaved}: its formula has no saved value. Open the workbook in a "
            "spreadsheet and save it, or write values in place of the formulas."
        )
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
