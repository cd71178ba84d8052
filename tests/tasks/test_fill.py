"""From a table with blanks to the same table, filled."""

import csv
import datetime
import re
import subprocess
import sys
from decimal import Decimal
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphfill
from graphfill import Graph
from graphfill.features.types import COLUMN_TYPES
from tests.tables import catalogue, shop, with_blanks

QUICK = {"model": "neighbor-mean", "split": "1,0,0", "progress": False}
TEXT = st.text(
    st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1, max_size=6
).filter(lambda s: not s.isspace())
VALUES = {
    pa.string(): TEXT.filter(lambda s: s.isalpha() or s.isprintable()).map("x{}".format),
    pa.int16(): st.integers(-999, 999),
    pa.uint64(): st.integers(0, 2**60),
    pa.float32(): st.floats(-1e6, 1e6, width=32),
    pa.bool_(): st.booleans(),
    pa.date32(): st.dates(datetime.date(1950, 1, 1), datetime.date(2100, 1, 1)),
    pa.time64("us"): st.times(),
    pa.timestamp("ms", "Europe/Paris"): st.integers(0, 10**12),
    pa.decimal128(7, 2): st.integers(-(10**5), 10**5).map(lambda cents: Decimal(cents) / 100),
    pa.list_(pa.string()): st.lists(st.text("ab'\"", min_size=1), min_size=1, max_size=3),
    pa.dictionary(pa.int8(), pa.string()): st.sampled_from(["low", "high"]),
}


@st.composite
def tables(draw):
    """A path through all the ids, and a table of all but the last."""
    ids = draw(
        st.lists(TEXT, min_size=4, max_size=8, unique=True)
        | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=4, max_size=8, unique=True)
    )
    columns = {"id": pa.array(ids[:-1])}
    for dtype in draw(st.lists(st.sampled_from([*VALUES]), min_size=1, max_size=4, unique=True)):
        rest = draw(
            st.lists(st.none() | VALUES[dtype], min_size=len(ids) - 2, max_size=len(ids) - 2)
        )
        columns[f"of {dtype}"] = pa.array([draw(VALUES[dtype]), *rest], dtype)
    return pa.table({"source": ids[1:], "target": ids[:-1]}), pa.table(columns)


@given(tables())
def test_known_cells_come_back_exactly_through_parquet(tmp_path_factory, given):
    (edges, nodes), folder = given, tmp_path_factory.mktemp("parquet")
    pq.write_table(nodes, folder / "nodes.parquet")
    nodes = pq.read_table(folder / "nodes.parquet")
    graphfill.fill(edges, folder / "nodes.parquet", out=folder / "out.parquet", **QUICK)
    found = pq.read_table(folder / "out.parquet")
    assert found.select(nodes.column_names).schema == nodes.schema
    assert found["id"].to_pylist() == [*nodes["id"].to_pylist(), edges["source"][-1].as_py()]
    for name in nodes.column_names[1:]:
        assert found.column_names.index(f"{name}__filled") == found.column_names.index(name) + 1
        assert found[f"{name}__filled"].to_pylist() == [*nodes[name].is_null().to_pylist(), True]
        assert found[name].null_count == 0
        assert (
            found[name].filter(pc.invert(found[f"{name}__filled"])).to_pylist()
            == nodes[name].drop_null().to_pylist()
        )


@given(
    st.lists(
        st.tuples(
            TEXT,
            st.just("") | TEXT.map("x{}".format),
            st.sampled_from(["", "1.50", " 2", "1e3", "-0"]),
        ),
        min_size=3,
        max_size=8,
        unique_by=lambda row: row[0],
    )
)
def test_known_cells_come_back_exactly_through_csv(tmp_path_factory, rows):
    rows = [("id", "word", "amount"), ("the first", "x", "7"), *rows]
    folder = tmp_path_factory.mktemp("csv")
    ids = [row[0] for row in rows[1:]]
    with (folder / "nodes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    graphfill.fill(
        pa.table({"a": ids[1:], "b": ids[:-1]}),
        folder / "nodes.csv",
        out=folder / "out.csv",
        header=True,
        **QUICK,
    )
    with (folder / "out.csv").open(newline="") as file:
        found = [[row[at] for at in (0, 1, 3)] for row in csv.reader(file)]
    assert len(found) == len(rows)
    assert all(
        new == old or (new and not old) for pair in zip(found, rows) for new, old in zip(*pair)
    )


