"""Formulas in workbooks, with a saved value and without."""

from zipfile import ZipFile

import pyarrow as pa
import pytest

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
            changed.writestr(name, plain.read(name).replace(TWO, cell.encode()))
    return file


def test_a_formula_from_a_script_is_refused_by_its_cell(tmp_path):
    file = save_workbook(tmp_path / "n.xlsx", [*ROWS, ["n2", "=B2+B3"]])
    with pytest.raises(InputError, match=r"n.xlsx, sheet 'Sheet1', cell B4: .* no saved value"):
        Graph.from_tables(EDGES, file)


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
