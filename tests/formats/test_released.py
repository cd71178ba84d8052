"""Graphs and runs of every released format still open, and give what they gave then.

Each archive holds a graph of `tests.tables.shop(40)`, a run of each task, and their predictions.
A new format adds an archive. None is ever rewritten.
"""

import zipfile
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from graphfill import Graph, Run
from tests.tables import library


@pytest.fixture(scope="module", params=["format-1.zip", "format-2.zip"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with zipfile.ZipFile(Path(__file__).with_name(request.param)) as archive:
        archive.extractall(folder)
    return folder


def test_the_graph_opens_whole(stored):
    graph = Graph.open(stored / "graph").stored
    assert graph.contents().digest(graph.budget) == graph.manifest.digest
    assert (graph.manifest.parts, len(graph.parquet("table").read())) == (2, 40)


@pytest.mark.parametrize("name", ["complete", "paper", "classify", "link"])
def test_runs_predict_what_they_did(stored, name):
    predict = partial(Run.open(stored / name).predict, graph=stored / "graph", device="cpu")
    found, expected = predict(top=1), pq.read_table(stored / f"{name}.parquet")
    assert found.schema == expected.schema
    ranked = predict(top=40).to_pylist() if "value" in found.column_names else []
    for row, released in zip(found.to_pylist(), expected.to_pylist(), strict=True):
        if row.get("column") == "title":
            # Titles that occur once tie exactly, and rounding decides which of them comes first.
            assert roughly(released) in ranked
            row["value"] = released["value"]
        assert parsed(row) == roughly(released)


def test_a_run_reads_a_new_import_with_its_own_kinds_and_tokens(tmp_path):
    """This archive has a graph of `tests.tables.library()`, and a completion run."""
    with zipfile.ZipFile(Path(__file__).with_name("format-2-text.zip")) as archive:
        archive.extractall(tmp_path)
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