def test_cells_from_text_are_filled_in_the_manner_of_the_others(tmp_path, cli):
    flags = ",".join(f"f{k}" for k in range(8))
    lines = [
        f"id,age,tags,more,{flags},note",
        *(f"n{k},{30 + k},a|b,\"['x', 'y']\",1,0,0,0,0,0,0,{k % 2},NA" for k in range(5)),
    ]
    (tmp_path / "nodes.csv").write_text("\n".join([*lines, "n5,?" + "," * 11]))
    (tmp_path / "edges.csv").write_text("source,target\nn5,n0\nn5,n2\nn1,n3\n")
    command = (
        "fill",
        "--edges",
        tmp_path / "edges.csv",
        "--nodes",
        tmp_path / "nodes.csv",
        "--na=?",
        "--list-separator=|",
    )
    command += "--ignore=note", "--model=neighbor-mean", "--split=1,0,0", "--out"
    for name in ("out.csv", "out.csv", "out.parquet"):
        assert "6 rows in" in cli(*command, tmp_path / name)
    *_, last = csv.DictReader((tmp_path / "out.csv").open())
    assert [last[name] for name in ("age", "f0", "f7", "f0..f7__filled", "note")] == [
        "31",
        "1",
        "0",
        "true",
        "",
    ]
    assert set(last["tags"].split("|")) <= {"a", "b"} and last["more"].startswith('["')
    assert pq.read_table(tmp_path / "out.parquet")["age"].to_pylist() == [30, 31, 32, 33, 34, 31]
    (tmp_path / "mine.csv").write_text("mine")
    assert "--overwrite" in cli(*command, tmp_path / "mine.csv", status=2)


@pytest.mark.parametrize(
    ("nodes", "out"),
    [
        ("in/0.parquet", "in/../in/0.parquet"),
        ("in", "link/filled.csv"),
        ("link/*.parquet", "in/1.parquet"),
        ("in", "tags.csv"),
    ],
)
def test_the_output_never_lands_among_the_inputs(tmp_path, nodes, out):
    edges, table = shop(50)
    (tmp_path / "in").mkdir()
    pq.write_table(table, tmp_path / "in/0.parquet")
    (tmp_path / "link").symlink_to("in")
    (tags := tmp_path / "tags.csv").write_text("id,tag\np0001,a\n")
    given = {"out": tmp_path / out, "node_values": [f"tag={tags}"], "overwrite": True}
    with pytest.raises(graphfill.InputError, match="replace or add to the input"):
        graphfill.fill(edges, tmp_path / nodes, **given, **QUICK)
    assert pq.read_table(tmp_path / "in").to_pylist() == table.to_pylist()


def test_pandas_and_polars_come_back_as_they_went():
    edges, nodes = shop(100)
    frame = (
        nodes.to_pandas()
        .set_index("id")
        .astype({"brand": "category"})
        .assign(stock=pd.array([1, None] * 50, "Int32"))
    )
    found = graphfill.fill(edges.to_pandas(), frame, **QUICK).table
    pd.testing.assert_frame_equal(
        found[frame.columns].where(frame.notna()), frame.where(frame.notna())
    )
    assert found["stock"].tolist() == [1] * 100 and not found["brand"].hasnans
    frame = pl.from_arrow(nodes).cast({"brand": pl.Enum(f"brand{n}" for n in range(9, -1, -1))})
    polars = graphfill.fill(pl.from_arrow(edges), frame, **QUICK).table
    assert polars.select(nodes.column_names).schema == frame.schema


def test_a_sampled_frame_keeps_its_row_numbers():
    edges, nodes = shop(100)
    frame = nodes.to_pandas().sample(90, random_state=0)
    found = graphfill.fill(edges, frame, **QUICK).table
    assert found.loc[frame.index, "id"].equals(frame["id"])
    assert len(found) == 100 and found.index.is_unique


def test_what_cannot_be_filled_is_said_before_training(tmp_path, caplog):
    edges, nodes = shop(200)
    coded = nodes.append_column("part", [[f"00-{n}" if n % 9 else None for n in range(200)]])
    filled = graphfill.fill(edges, coded, **QUICK).table
    assert "keeps its blanks: 'title', 'part'" in caplog.text
    for table, fill, cause in ((coded, "part", "holds codes"), (filled, [], "'tags__filled'")):
        with pytest.raises(graphfill.InputError, match=cause):
            graphfill.fill(edges, table, fill=fill, run=tmp_path, overwrite=True, **QUICK)
        assert not (tmp_path / "run.json").exists()


def test_a_graph_without_a_table_is_filled_too(sets):
    table = graphfill.train(sets, **QUICK).predict(filled=True)
    assert table.column_names == ["id", "attributes", "attributes__filled"]
    assert (
        len(table),
        table["attributes"].null_count,
        pc.sum(table["attributes__filled"]).as_py(),
    ) == (600, 0, 120)


def test_a_spreadsheet_holds_text_as_text(tmp_path):
    ids = ["=1+1", "007", "http://example.com", "<r><t>x</t></r>", "{=A1}"]
    nodes = pa.table(
        {"id": ids, "=name": ["=cmd()", None, "+1", "@x", "=cmd()"], "big": [2**60, 1, 2, 3, 4]}
    )
    for _ in range(2):
        graphfill.fill(
            pa.table({"a": ids[1:], "b": ids[:-1]}), nodes, out=tmp_path / "out.xlsx", **QUICK
        )
    header, *rows = cells = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows)
    assert [row[0].value for row in rows] == ids and header[1].value == "=name"
    assert (rows[0][3].value, rows[1][3].value, rows[1][2].value) == (str(2**60), 1, True)
    assert not any(cell.data_type == "f" or cell.hyperlink for row in cells for cell in row)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    (edges, truth), run = catalogue(4000), tmp_path_factory.mktemp("run")
    truth = truth.drop_columns(["title", "look", "tags", "brand"])
    truth = truth.rename_columns({"lottery": "<script>$x$"})
    nodes = with_blanks(truth, 0.35)
    settings = {"min_score": 0.9, "max_steps": 300, "context": 16, "device": "cpu"}
    return truth, nodes, graphfill.fill(edges, nodes, run=run, **settings), run


