import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphfill import Graph, InputError
from graphfill.features.store import LocalFeatureStore
from graphfill.runtime.budget import Budget
from graphfill.store import writer
from tests.graphs import neighbors_of, topology_of
from tests.tables import shop


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=60))
def test_topology_is_the_set_of_edges_without_loops(edges):
    topology = topology_of(edges, 12)
    for node in range(12):
        linked = {a + b - node for a, b in edges if node in (a, b)} - {node}
        assert neighbors_of(topology, node) == sorted(linked)


@pytest.mark.parametrize("parts", [2, 7])
def test_partitioning_changes_no_content(parts):
    whole = Graph.from_tables(*shop())
    cut = whole.partition(parts).stored
    assert cut.manifest.parts == parts
    assert cut.contents().digest(cut.budget) == whole.stored.manifest.digest
    whole.verify()  # the old generation is still there


def test_partitions_are_balanced_in_nodes_and_edges_and_cut_few():
    info = Graph.generate(8000, 60000, 0, parts=6).info()
    assert info["balance"] <= 1.05
    assert info["edge_cut"] < 0.35  # at random, five edges in six would be cut


def test_a_shard_serves_the_rows_of_its_partitions():
    graph = Graph.generate(300, 900, 40, sparse=True, parts=4).stored
    nodes = np.arange(graph.manifest.bounds[1], graph.manifest.bounds[3])[::-1]
    (part,) = LocalFeatureStore(graph, partitions=range(1, 3)).read(None, nodes)
    (whole,) = LocalFeatureStore(graph).read(None, nodes)
    assert np.array_equal(part.matrix.dense(40), whole.matrix.dense(40))
    assert part.matrix.sizes.min() > 0


def test_a_graph_works_where_it_is_copied_and_through_fsspec(tmp_path):
    made = Graph.generate(200, 500, 8, out=tmp_path / "a", parts=2)
    shutil.move(tmp_path / "a", tmp_path / "b")
    Graph.generate(200, 500, 8, out=f"memory://{tmp_path}/c", parts=2)
    for url in (tmp_path / "b", f"memory://{tmp_path}/c"):
        assert Graph.open(url).stored.contents().digest(Budget.of()) == made.stored.manifest.digest


def test_the_same_import_finds_its_work_and_another_is_refused(tmp_path):
    first = Graph.generate(100, 200, 4, out=tmp_path).stored.manifest
    assert Graph.generate(100, 200, 4, out=tmp_path).stored.manifest == first
    for other, difference in (
        ({"edges": 300}, "200 edges, not 100 and 300"),
        ({"attributes": 5}, "columns of other"),
        ({"seed": 1}, "other cells"),
        ({"parts": 2}, "with --parts 1"),
    ):
        with pytest.raises(InputError, match=f"{difference}.*--overwrite"):
            Graph.generate(**{"nodes": 100, "edges": 200, "attributes": 4} | other, out=tmp_path)
    assert Graph.open(tmp_path).stored.manifest == first

    (tmp_path / "notes.txt").write_text("mine")
    second = Graph.generate(100, 200, 4, seed=1, out=tmp_path, overwrite=True).stored.manifest
    assert {p.name for p in tmp_path.iterdir()} == {"manifest.json", "notes.txt", second.generation}


def test_a_failed_write_leaves_the_old_graph(tmp_path, monkeypatch):
    old = Graph.generate(100, 200, 4, out=tmp_path).stored.manifest

    def full_disk(file, array):
        raise OSError("No space left on device")

    monkeypatch.setattr(writer, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        Graph.generate(100, 200, 4, seed=1, out=tmp_path, overwrite=True)
    Graph.open(tmp_path).verify()
    assert {path.name for path in tmp_path.iterdir()} == {"manifest.json", old.generation}


@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_damage_to_any_file_is_reported_by_name(tmp_path, harm):
    graph = Graph.from_tables(*shop(50), out=tmp_path).stored
    folder = tmp_path / graph.manifest.generation
    for file in [tmp_path / "manifest.json", *(folder / name for name in graph.manifest.arrays)]:
        good = file.read_bytes()
        half = len(good) // 2
        file.unlink()
        if harm != "remove":
            flipped = bytes([good[half] ^ 1]) + good[half + 1 :]
            file.write_bytes(good[:half] + (flipped if harm == "flip" else b""))
        with pytest.raises(InputError, match=file.name):
            Graph.open(tmp_path).verify()
        file.write_bytes(good)


def test_a_newer_format_is_refused(tmp_path):
    Graph.generate(20, 30, 0, out=tmp_path)
    file = tmp_path / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="Upgrade graphfill"):
        Graph.open(tmp_path)


def test_a_password_in_a_url_is_refused_without_repeating_it():
    with pytest.raises(InputError, match="password") as caught:
        Graph.open("memory://user:hunter2@bucket/graph")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("nodes", "edges"), [(2, 1), (40, 780), (3000, 20000)])
def test_generate_gives_the_exact_counts(nodes, edges):
    info = Graph.generate(nodes, edges, 6, missing=0.5).info()
    assert (info["nodes"], info["edges"], info["columns"][0]["missing"]) == (
        nodes,
        edges,
        nodes / 2,
    )


def test_generated_graphs_have_hubs_and_labels_that_follow_the_edges():
    contents = Graph.generate(5000, 40000, 0).stored.contents()
    degrees = np.diff(contents.topology.indptr)
    labels = contents.label.cells.matrix.indices
    assert degrees.max() > 10 * np.median(degrees)
    assert (np.repeat(labels, degrees) == labels[contents.topology.neighbors]).mean() > 0.6
