"""Formulas in workbooks, with a saved value and without."""

from zipfile import ZipFile

import pyarrow as pa
import pytest
import xlsxwriter

from graphfill import Graph, InputError
from tests.io.test_text import cells_of, save_workbook

EDGES = pa.table({"a": ["n0"], "b": ["n1"]})
ROWS = [["id", "n"], ["n0", 1], ["n1", 2]]
TWO = b'<c r="B3" t="n"><v>2</v></c>'


def with_last_cell(folder, cell):
    with (
        ZipFile(save_workbook(folder / "plain.xlsx", ROWS)) as plain,
        ZipFile(file := folder / "n.xlsx", "w") as changed,
    ):
        for name in plain.namelist():
            as_a_spreadsheet_saves_it = plain.read(name).replace(b'fullCalcOnLoad="1"', b"")
            changed.writestr(name, as_a_spreadsheet_saves_it.replace(TWO, cell.encode()))
    return file


def test_a_formula_from_a_script_is_refused_by_its_cell(tmp_path):
    file = save_workbook(tmp_path / "n.xlsx", [*ROWS, ["n2", "=B2+B3"]])
    with pytest.raises(InputError, match=r"n.xlsx, sheet 'Sheet1', cell B4: .* no saved value"):
        Graph.from_tables(EDGES, file)


def test_xlsxwriters_placeholder_zeros_are_refused_and_its_given_values_read(tmp_path):
    def read(*values):
        with xlsxwriter.Workbook(file := tmp_path / "n.xlsx") as book:
            (sheet := book.add_worksheet()).write_column(0, 0, ["id", "n0", "n1"])
            sheet.write(0, 1, "n")
            for row, value in enumerate(values, 1):
                sheet.write_formula(row, 1, "=ROW()-2", None, *value)
        return Graph.from_tables(EDGES, file)

    assert read([0], [1]).stored.attribute(0).column.name == "n"
    with pytest.raises(InputError, match="cell B2: its formula has no saved value"):
        read([], [])


@pytest.mark.parametrize(
    ("cell", "place"),
    [
        ('<c r="B3"><f>B2*2</f></c>', "cell B3"),
        ('<c r="B3" t="str"><f>B2*2</f></c>', "cell B3"),
        ('<c r="B3"><f t="shared" si="0"/><v/></c>', "cell B3"),
        ("<c><f>B2*2</f></c>", "row 3, cell 2"),
    ],
)
def test_each_way_to_save_no_value_is_refused(tmp_path, cell, place):
    with pytest.raises(InputError, match=f"{place}: its formula"):
        Graph.from_tables(EDGES, with_last_cell(tmp_path, cell))


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('<c r="B3"><f>B2-1</f><v>0</v></c>', "0"),
        ('<c r="B3" t="str"><f>""</f><v></v></c>', ""),
    ],
)
def test_a_saved_value_is_read(tmp_path, cell, text):
    assert cells_of(Graph.from_tables(EDGES, with_last_cell(tmp_path, cell)))[1] == ["n1", text]


def test_a_later_sheet_may_have_them(tmp_path):
    file = save_workbook(tmp_path / "n.xlsx", ROWS, [["total", "=1+2"]])
    assert cells_of(Graph.from_tables(EDGES, file)) == [["n0", "1"], ["n1", "2"]]


def test_a_sheet_of_only_formulas_is_not_passed_over(tmp_path):
    file = save_workbook(tmp_path / "n.xlsx", [["=Sheet2!A1"]], ROWS)
    with pytest.raises(InputError, match="sheet 'Sheet1', cell A1"):
        Graph.from_tables(EDGES, file)
