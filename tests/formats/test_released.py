"""Graphs and runs of every released format still open, and give what they gave then.

Each archive holds a graph of `tests.tables.shop(40)`, a run of each task, and their predictions.
A new format adds an archive. None is ever rewritten.
"""

import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from graphfill import Graph, Run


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
    found = Run.open(stored / name).predict(graph=stored / "graph", top=1, device="cpu")
    expected = pq.read_table(stored / f"{name}.parquet")
    assert found.schema == expected.schema and found.column(0) == expected.column(0)
    for column in {"score", "low"} & set(found.column_names):
        np.testing.assert_allclose(found[column].to_numpy(), expected[column].to_numpy(), rtol=1e-3)
