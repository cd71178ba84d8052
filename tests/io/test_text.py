"""Text files and workbooks: separators, quotes, headers, and rows that are not data."""

import csv
import datetime
import gzip
import io
import json
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from graphfill import Graph, InputError
from graphfill.io.tables import files
from tests.io.test_sources import EDGES, NODES, columns, load


def table_of(graph):
    return graph.stored.parquet("table").read()


def cells_of(graph):
    return [[cell or "" for cell in row.values()] for row in table_of(graph).to_pylist()]


def ring(ids, header="source,target\n", separator=","):
    return header + "".join(f"{a}{separator}{b}\n" for a, b in zip(ids, [*ids[1:], ids[0]]))


def as_spark(cell):
    return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'


@given(
    st.lists(st.text('a ,;|\t"\\\r\né', max_size=6), min_size=1, max_size=30),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
@example(["C:\\dir\\", 'a "b"'], ",", "\n", False)
@example(['13"', '15"', 'a",b'], ",", "\r\n", True)
def test_cells_come_back_as_they_were_written(tmp_path_factory, notes, separator, end, spark):
    rows = [["id", "note", "n"], *([f"a{at}", note, "1"] for at, note in enumerate(notes, 1))]
    if spark:
        rows.append(["a0", 'Only \\ beside " tells the dialect', "1"])
        text = "".join(separator.join(map(as_spark, row)) + end for row in rows)
    else:
        quoting = csv.QUOTE_ALL if end == "\n" else csv.QUOTE_MINIMAL
        out = io.StringIO()
        csv.writer(out, delimiter=separator, lineterminator=end, quoting=quoting).writerows(rows)
        text = out.getvalue()
    assert cells_of(load(tmp_path_factory.mktemp("t"), nodes=text, ignore="note")) == rows[1:]


@pytest.mark.parametrize("late", ['"13\\" laptop, used"', '"13"" laptop, used"'])
@pytest.mark.parametrize("usual", ["plain", '"quoted"'])
def test_the_first_escape_may_come_late(tmp_path, monkeypatch, usual, late):
    monkeypatch.setattr(files, "PIECE_BYTES", 50_000)
    rows = [f"a{at},{late if at == 29_000 else usual}\n" for at in range(30_000)]
    rows[5] += "\n,\n  \n,,,\n"
    found = cells_of(load(tmp_path, nodes="# a comment\nid,note\n" + "".join(rows)))
    assert [row[0] for row in found] == [f"a{at}" for at in range(30_000)]
    assert [row[1] for row in found[28_999:29_001]] == [usual.strip('"'), '13" laptop, used']


@pytest.mark.parametrize("shift", [0, 1])
def test_a_quoted_line_end_is_kept_across_blocks(tmp_path, monkeypatch, shift):
    monkeypatch.setattr(files, "PIECE_BYTES", 1 << 14)
    rows = [[f"a{at}", "x" * shift + "\r\n" * 700] for at in range(100)]
    text = "id,note\n" + "".join(f'{id},"{note}"\n' for id, note in rows)
    (file := tmp_path / "nodes.csv.gz").write_bytes(gzip.compress(text.encode()))
    graph = Graph.from_tables(pa.table({"a": ["a1"], "b": ["a2"]}), file, ignore="note")
    assert cells_of(graph) == rows


@pytest.mark.parametrize(
    ("nodes", "rows"),
    [
        ("a1;2,5\na2;3,5\n", [["a1", "2,5"], ["a2", "3,5"]]),
        ("a1,x;y\na2,y;z\n", [["a1", "x;y"], ["a2", "y;z"]]),
        ("a1,x|y|z\na2,y|z|x\n", [["a1", "x|y|z"], ["a2", "y|z|x"]]),
        ("a1\t1,2,3\na2\t4,5,6\n", [["a1", "1,2,3"], ["a2", "4,5,6"]]),
        ("id,x\na1,'y'\n#a2,'z'\n", [["a1", "'y'"], ["#a2", "'z'"]]),
        ('id\tx\na1\t"Weird Al" Y\na2\t\\N\n', [["a1", '"Weird Al" Y'], ["a2", "\\N"]]),
        ('id,"two\nlines"\r\na1,x\r\na2,y\r\n', [["a1", "x"], ["a2", "y"]]),
        ('id,x\na1,"y"\r\na2,z\n', [["a1", "y"], ["a2", "z"]]),
        ("sep=;\nid;x\na1;y\n", [["a1", "y"]]),
        ('id,x\ra1,"y\\" z"\r', [["a1", 'y" z']]),
        ('"id" "x"\n"a1" "y z"\n', [["a1", "y z"]]),
    ],
)
def test_what_is_within_a_value_does_not_split_or_drop_it(tmp_path, nodes, rows):
    assert cells_of(load(tmp_path, nodes=nodes, ignore="1")) == rows


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("a9\n", "expected 2 columns, and found 1"),
        ("a9,x,y\n", "expected 2 columns, and found more"),
        ('a9,"x\na10,y\n', "a quote is not closed"),
        ('"a9,x\na10,y', "a quote is not closed"),
        ("Total\n", ".*row of totals"),
    ],
)
@pytest.mark.parametrize("second", ["a2,y", "  ", 'a2,"y\\" z"'])
@pytest.mark.parametrize("separator", ",\t")
def test_a_bad_row_is_never_skipped(tmp_path, separator, second, last, cause):
    nodes = f"# a comment\nid,x\na1,x\n{second}\n\n{last}".replace(",", separator)
    with pytest.raises(InputError, match=f"nodes.csv, line 6: {cause}"):
        load(tmp_path, nodes=nodes)


