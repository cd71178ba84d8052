import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

import graphfill
from graphfill import Graph, InputError, Run
from tests.graphs import adjacency_of, random_topology, save_npz
from tests.tables import shop

FILLED = ["brand", "price", "tags", "look"]


@pytest.fixture(scope="module")
def run():
    return graphfill.train(Graph.from_tables(*shop(), parts=3), fill=FILLED, device="cpu")


def cells_of(table):
    cells = {}
    for row in table.to_pylist():
        cells.setdefault((row["id"], row["column"]), []).append(row)
    return cells


def test_each_blank_cell_gets_its_values_under_its_own_id(run):
    cells = cells_of(run.predict(top=3))
    rows = shop()[1].to_pylist()
    assert list(cells) == [(row["id"], c) for row in rows for c in FILLED if row[c] is None]
    right = []
    for (name, column), found in cells.items():
        group = int(name[1:]) % 5
        best = found[0]
        scores = [row["score"] for row in found]
        assert len(found) == (3 if column in ("brand", "tags") else 1)
        if column == "brand":
            assert scores == sorted(scores, reverse=True) and 0 < sum(scores) <= 1.0001
            right.append(best["value"] == f"brand{group}")
        elif column == "price":
            assert best["low"] <= float(best["value"]) <= best["high"]
            right.append(abs(float(best["value"]) - 1000 - 10 * group) < 5)
        elif column == "look":
            right.append(np.argmax(json.loads(best["value"])) == group)
    assert np.mean(right) > 0.97


def test_restored_cells_are_those_that_were_scored(run):
    ids, columns = run.restore("test", device="cpu")
    prices = shop()[1]["price"].to_numpy()[[int(name[1:]) for name in ids.to_pylist()]]
    error = np.nanmean((columns["price"][:, 0] - prices) ** 2) ** 0.5
    assert error == pytest.approx(run.metrics["columns"]["price"]["test"]["rmse"], rel=1e-3)


def test_min_score_drops_unlikely_values(run):
    everything = run.predict()
    likely = everything.filter(pc.fill_null(pc.greater_equal(everything["score"], 0.5), True))
    assert run.predict(min_score=0.5) == likely and len(likely) < len(everything)


def test_a_newer_graph_is_read_with_the_runs_vocabulary(run):
    edges, nodes = shop(800, seed=1)
    rows = nodes.select(["id", "look", "title", "tags", "price", "brand"]).to_pylist()
    rows[0]["brand"] = "a brand that sorts first"
    cells = cells_of(run.predict(graph=Graph.from_tables(edges, pa.Table.from_pylist(rows)), top=1))
    brands = {
        int(n[1:]): found[0]["value"] for (n, column), found in cells.items() if column == "brand"
    }
    assert max(brands) > 500
    assert np.mean([value == f"brand{node % 5}" for node, value in brands.items()]) > 0.97


def test_graphs_that_a_run_cannot_serve_are_refused(run, sets):
    with pytest.raises(InputError, match="no column 'brand'"):
        run.predict(graph=sets)
    with pytest.raises(InputError, match="trained with 'price' as a number"):
        edges, nodes = shop()
        run.predict(graph=Graph.from_tables(edges, nodes.set_column(2, "price", nodes["brand"])))
    with pytest.raises(InputError, match="--encoder walk"):
        graphfill.train(sets, encoder="gcn", max_steps=1).predict(graph=Graph.from_tables(*shop()))


def test_values_spelled_another_way_are_matched_or_refused():
    def graph(yes, no):
        nodes = pa.table({"id": [1, 2, 3, 4], "sold": [yes, None, no, no]})
        return Graph.from_tables(pa.table({"a": [1, 3], "b": [2, 4]}), nodes)

    run = graphfill.train(graph("True", "False"), model="neighbor-mean", split="1,0,0")
    assert run.predict(graph=graph(True, False), top=1)["value"].to_pylist() == ["True"]
    with pytest.raises(InputError, match="none of the values"):
        run.predict(graph=graph("yes", "no"))


def test_files_hold_the_table_and_are_not_replaced_unasked(run, tmp_path):
    table = run.predict()
    for _ in range(2):
        assert run.write_predictions(tmp_path / "p.parquet") == len(table)
    with pytest.raises(InputError, match="--overwrite"):
        run.write_predictions(tmp_path / "p.parquet", top=1)
    run.write_predictions(tmp_path / "p.csv")
    types = pyarrow.csv.ConvertOptions(column_types=table.schema)
    assert pq.read_table(tmp_path / "p.parquet") == table
    assert pyarrow.csv.read_csv(tmp_path / "p.csv", convert_options=types) == table
    assert len(list(tmp_path.iterdir())) == 2


def test_a_saved_run_outlives_partitioning_and_follows_a_moved_graph(tmp_path):
    graph = Graph.generate(200, 600, 30, sparse=True, missing=0.2, out=tmp_path / "g", parts=2)
    expected = graphfill.train(graph, out=tmp_path / "run", max_steps=5).predict(device="cpu")
    graph.partition(3)
    saved = Run.open(tmp_path / "run")
    assert saved.predict(device="cpu") == expected
    shutil.move(tmp_path / "g", tmp_path / "moved")
    with pytest.raises(InputError, match="--graph"):
        saved.predict()
    assert saved.predict(graph=tmp_path / "moved", device="cpu")["value"] == expected["value"]


@pytest.mark.parametrize("model", ["popular", "neighbor-mean", "propagation"])
def test_baselines_follow_their_formulas(tmp_path, model):
    adjacency = adjacency_of(random_topology(40, 60))
    x = np.random.default_rng(0).random((40, 3)) * (known := np.arange(40) >= 10)[:, None]
    file = save_npz(tmp_path / "g.npz", sp.csr_array(adjacency), sp.csr_array(x))
    table = graphfill.train(Graph.from_npz(file, parts=2), model=model, split="1,0,0").predict()

    mean = x[known].mean(0)
    counts = (adjacency @ known)[:, None]
    expected = np.tile(mean, (40, 1))
    if model == "neighbor-mean":
        expected = np.where(counts > 0, adjacency @ x / counts.clip(1), mean)
    if model == "propagation":
        norm = adjacency.sum(1).clip(1) ** -0.5
        state = true = (x - mean) * known[:, None]
        for _ in range(5):
            state = 0.95 * (norm[:, None] * adjacency * norm) @ state + 0.05 * state.mean(0)
            state[known] = 0.8 * state[known] + 0.2 * true[known]
        expected += state
    found = [json.loads(value) for value in table["value"].to_pylist()]
    np.testing.assert_allclose(found, expected[:10], atol=1e-3)
