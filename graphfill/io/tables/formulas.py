"""Formulas that were never calculated, as scripts write them. calamine takes openpyxl's for blanks,
and XlsxWriter's for zeros."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import ZipFile

FORMULA = re.compile(rb"[<:]f[\s/>]")  # its tag, which may have a prefix
RECALCULATE = re.compile(rb'fullCalcOnLoad="(1|true)"')  # a spreadsheet drops it on saving
BOOK, RELATIONS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"


def unsaved_formula(workbook: bytes, sheets: Sequence[str]) -> str | None:
    """The place of the first such formula in these sheets, in words."""
    if not workbook.startswith(b"PK"):  # calamine also reads older formats, whatever their suffix
        return None
    with ZipFile(io.BytesIO(workbook)) as archive:
        members, stale = _sheet_members(archive)
        for name in sheets:
            member = members.get(name)
            if member and (place := _first_unsaved(archive.read(member), stale)):
                return f"sheet {name!r}, {place}"
    return None


def _sheet_members(archive: ZipFile) -> tuple[dict[str, str | None], bool]:
    """The archive's file for each sheet, and whether the workbook asks to be calculated anew.

    The case of a file's name does not count.
    """
    members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
    if not {BOOK, RELATIONS} <= members.keys():
        return {}, False
    book, relations = (fromstring(archive.read(members[name])) for name in (BOOK, RELATIONS))
    targets = {each.get("Id"): each.get("Target", "").lower() for each in relations}
    files = {
        sheet.get("name", ""): members.get("xl/" + re.sub("^/?xl/", "", targets.get(value, "")))
        for sheet in book.iterfind("{*}sheets/{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id")
    }
    return files, bool(RECALCULATE.search(archive.read(members[BOOK])))


def _first_unsaved(sheet: bytes, stale: bool) -> str | None:
    """In a `stale` workbook, formulas that are all 0 hold placeholders."""
    if not FORMULA.search(sheet):  # far quicker than parsing it
        return None
    first, all_zero = None, stale
    for place, value in _formulas(sheet):
        if value is None:
            return place
        first, all_zero = first or place, all_zero and value == "0"
    return first if all_zero else None


def _formulas(sheet: bytes) -> Iterator[tuple[str, str | None]]:
    """Each formula's place, and its saved value."""
    number = 0
    for _, row in iterparse(io.BytesIO(sheet)):
        if row.tag.endswith("}row"):
            number = int(row.get("r", number + 1))  # rows and cells need not give their place
            for position, cell in enumerate(row, 1):
                parts = {part.tag.rpartition("}")[2]: part.text for part in cell}
                if "f" in parts:
                    name = cell.get("r")
                    place = f"cell {name}" if name else f"row {number}, cell {position}"
                    is_text = "is" in parts or ("v" in parts and cell.get("t") == "str")
                    yield place, parts.get("v") or ("" if is_text else None)
            row.clear()