def test_decimal_commas_in_a_file_of_semicolons(tmp_path):
    graph = load(tmp_path, "1;5;0,5;1,5\n5;7;2;2,5\n", "id;p\n1;x\n", weight="2", time="3")
    assert graph.stored.ids.to_pylist() == ["1", "5", "7"]
    assert sorted(graph.stored.optional("weights")) == [0.5, 0.5, 2, 2]
    assert json.loads(table_of(graph).schema.metadata[b"semicolon_columns"]) == ["id", "p"]
    with pytest.raises(InputError, match="cannot be read as weights"):
        load(tmp_path, "1;5;0,5\n5;7;1.200\n", "id;p\n1;x\n", weight="2")


@pytest.mark.parametrize(("flag", "mark"), [("::", "::"), ("~", "~"), ("tab", "\t"), ("|", "|")])
def test_a_separator_may_be_given(tmp_path, cli, flag, mark):
    (tmp_path / "e.txt").write_text(ring(["a,1", "a,2", "a,3"], "", mark))
    (tmp_path / "n.csv").write_text('id,colour\n"a,1",red\n')
    tables = "--edges", tmp_path / "e.txt", "--nodes", tmp_path / "n.csv"
    cli("import", tmp_path / "g", *tables, "--separator", flag)
    assert Graph.open(tmp_path / "g").stored.ids.to_pylist() == ["a,1", "a,2", "a,3"]
    assert "--separator" in cli("import", tmp_path / "h", *tables, "--separator", '"', status=2)


WORDS = [first + second for first in "abcd" for second in "wxyz"]


@pytest.mark.parametrize(
    "ids", [list(range(100, 116)), [f"p{at}" for at in range(16)], WORDS], ids=lambda ids: ids[0]
)
@pytest.mark.parametrize("names", ["sku,related_sku", "parent,sku"])
@pytest.mark.parametrize("values", [["red", "blue"], [1.5, 2]], ids=str)
def test_both_files_may_give_the_key_one_name(tmp_path, ids, names, values):
    nodes = "sku,aisle\n" + "".join(f"{id},{values[at % 2]}\n" for at, id in enumerate(ids))
    graph = load(tmp_path, ring(ids, names + "\n"), nodes)
    assert graph.stored.ids.to_pylist() == list(map(str, ids))
    assert table_of(graph).column_names == ["sku", "aisle"]


def test_first_rows_that_could_both_be_ids_are_asked_about(tmp_path):
    with pytest.raises(InputError, match="--no-header"):
        load(tmp_path, "ann,bob\ncy,di\n", "ann,red\ncy,blue\n")


def test_a_first_edge_is_kept_when_the_key_is_not_the_first_column(tmp_path):
    graph = load(tmp_path, "ann,bob\ncy,di\n", "colour,name\nred,ann\nred,cy\n", id="name")
    assert graph.info()["edges"] == 2