def test_own_columns_and_neighbours_both_help_and_noise_is_called_noise(filled):
    columns = filled[2].run.metrics["columns"]
    assert [name for name, column in columns.items() if not column["predictable"]] == [
        "<script>$x$"
    ]
    assert columns["size"]["test"]["rmse"] < 0.75 * columns["size"]["baseline"]["test"]["rmse"]
    assert columns["region"]["baseline"]["model"] == "neighbor-mean"
    assert columns["region"]["test"]["accuracy"] > columns["region"]["baseline"]["test"]["accuracy"]


def test_scores_and_intervals_hold_on_the_real_blanks(filled):
    truth, nodes, found, _ = filled
    hits = [
        pc.equal(found.table[c], truth[c]).filter(found.table[f"{c}__filled"]).to_pylist()
        for c in ("category", "region", "bulky")
    ]
    assert len(hits := np.concatenate(hits)) > 500 and np.mean(hits) > 0.88
    assert found.table["<script>$x$"].null_count == nodes["<script>$x$"].null_count

    rows = (
        found.run.predict(device="cpu")
        .filter(pc.field("column").isin(["price", "size", "rating"]))
        .to_pandas()
    )
    true = np.array([truth[name][int(id[1:])].as_py() for id, name in zip(rows.id, rows.column)])
    assert 0.86 < np.mean((rows.low <= true) & (true <= rows.high)) < 0.94
    prices = rows[rows.column == "price"]
    widths = prices.high - prices.low
    assert prices.low.min() > 0 and widths.quantile(0.9) > 2 * widths.quantile(0.1)


def test_where_whole_rows_are_blank_scores_get_no_help_from_own_columns():
    rng = np.random.default_rng(0)
    twin = rng.choice([*"abcd"], 1500)
    edges = pa.table(dict(zip("ab", rng.integers(1500, size=(2, 3000)))))
    nodes = pa.table({"id": range(1500), "first": twin, "second": twin})
    rows, cells = (
        graphfill.train(Graph.from_tables(edges, table), max_steps=60, context=8).metrics["test"]
        for table in (nodes[:1000], with_blanks(nodes, 0.2))
    )
    assert rows["accuracy"] < 0.4 and cells["accuracy"] > 0.7


@pytest.mark.parametrize("widest", [10**6, 1], ids=["full rows", "shortlists"])
def test_scarce_values_are_filled_as_well_as_their_test_score_says(monkeypatch, widest):
    """Blanks have the held-out cells around them too, which training never had."""
    monkeypatch.setattr(COLUMN_TYPES["category"], "wide_above", widest)
    rng, group = np.random.default_rng(0), np.arange(4000) // 20
    values = np.char.add(
        "v", (4 * group + rng.choice(4, 4000, p=[0.55, 0.15, 0.15, 0.15])).astype(str)
    )
    sources = np.arange(4000).repeat(4)
    edges = pa.table({"a": sources, "b": 20 * group[sources] + rng.integers(20, size=len(sources))})
    nodes = with_blanks(pa.table({"id": range(4000), "value": values}), 0.25, seed=1)
    graph = Graph.from_tables(edges, nodes)
    run = graphfill.train(graph, split="0.7,0.1,0.2", max_steps=150, walks=128, context=24)
    found = run.predict(top=1)
    right = found["value"].to_numpy() == values[found["id"].cast("int64").to_numpy()]
    assert right.mean() > max(0.48, run.metrics["test"]["accuracy"] - 0.02)


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_keeps_text_as_text(filled, cli):
    cli("report", filled[3])
    page = Page(filled[3] / "report.html")
    assert "script" not in page.tags and page.text.count("<script>$x$") == 3
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert all(
        title in page.text
        for title in ("Learning curves", "Calibration", "Time by stage", "Partitions", "t-SNE")
    )


@pytest.mark.parametrize(
    "settings", [{"task": "classify"}, {"task": "link"}, {"model": "popular"}], ids=str
)
def test_every_kind_of_run_has_a_report(settings, tmp_path):
    run = graphfill.train(Graph.from_tables(*shop(100), label="brand"), max_steps=3, **settings)
    run.report(tmp_path / "page.html")
    text = Page(tmp_path / "page.html").text
    assert ("Attention" in text, "SMV" in text) == (
        "task" in settings,
        settings.get("task") == "classify",
    )


def test_the_tutorial_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        shell = ["sh", "-ec", f'graphfill() {{ "{sys.executable}" -m graphfill "$@"; }}\n{code}']
        subprocess.run(
            [sys.executable, "-c", code] if language == "python" else shell,
            cwd=tmp_path,
            check=True,
        )
    assert not pd.read_csv(tmp_path / "filled.csv")[["brand", "price"]].isna().any(axis=None)
    assert (tmp_path / "run/report.html").exists()
