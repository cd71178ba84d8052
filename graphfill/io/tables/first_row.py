"""Whether the first row of a text table holds ids, or names the columns."""

from __future__ import annotations

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.features.types.numerals import GROUP_MARKS
from graphfill.io.tables.dialect import TOTAL, UNDER_A_TITLE
from graphfill.io.tables.sheets import Sheet, first_row, rows_equal_to
from graphfill.runtime.arrow import NUMBER

ID_WORDS = re.compile(
    r"(source|target|src|dst|dest|from|to|head|tail|start|end|node|id|index)[ _]?(node|id|[12ab])?"
    r"|.*[ _]id|",
    re.IGNORECASE,
)
DIGITS = rf"\d[\d.,{GROUP_MARKS}]*"
AMOUNT = re.compile(rf"\s*([-+]?{DIGITS}([eE][-+]?\d+)?|\(\s*{DIGITS}\s*\))\s*")
BLANK = re.compile(r"\s*(|n/?a|#n/a|<na>|nan|null|none|\\N|-?inf|[-?.]+)\s*", re.IGNORECASE)
SAMPLE_ROWS = 1000


def has_header(
    sheet: Sheet, keys: list[int], ids: list[pa.Array], first_cells: dict[str, bool]
) -> bool:
    """`keys` are the columns that hold ids, and `ids` are those of the graph's other tables.

    `first_cells` are those of these tables' id columns, each with whether it is known to be a
    column's name. They are not among `ids`, since two tables often give their key one name.
    """
    head, first = sheet.heads[0], first_row(sheet.heads[0])
    cells = [first[key].strip() for key in keys]
    if any(first) and (not first[0] or all(ID_WORDS.fullmatch(cell) for cell in cells)):
        return True
    if len(sheet.heads) > 1 and first == first_row(sheet.heads[1]):
        return True
    # pandas names columns 0, 1, ... when it has no better names.
    counting = first == [str(position) for position in range(len(first))]
    if any(re.match(NUMBER, cell) for cell in cells) and not counting:
        return False
    rest = head[1:]
    # Files that were joined end to end repeat their header, which does not make it an id.
    if len(others := rest.filter(pc.invert(rows_equal_to(first, rest)))):
        rest = others
    id_columns = [rest.column(key) for key in keys]
    if any(pc.index(column, cell).as_py() >= 0 for column in id_columns + ids for cell in cells):
        return False
    if not counting and _shapes(id_columns[0]).isdisjoint(map(_shape, cells)):
        return True
    check_untitled(sheet, header=True)
    shared = [first_cells[cell] for cell in cells if cell in first_cells]
    if any(shared) or any(words_over_numbers(head)):
        return True
    if len(keys) == 2 and ids and not shared:  # an edge between two nodes that no table lists
        return True
    raise InputError(
        f"The first row of {sheet.name} ({', '.join(first[:4])}) could be a header or data. "
        "Add --header or --no-header."
    )


def starts_with_no_id(sheet: Sheet, count: int, ids: pa.Array) -> bool:
    """Whether the first row's first cells are names of columns, when all ids are known."""
    cells = first_row(sheet.heads[0])[:count]
    if any(pc.index(ids, cell).as_py() >= 0 for cell in cells):
        return False
    shapes = _shapes(ids)
    return not cells[0] or all(
        ID_WORDS.fullmatch(cell.strip()) or _shape(cell) not in shapes for cell in cells
    )


def words_over_numbers(rows: pa.Table) -> Iterator[str]:
    """The first row's words in columns that otherwise hold numbers: names, or else units."""
    for cells in rows[:SAMPLE_ROWS].columns if len(rows) else []:
        top = cells[0].as_py()
        if isinstance(top, str) and not (BLANK.fullmatch(top) or AMOUNT.fullmatch(top)):
            filled = [cell for cell in cells[1:].to_pylist() if not BLANK.fullmatch(cell or "")]
            if filled and all(map(AMOUNT.fullmatch, filled)):
                yield top


def unlike_its_columns(rows: pa.Table) -> bool:
    """Whether the first row is no row of the table: it has words over numbers, or a value of its
    own in a column whose other values all recur."""

    def alone(cells: pa.ChunkedArray) -> bool:
        counts = pc.value_counts(cells).field("counts").to_numpy()  # in the order met
        return len(counts) > 1 and counts[0] == 1 and counts[1:].min() > 2

    return any(words_over_numbers(rows)) or any(map(alone, rows[:SAMPLE_ROWS].columns))


def check_untitled(sheet: Sheet, header: bool) -> None:
    """A spreadsheet pads a title with separators, so that it reads as a row."""
    if len(head := sheet.heads[0]) < 2:
        return
    first, second = ([cell.strip() for cell in first_row(head[at:])] for at in (0, 1))
    padded = header and len(first) > 1 and first[0] and not any(first[1:])
    named = len(second) > 1 and all(cell and ID_WORDS.fullmatch(cell) for cell in second[:2])
    displaced = named and not all(map(ID_WORDS.fullmatch, first[:2]))
    unlike = _shape(second[0]) not in _shapes(head.column(0)[2:])
    if padded or (displaced and (unlike or second[0].casefold() in ("source", "src"))):
        raise InputError(
            f"The first row of {sheet.name} does not name its columns. {UNDER_A_TITLE}"
        )


def _shape(cell: str) -> str:
    """Ids tend to be all numbers, all have digits, or have none, and a header tends to differ."""
    return "number" if cell.strip().isdigit() else "code" if re.search(r"\d", cell) else "word"


def _shapes(ids: pa.Array) -> set[str]:
    """The shapes of the first ids, but for what would start a row of units or of totals."""
    cells = ids[:SAMPLE_ROWS].to_pylist()
    usual = [cell for cell in cells[1:] if cell.strip() and not TOTAL.match(cell)]
    return set(map(_shape, usual if len(usual) > 2 else cells))