PRICES = "".join(f"{at},{at}.5\n" for at in range(1, 7))
LINKS = "1,2,3\n2,3,4\n"


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"nodes": "sku,price\n,EUR\n" + PRICES}, "nodes.csv, row 2: .*'EUR'.* row of units"),
        ({"nodes": "sku,price\nno.,EUR\n" + PRICES}, "nodes.csv, row 2: .* row of units"),
        ({"nodes": "sku,price\n" + PRICES + "Total,9\n"}, "nodes.csv, row 8: .* row of totals"),
        ({"nodes": "sku,price\n" + PRICES + ",24\n"}, "nodes.csv, row 8: .* row of totals"),
        ({"nodes": "sku,price\n" + PRICES + "Razem,24\n"}, "nodes.csv, row 8: .* row of totals"),
        ({"nodes": "sku,price\n-,-\n" + PRICES}, "nodes.csv, row 2: .* row of units"),
        ({"edges": "a,b,length\n,,km\n" + LINKS}, "edges.csv, row 2: .* row of units"),
        ({"edges": "a,b,length\nint,int,km\n" + LINKS}, "edges.csv, row 2: .* row of units"),
        ({"edges": "a,b,length\n" + LINKS + "Total,,7\n"}, "edges.csv, row 4: .* row of totals"),
        ({"edges": ("sku,other,length\n" + LINKS) * 2}, "edges.csv repeats its header"),
    ],
)
def test_a_row_that_is_not_data_is_named(tmp_path, tables, message):
    usual = {"edges": "a,b,length\n" + LINKS, "nodes": "sku,price\n" + PRICES}
    with pytest.raises(InputError, match=message):
        load(tmp_path, **usual | tables)


def test_words_such_as_total_may_be_ids(tmp_path):
    graph = load(tmp_path, "source,target\nall,sum\nsum,total\n", "id,n\nodd,1\ntotal,1\n")
    assert graph.info()["nodes"] == 4


def save_workbook(file, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file


def test_a_workbook_reads_as_its_text(tmp_path, caplog):
    edges = save_workbook(tmp_path / "e.xlsx", [[], [None, 1, 2.0], [None, 2, "007"]])
    rows = [["id", "n", "x", "day", "sold"], [1.0, 3.0, 0.1, datetime.date(2024, 6, 13), True]]
    nodes = save_workbook(tmp_path / "n.xlsx", [*rows, [], ["007", None, 2]], [["notes"]])
    graph = Graph.from_tables(edges, nodes)
    assert graph.stored.ids.to_pylist() == ["1", "007", "2"]
    assert cells_of(graph) == [["1", "3", "0.1", "2024-06-13", "TRUE"], ["007", "", "2", "", ""]]
    assert columns(graph)["n"][0] == "number" and "Only the first" in caplog.text


def test_a_bad_workbook_is_refused_by_name(tmp_path):
    (broken := tmp_path / "broken.xlsx").write_text(EDGES)
    titled = save_workbook(tmp_path / "titled.xlsx", [["Links"], ["source", "target"], [1, 2]])
    empty = save_workbook(tmp_path / "empty.xlsx")
    for file, cause in [(broken, "as a workbook"), (titled, "has a title"), (empty, "is empty")]:
        with pytest.raises(InputError, match=f"{file.name}.*{cause}"):
            Graph.from_tables(file)


def test_a_name_is_never_a_glob_or_sql(tmp_path):
    (tmp_path / "it's 1.csv").write_text(NODES)
    (file := tmp_path / "it's [1].csv").write_text('id,"a\'); --"\na1,"x\\" y"\n')
    table = table_of(Graph.from_tables(pa.table({"a": ["a1"], "b": ["a2"]}), file))
    assert table.to_pylist() == [{"id": "a1", "a'); --": 'x" y'}]


def test_tables_in_memory_need_none_of_the_file_libraries():
    code = """
import sys
sys.modules.update(duckdb=None, deltalake=None, python_calamine=None)
import graphfill, pyarrow
graphfill.Graph.from_tables(pyarrow.table({"a": [1], "b": [2]}))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
