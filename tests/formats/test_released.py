"""Graphs and runs of every released format still open, and give what they gave then.

Each archive holds a graph of `tests.tables.shop(40)`, and most a run of each task with its
predictions. The graph of `format-2.zip` is weighted, directed and timed, and those named in
`IMPORTS` are of `tables()`. A new format adds an archive. None is ever rewritten.
"""

import zipfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest

from graphfill import Graph, InputError, Run
from graphfill.runtime.budget import Budget
from graphfill.runtime.random import key
from graphfill.sampler.neighbors import sample_edges
from graphfill.training.record import GraphReference
from tests.tables import library, shop

IMPORTS = {
    "format-2-plain": {},
    "format-2-directed": {"directed": True},
    "format-2-weighted": {"weight": "w"},
}
TASKS = ["complete", "paper", "classify", "link"]
UNCHANGED = [
    *(("format-1", name) for name in TASKS),
    ("format-2", "link"),  # which ignores weights
    *(
        (archive, name)
        for archive in ("format-2-plain", "format-2-directed")
        for name in [*TASKS, "sage", "neighbor-mean", "propagation"]
    ),
]


def tables():
    edges, nodes = shop(40)
    return edges.append_column("w", [np.arange(len(edges)) % 7]), nodes.drop_columns("title")


def extract(name, folder):
    with zipfile.ZipFile(Path(__file__).with_name(f"{name}.zip")) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return cache(lambda name: extract(name, tmp_path_factory.mktemp(name)))


def sampled_edges(graph):
    """Two for each node: their sources by stable id, and their weights."""
    relation = graph.sampled
    _, sources, edge_ids = sample_edges(relation, relation.by_stable_id, 2, key())
    return relation.stable_ids[sources].tolist(), relation.weights_of(edge_ids).tolist()


@pytest.mark.parametrize("archive", ["format-1", "format-2", *IMPORTS])
def test_the_graph_opens_whole_and_can_be_partitioned(archive, tmp_path):
    graph = Graph.open(extract(archive, tmp_path) / "graph")
    graph.verify()
    old, new = graph.stored, Graph.open(graph.partition(3).url).stored
    assert (old.manifest.parts, len(old.parquet("table").read())) == (2, 40)
    assert (new.manifest.digest, new.manifest.schema) == (old.manifest.digest, old.manifest.schema)
    assert new.contents().digest(new.budget) == old.contents().digest(old.budget)
    assert sampled_edges(new) == sampled_edges(old) and "tickets" not in new.arrays


@pytest.mark.parametrize("archive", IMPORTS)
def test_a_graph_in_a_bucket_samples_as_a_new_import_does(released, archive, tmp_path):
    bucket = fsspec.filesystem("memory")
    bucket.put(str(released(archive) / "graph"), str(tmp_path), recursive=True)
    files = bucket.find(str(tmp_path))
    old = Graph.open(f"memory://{tmp_path}").stored.within(Budget(1, tmp_path, 0))
    new = Graph.from_tables(*tables(), label="brand", **IMPORTS[archive]).stored
    assert old.manifest.schema == new.manifest.schema
    assert sampled_edges(old) == sampled_edges(new) and bucket.find(str(tmp_path)) == files


@pytest.mark.parametrize("archive", IMPORTS)
def test_importing_the_same_tables_again_finds_the_work_done(archive, tmp_path):
    folder, (edges, nodes) = extract(archive, tmp_path) / "graph", tables()
    manifest, again = (
        Graph.open(folder).stored.manifest,
        {"label": "brand", "parts": 2, "out": folder},
    )
    assert Graph.from_tables(edges, nodes, **again, **IMPORTS[archive]).stored.manifest == manifest
    with pytest.raises(InputError, match="holds another graph"):
        Graph.from_tables(edges.set_column(2, "w", [range(160)]), nodes, **again, weight="w")
    Graph.from_tables(edges, nodes, **again, overwrite=True)
    assert not (folder / manifest.generation).exists()


@pytest.mark.parametrize(("archive", "name"), UNCHANGED)
def test_runs_predict_what_they_did(released, archive, name):
    stored = released(archive)
    predict = partial(Run.open(stored / name).predict, graph=stored / "graph", device="cpu")
    found, expected = predict(top=1), pq.read_table(stored / f"{name}.parquet")
    assert found.schema == expected.schema
    assert list(map(parsed, found.to_pylist())) == list(map(roughly, expected.to_pylist()))


@pytest.mark.parametrize("name", ["complete", "paper", "classify"])
def test_runs_on_a_weighted_graph_predict_nearly_what_they_did(released, name):
    """They were trained on degrees that were four times too large, and on rounded weights."""
    stored = released("format-2")
    found = Run.open(stored / name).predict(graph=stored / "graph", top=1, device="cpu")
    expected = pq.read_table(stored / f"{name}.parquet")
    assert found.schema == expected.schema and found["id"] == expected["id"]
    for row, released_row in zip(found.to_pylist(), expected.to_pylist()):
        figure = "score" if row["score"] is not None else "value"
        tolerance = {"score": 0.25, "value": 0.002}[figure]
        assert float(row[figure]) == pytest.approx(float(released_row[figure]), rel=tolerance)


def test_a_run_learns_its_weighting_from_its_graph_while_that_is_there(released):
    stored, weighted = released("format-2-plain"), released("format-2-weighted") / "graph"
    record = Run.open(stored / "neighbor-mean").record
    pin = GraphReference.of(Graph.open(stored / "graph").stored)
    with pytest.raises(InputError, match="imported with --weight"):
        Run(replace(record, graph=pin)).predict(graph=weighted)
    assert len(Run(record).predict(graph=weighted))


def test_a_run_reads_a_new_import_with_its_own_kinds_and_tokens(tmp_path):
    """This archive has a graph of `tests.tables.library()`, and a completion run."""
    extract("format-2-text", tmp_path)
    expected = pq.read_table(tmp_path / "complete.parquet").to_pylist()
    for graph in (tmp_path / "graph", Graph.from_tables(*library(), parts=2)):
        found = Run.open(tmp_path / "complete").predict(graph=graph, top=1, device="cpu")
        assert list(map(parsed, found.to_pylist())) == list(map(roughly, expected))


def parsed(row):
    """A number column's `value` is text."""
    return row if row["score"] is not None else row | {"value": float(row["value"])}


def roughly(row):
    """Machines round differently."""
    return {
        name: pytest.approx(cell, rel=1e-4) if isinstance(cell, float) else cell
        for name, cell in parsed(row).items()
    }
