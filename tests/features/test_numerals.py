"""Numbers with apostrophes between their thousands, and negatives in parentheses."""

import csv

import pyarrow as pa
import pytest

from graphfill import Graph, InputError
from graphfill.io.user_table import UserTable
from tests.features.test_cells import EDGES, values_of


@pytest.fixture
def graph_of(tmp_path):
    def read(cells, delimiter=",", **options):
        with (file := tmp_path / "nodes.csv").open("w", newline="", encoding="utf-8") as stream:
            rows = [("id", "c"), *((f"n{row}", cell) for row, cell in enumerate(cells))]
            csv.writer(stream, delimiter=delimiter).writerows(rows)
        return Graph.from_tables(EDGES, file, **options).stored

    return read


@pytest.mark.parametrize(
    ("cells", "delimiter", "numbers"),
    [
        (["1'000.50", "-12\u2019345\u2019678", "7", "N/A"], ",", [1000.5, -12345678, 7, None]),
        (["1'000.50", "2'000.25"], ";", [1000.5, 2000.25]),
        (["(0.50)", " 2.00 ", " (1'200) ", "(3)", ""], ",", [-0.5, 2, -1200, -3, None]),
        (["12\u00a0000", "2\u202f500.5", "3"], ";", [12000, 2500.5, 3]),
        (["(0.50)", "(1.25)"], ",", [-0.5, -1.25]),
        (["\u22125.2", "\u22123", "1'000.50-", "0.25- ", "4"], ",", [-5.2, -3, -1000.5, -0.25, 4]),
        (["\u22125,25", "1.000,50-", "4"], ";", [-5.25, -1000.5, 4]),
        (["(0,50)", "(1.200,5)", "1'000,5", "NA"], ";", [-0.5, -1200.5, 1000.5, None]),
    ],
)
def test_formatted_numbers_are_numbers(graph_of, cells, delimiter, numbers):
    attribute = graph_of(cells, delimiter).attribute(0)
    assert attribute.column.kind == "number"
    assert [row and row[0] for row in values_of(attribute)] == numbers


@pytest.mark.parametrize(
    "cells",
    [
        ["(1)", "(2)", "(1999)"],
        ["(1)", "(2)", "(3)", "other"],
        ["(030)", "(089)", "(1.5)"],
        ["5'11", "6'2"],
        ["1-", "2+", "2-", "3"],
        ["601 234 567", "602 345 678"],
        ["(-1)", "(2.5"],
    ],
)
def test_labels_that_resemble_them_stay_categories(graph_of, cells):
    assert graph_of(cells).attribute(0).column.kind == "category"


def test_pairs_among_semicolons_stay_lists(graph_of):
    assert values_of(graph_of(["(1,2)", "(3,4)"], ";").attribute(0)) == [[1, 2], [3, 4]]


def test_a_declared_kind_decides(graph_of):
    assert values_of(graph_of(["(1)", "(2)"], kind="c=number").attribute(0)) == [[-1], [-2]]
    with pytest.raises(InputError, match="cannot be read as a number"):
        graph_of(["5'11", "1'000"], kind="c=number")


@pytest.mark.parametrize("cell", ["(1,200.50)", "($5.00)", "$(5.00)", "€ 1'000.50", "1'000,50"])
def test_other_amounts_are_refused(graph_of, cell):
    with pytest.raises(InputError, match="numbers spelled like"):
        graph_of([cell, "(2.5)"])


@pytest.mark.parametrize(
    ("cells", "delimiter", "fills", "texts", "numbers"),
    [
        (["(2.50)", "1'000.50"], ",", [-1.5, 2.25], ["(1.5)", "2.25"], [-2.5, 1000.5, -1.5, 2.25]),
        (["(2,50)", "9,50"], ";", [-1.5, 2.25], ["(1,5)", "2,25"], [-2.5, 9.5, -1.5, 2.25]),
        (["(2)", "1'000"], ",", [-1.0, -0.2], ["(1)", "0"], [-2, 1000, -1, 0]),
        (["-2", "1'000"], ",", [-1.0, 5.0], ["-1", "5"], [-2, 1000, -1, 5]),
    ],
)
def test_fills_are_written_alike(graph_of, cells, delimiter, fills, texts, numbers):
    user = UserTable(graph_of([*cells, "", ""], delimiter), textual=False)
    *_, (_, table) = user.batches(range(4))
    table = user.fill(table, 0, pa.array([2, 3]).to_numpy(), pa.array(fills))
    assert table["c"].to_pylist() == cells + texts
    assert user.typed(table)["c"].equals(pa.chunked_array([numbers]))


def test_a_first_row_of_them_is_no_row_of_units(tmp_path):
    (file := tmp_path / "nodes.csv").write_text("id,a,b\nalone,(0.50),1'000\nn0,1,2\nn1,3,4\n")
    assert Graph.from_tables(EDGES, file).stored.manifest.nodes == 3
