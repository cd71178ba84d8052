"""The formats beyond CSV and Parquet, and edges that have weights, directions or times."""

import gzip
import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphfill
from graphfill import Graph, InputError
from graphfill.features.store import LocalFeatureStore
from graphfill.runtime.random import key
from graphfill.sampler.neighbors import sample_edges
from tests.graphs import edges_of
from tests.io.test_sources import EDGES, columns, load
from tests.tasks.test_classify import task_of


def test_json_lines_and_padded_columns_give_the_graph_that_csv_does(tmp_path):
    nodes = [{"id": "a1", "colour": "red", "price": 1.5}, {"id": "a2", "price": 2}]
    nodes += [
        {"id": "a3", "colour": "NA", "price": None},
        {"id": "a4", "colour": "red", "price": 0},
    ]
    (tmp_path / "n.jsonl.gz").write_bytes(
        gzip.compress("\r\n".join(map(json.dumps, nodes)).encode())
    )
    (tmp_path / "e.txt").write_text(
        "% a comment\n  " + EDGES.replace(",", "    ").replace("\n", " \n ")
    )
    found = Graph.from_tables(tmp_path / "e.txt", tmp_path / "n.jsonl.gz")
    assert found.stored.manifest.digest == load(tmp_path).stored.manifest.digest


def test_json_lines_keep_dates_as_text_and_never_round_an_id(tmp_path):
    (file := tmp_path / "e.jsonl").write_text('{"a": "2020-01-01", "b": "2020-01-01 00:00:00"}')
    assert Graph.from_tables(file).stored.ids.to_pylist() == ["2020-01-01", "2020-01-01 00:00:00"]
    file.write_text('{"a": 100000000000000000001, "b": 1}')
    with pytest.raises(InputError, match=r"ids too long|Big integer"):
        Graph.from_tables(file)


def test_matrix_market_keeps_its_lone_nodes_and_its_weights(tmp_path):
    (file := tmp_path / "m.mtx").write_text(
        "%%MatrixMarket matrix coordinate real symmetric\n4 4 2\n2 1 3.0\n3 1 1.0\n"
    )
    graph = Graph.from_tables(file, weight="weight")
    assert (
        graph.info().items()
        >= {"nodes": 4, "edges": 2, "duplicate_edges": 0, "weighted": True}.items()
    )
    assert graph.stored.optional("weights").tolist() == [3, 1, 3, 1]


def test_rows_of_values_are_a_set_and_flags_find_headers_in_any_case(tmp_path):
    (tmp_path / "tags.csv").write_text("id,tag\na1,x\na2,y\na1,y\na1,x\na7,z\n")
    graph = load(
        tmp_path, node_values={"tags": tmp_path / "tags.csv"}, source=" SOURCE", ignore="Price"
    )
    assert columns(graph) == {"colour": ("category", 2, 3), "tags": ("set", 3, 3)}


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 9)), min_size=1),
    st.booleans(),
    st.booleans(),
)
def test_neighbours_are_sampled_by_weight_and_direction(rows, directed, weighted):
    rows, weights = [(0, 1, 1), *rows], Counter()
    for source, target, weight in rows:
        for arc in {(source, target), (source, target) if directed else (target, source)}:
            weights[arc] = weights[arc] + weight if weighted else 1
    table = pa.table(dict(zip("abw", zip(*rows))))
    graph = Graph.from_tables(
        table,
        pa.table({"id": range(6)}),
        weight="w" if weighted else None,
        directed=directed,
        parts=2,
    ).stored
    arcs = [arc for arc in weights if arc[0] != arc[1]]
    assert graph.manifest.edges == len(arcs) // (1 if directed else 2)
    assert graph.contents().digest(graph.budget) == graph.manifest.digest

    relation = LocalFeatureStore(graph).topology
    for target, node in enumerate(relation.by_stable_id):
        _, sources, edge_ids = sample_edges(relation, np.array([node]), -1, key())
        expected = {a: weights[a, b] for a, b in arcs if b == target and weights[a, b]}
        if directed and not expected:
            expected = {a + b - target: 1 for a, b in arcs if target in (a, b)}
        assert dict(zip(relation.stable_ids[sources], relation.weights_of(edge_ids))) == expected
        assert relation.degrees(node) == len(expected)


