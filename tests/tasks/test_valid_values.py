"""What is filled in is a value that the column could hold."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

import graphfill
from graphfill import Graph

ROWS = 400
GROUP = np.arange(ROWS) % 4
BLANK = np.random.default_rng(1).random(ROWS) < 0.2
BRIEF = {"max_steps": 30, "walks": 64, "context": 16, "progress": False, "device": "cpu"}


def edges(within=True):
    rng = np.random.default_rng(0)
    sources = np.arange(ROWS).repeat(4)
    targets = rng.integers(ROWS, size=len(sources))
    return pd.DataFrame({"a": sources, "b": targets - (targets - sources) % 4 * within}) % ROWS


def frame(**columns):
    nodes = pd.DataFrame(columns)
    return nodes.mask(np.tile(BLANK[:, None], len(columns))).rename_axis("id").reset_index()


def test_rare_flags_stay_rare(tmp_path):
    recalled = np.random.default_rng(0).random(ROWS) < 0.1
    flags = {f"f{k}": recalled * 1 * (k == 0) for k in range(8)}
    filled = graphfill.fill(edges(), frame(**flags), run=tmp_path, **BRIEF)
    assert filled.table[[*flags]][BLANK].sum(axis=1).mean() < 0.05
    assert 0.03 < np.mean(filled.run.predict(top=1)["score"]) < 0.2


@pytest.mark.parametrize("model", ["sat", "neighbor-mean", "propagation"])
def test_sets_are_empty_where_their_neighbours_are_and_the_written_ones_are_scored(model, tmp_path):
    tags = [[[], ["a"], ["b", "c"], []][group] for group in GROUP]
    settings = BRIEF if model == "sat" else {"model": model}
    filled = graphfill.fill(edges(), frame(tags=tags), run=tmp_path, **settings)
    assert [sorted(cell) for cell in filled.table["tags"]] == tags
    column = filled.run.metrics["columns"]["tags"]
    assert (column["test"]["precision"], column["test"]["recall"]) == (1, 1)
    assert column["test_cells"] == round((~BLANK).sum() / 10)
    assert "" not in filled.run.predict()["value"].to_pylist()


def test_wide_sets_may_be_empty_too(wide):
    tags = [[[], ["a"], ["b", "c"], []][group] for group in GROUP]
    filled = graphfill.fill(edges(), frame(tags=tags), **BRIEF).table
    assert [sorted(cell) for cell in filled["tags"]] == tags


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    rng = np.random.default_rng(0)
    truth = {
        "children": GROUP * 1.0,
        "status": np.where(rng.random(ROWS) < 0.6, 200.0, np.array([200, 301, 404, 500])[GROUP]),
        "postcode": rng.choice([10115, 20095, 80331], ROWS),
        "spend": np.where(GROUP == 3, rng.lognormal(5, 0.4, ROWS), 0),
        "age": np.where(
            rng.random(ROWS) < 0.05, -999, 25 + 10 * GROUP + rng.integers(5, size=ROWS)
        ),
        "weight": np.where(np.arange(ROWS) == np.argmin(BLANK), 1e8, 55.5 + 10 * GROUP),
    }
    return truth, graphfill.fill(
        edges(), frame(**truth), run=tmp_path_factory.mktemp("run"), **BRIEF
    )


def test_whole_numbers_stay_whole_and_codes_are_never_invented(numbers):
    truth, filled = numbers
    assert filled.table["children"].tolist() == truth["children"].tolist()
    rows = filled.run.predict().to_pandas()
    for name in ("children", "status", "postcode"):
        predicted = rows["value"][rows["column"] == name].astype(int)
        assert {*filled.table[name], *predicted} == set(truth[name])


def test_a_bound_at_the_edge_of_the_known_range_is_that_edge(numbers):
    truth, filled = numbers
    rows = filled.run.predict().filter(pc.field("column") == "spend").to_pandas()
    assert (rows["low"][truth["spend"][BLANK] == 0] == 0).mean() > 0.85
    assert filled.table["spend"].min() == 0
    assert filled.run.metrics["columns"]["spend"]["test"]["coverage"] > 0.8


def test_wild_values_spoil_no_fill_and_stay_as_they_are(numbers):
    truth, filled = numbers
    assert np.abs(filled.table["age"] - 27 - 10 * GROUP)[BLANK].max() < 8
    assert np.abs(filled.table["weight"] - truth["weight"]).max() < 8
    assert filled.table["age"][~BLANK].tolist() == truth["age"][~BLANK].tolist()


def test_wild_values_are_named(numbers, caplog):
    Graph.from_tables(edges(), frame(**numbers[0]))
    assert "'age' holds -999" in caplog.text and "--na=100000000" in caplog.text


def test_text_files_get_fills_in_their_own_manner(tmp_path):
    nodes = frame(
        children=[f"{group},0" for group in GROUP],
        price=[f"{group},123456789" for group in GROUP],
        tags=[["{}", "{a}", '{"b c"}', "{d}"][group] for group in GROUP],
    )
    nodes.to_csv(tmp_path / "nodes.csv", sep=";", index=False)
    for out in ("out.csv", "out.parquet"):
        graphfill.fill(edges(), tmp_path / "nodes.csv", out=tmp_path / out, model="neighbor-mean")
    found = pd.read_csv(tmp_path / "out.csv", dtype=str)
    for name in ("children", "tags"):
        assert (
            found[name].tolist()
            == nodes[name][~BLANK].groupby(GROUP[~BLANK]).first()[GROUP].tolist()
        )
    prices = found["price"].str.replace(",", ".").astype(float)
    assert prices.min() == 0.123456789 and prices.max() == 3.123456789
    assert pd.read_parquet(tmp_path / "out.parquet")["price"].tolist() == prices.tolist()


def test_a_categorical_of_numbers_comes_back_as_it_went(tmp_path):
    nodes = frame(size=np.array([36, 38, 44, 50])[GROUP]).astype({"size": "category"})
    nodes.to_parquet(tmp_path / "nodes.parquet")
    filled = graphfill.fill(edges(within=False), nodes, model="popular")
    assert filled.table["size"].dtype == nodes["size"].dtype
    assert (
        Graph.from_tables(edges(), tmp_path / "nodes.parquet").info()["columns"]
        == filled.graph["columns"]
    )


def test_text_without_spaces_is_an_input():
    rng = np.random.default_rng(0)
    starts = ["".join(rng.choice([*"新款特价正品红蓝大小"], 5)) for _ in range(ROWS)]
    titles = np.char.add(starts, np.array(["电脑", "裤子", "面包", "桌子"])[GROUP])
    nodes = frame(dept=np.array([*"abcd"])[GROUP]).assign(title=titles)
    filled = graphfill.fill(edges(within=False), nodes, **BRIEF | {"max_steps": 80}).table
    assert (filled["dept"] == np.array([*"abcd"])[GROUP])[BLANK].mean() > 0.9


def test_a_text_is_filled_with_words_and_never_with_ngrams():
    titles = [
        f"{['lamp', 'sofa', 'desk', 'shelf'][group]} {row}" for row, group in enumerate(GROUP)
    ]
    filled = graphfill.fill(edges(), frame(title=titles), fill="title", model="neighbor-mean")
    assert set(filled.table["title"][BLANK]) == {"lamp", "sofa", "desk", "shelf"}
    assert filled.run.metrics["test"]["recall"] == 0.5


def test_a_small_newer_table_is_read_with_the_runs_kinds():
    def table(rows):
        flags = {f"f{k}": (k == GROUP) * 1 for k in range(8)}
        titles = [f"item {row} of line{group}" for row, group in enumerate(GROUP)]
        postcodes = np.array([10115, 20095, 80331, 50667])[GROUP]
        return frame(area=postcodes, size=GROUP + 0.5, **flags).assign(title=titles)[:rows]

    run = graphfill.train(Graph.from_tables(edges(), table(ROWS)), **BRIEF)
    nodes = table(12).assign(size=np.nan)
    nodes.loc[(partly := np.argmax(BLANK)), "f7"] = 1
    newer = Graph.from_tables(edges()[lambda ends: ends["a"] < 12], nodes, parts=2)
    kinds = {column["name"]: column["kind"] for column in newer.info()["columns"]}
    assert [kinds[name] for name in ("area", "size", "f0", "title")] == ["number", "category"] * 2

    filled = run.predict(graph=newer, filled=True).to_pandas()
    assert set(filled["area"]) <= {10115, 20095, 80331, 50667}
    assert filled["size"].between(0.5, 3.5).all() and filled["f7"][partly] == 1
    assert not filled[[f"f{k}" for k in range(8)]].isna().any(axis=None)


def test_a_newer_table_is_spelled_as_the_runs_where_its_cells_do_not_show_how(tmp_path):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(20 * GROUP, "D")
    nodes = frame(at=days.strftime("%d/%m/%Y"), tags=[f"{{all,g{group}}}" for group in GROUP])
    run = graphfill.fill(edges(), nodes, run=tmp_path / "run", model="neighbor-mean").run
    (file := tmp_path / "new.csv").write_text("id,at,tags\n0,10/02/2020,\n1,,\n2,10/02/2020,\n")
    newer = Graph.from_tables(pd.DataFrame({"a": [1, 1], "b": [0, 2]}), file)
    row = run.predict(graph=newer, filled=True).to_pylist()[1]
    assert row["at"] == "10/02/2020"
    assert row["tags"].startswith("{all")


def test_long_whole_numbers_under_any_name_get_no_invented_values():
    codes = np.random.default_rng(0).integers(10_000, 99_999, ROWS)
    filled = graphfill.fill(edges(), frame(cep=codes), model="neighbor-mean").table
    assert set(filled["cep"]) <= set(codes)


def test_a_fill_with_nothing_to_fill_says_so_and_names_the_likely_marker(caplog):
    nodes = pd.DataFrame(
        {"id": range(ROWS), "brand": np.where(BLANK, "?", GROUP.astype(str) + "x")}
    )
    graphfill.fill(edges(), nodes, model="neighbor-mean")
    assert "nothing to fill" in caplog.text and "--na='?'" in caplog.text
