"""Formulas that were never calculated, as scripts write them. calamine takes them for blanks."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

FORMULA = re.compile(rb"[<:]f[\s/>]")  # its tag, which may have a prefix
BOOK, RELATIONS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"


def unsaved_formula(workbook: bytes, sheets: Sequence[str]) -> str | None:
    """The place of the first such formula in these sheets, in words."""
    if not workbook.startswith(b"PK"):  # calamine also reads older formats, whatever their suffix
        return None
    with ZipFile(io.BytesIO(workbook)) as archive:
        members = _sheet_members(archive)
        for name in sheets:
            if (member := members.get(name)) and (place := _first_unsaved(archive.read(member))):
                return f"sheet {name!r}, {place}"
    return None


def _sheet_members(archive: ZipFile) -> dict[str, str | None]:
    """The archive's file for each sheet. The case of a file's name does not count."""
    members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
    if not {BOOK, RELATIONS} <= members.keys():
        return {}
    book, relations = (fromstring(archive.read(members[name])) for name in (BOOK, RELATIONS))
    targets = {each.get("Id"): each.get("Target", "").lower() for each in relations}
    return {
        sheet.get("name", ""): members.get("xl/" + re.sub("^/?xl/", "", targets.get(value, "")))
        for sheet in book.iterfind("{*}sheets/{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id")
    }


def _first_unsaved(sheet: bytes) -> str | None:
    if not FORMULA.search(sheet):  # far quicker than parsing it
        return None
    number = 0
    for _, row in iterparse(io.BytesIO(sheet)):
        if row.tag.endswith("}row"):
            number = int(row.get("r", number + 1))  # rows and cells need not give their place
            for position, cell in enumerate(row, 1):
                if _is_unsaved(cell):
                    name = cell.get("r")
                    return f"cell {name}" if name else f"row {number}, cell {position}"
            row.clear()
    return None


def _is_unsaved(cell: Element) -> bool:
    parts = {part.tag.rpartition("}")[2]: part.text for part in cell}
    if "f" not in parts or "is" in parts or parts.get("v"):
        return False
    return not ("v" in parts and cell.get("t") == "str")  # which is the saved value of =""