@pytest.mark.parametrize("model", ["neighbor-mean", "propagation"])
@pytest.mark.parametrize("options", [{"weight": "w"}, {"directed": True}], ids=str)
def test_filling_follows_the_edges_that_count(options, model):
    """A node has the colour of the hub that leads to it, and a weak edge to another hub."""
    rng, leaves = np.random.default_rng(0), np.arange(40, 640)
    hubs, decoys = rng.integers(40, size=(2, 600))
    edges = pa.table({"a": [*hubs, *leaves], "b": [*leaves, *decoys], "w": [9] * 600 + [1] * 600})
    nodes = pa.table({"id": range(640), "colour": [f"c{hub % 8}" for hub in [*range(40), *hubs]]})
    plain, aware = (
        graphfill.train(Graph.from_tables(edges, nodes, **given), model=model, split="0.9,0,0.1")
        for given in ({}, options)
    )
    assert aware.metrics["test"]["accuracy"] > 0.2 + plain.metrics["test"]["accuracy"]


@pytest.mark.parametrize("model", ["sage", "gcn", "gat", "api-gnn", "torch_geometric.nn:GCN"])
def test_layers_weigh_their_neighbours_when_all_are_taken(model):
    """A leaf has the class of the hub behind its heavy edge, and a light edge to another hub."""
    rng, leaves = np.random.default_rng(0), np.arange(40, 640)
    hubs, decoys = rng.integers(40, size=(2, 600))
    edges = pa.table({"a": [*hubs, *decoys], "b": [*leaves, *leaves], "w": [19] * 600 + [1] * 600})
    colours = [f"c{hub % 8}" for hub in [*range(40), *hubs]]
    nodes = pa.table({"id": range(640), "seen": colours[:40] + [None] * 600, "y": colours})
    graph = Graph.from_tables(edges, nodes, weight="w", label="y")
    settings = {"fanout": [4], "dropout": 0, "learning_rate": 0.03, "max_steps": 40}
    run = graphfill.train(graph, task="classify", model=model, device="cpu", **settings)
    assert run.metrics["test"]["accuracy"] > 0.9  # and about 0.55 if both edges count alike


@pytest.mark.parametrize(
    "spell",
    [
        int,
        lambda day: np.datetime64(day, "D").item(),
        lambda day: f"{np.datetime64(day, 'D')}T00:00:00Z",
    ],
)
def test_a_split_by_time_keeps_the_future_out(spell):
    rng = np.random.default_rng(0)
    pairs = np.sort(rng.integers(60, size=(500, 2)))
    days = rng.integers(100, size=500).tolist()
    table = pa.table({"a": pairs[:, 0], "b": pairs[:, 1], "t": list(map(spell, days))})
    graph = Graph.from_tables(table, pa.table({"id": range(60)}), time="t", parts=2)
    first = dict(sorted(zip(map(tuple, pairs.tolist()), days), key=lambda row: -row[1]))
    split = task_of(graph, task="link", split_time=True).split
    train, validation, test = (
        [first[tuple(edge)] for edge in part.tolist()]
        for part in (edges_of(split.train), split.validation, split.test)
    )
    assert max(train) < min(validation) and max(validation) < min(test)
    assert (
        len(train + validation + test) == graph.info()["edges"]
        and 0.75 < len(train) / graph.info()["edges"] <= 0.8
    )
    with pytest.raises(InputError, match="--time"):
        graphfill.train(Graph.from_tables(table), task="link", split_time=True)


@pytest.mark.parametrize(
    ("folder", "edges", "nodes", "counts"),
    [
        (
            "musae_facebook",
            "facebook_edges.csv.gz",
            ["facebook_target.csv", "facebook.json.gz"],
            (22470, 170823, 179),
        ),
        ("deezer_ro", "RO_edges.csv.gz", ["RO_genres.json.gz"], (41773, 125826, 0)),
        ("snap_ca_astroph", "ca-AstroPh.txt.gz", [], (18772, 198050, 60)),
        ("chesapeake_mtx", "chesapeake.mtx", [], (39, 170, 0)),
    ],
)
def test_real_graphs_as_their_publishers_saved_them(shared, folder, edges, nodes, counts):
    folder = shared / "data/raw" / folder
    info = Graph.from_tables(folder / edges, [folder / name for name in nodes]).info()
    assert (info["nodes"], info["edges"], info["self_loops"]) == counts
