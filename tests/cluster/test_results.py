"""Several workers give what one does, reach the recall on real graphs, and are timed by `scale`.

These are in one file so that they share a cluster and its workers.
"""

import json

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

import graphfill
from graphfill import Graph
from graphfill.runtime.files.location import Location
from tests.results import write_parts
from tests.tables import sellers, shop

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("cluster", "reused_workers")]


@pytest.mark.parametrize(
    ("workers", "parts", "settings"),
    [
        (3, 2, {"batch_size": 2}),  # more workers than partitions, and than seeds
        (3, 4, {"preset": "paper", "encoder": "gat"}),
        (2, 3, {"task": "classify"}),
        (2, 3, {"task": "link"}),
        (2, 2, {"task": "classify", "model": "tests.own_models:Named"}),
    ],
    ids=str,
)
def test_several_workers_take_one_workers_steps(workers, parts, settings):
    graph = Graph.from_tables(*shop(), parts=parts, label="brand" if "task" in settings else None)
    assert_same_steps(graph, workers, **settings)


def test_several_workers_take_one_workers_steps_with_a_wide_column():
    graph = Graph.from_tables(*sellers(9000, values=5000), parts=4)
    run = assert_same_steps(graph, 2, walks=32, context=8)
    assert run.record.result.trained_model.metadata.wide == [1]


def assert_same_steps(graph, workers, **settings):
    settings |= {"memory": "10kB", "dropout": 0, "max_steps": 20, "device": "cpu"}
    alone, several = (graphfill.train(graph, workers=count, **settings) for count in (1, workers))
    assert several.metrics["final_loss"] == pytest.approx(alone.metrics["final_loss"], rel=1e-3)
    assert several.metrics["test"] == pytest.approx(alone.metrics["test"], rel=0.01, abs=0.01)
    assert (several.metrics["workers"], several.metrics["steps"]) == (workers, 20)
    assert several.metrics["remote_rows"] > 0
    return several


def test_workers_write_one_csv_file_in_one_workers_order(tmp_path):
    run = graphfill.train(Graph.generate(2500, 6000, 4, parts=2), task="link", max_steps=2)
    ids = [str(node % 2500) for node in range(5000, 0, -1)]
    run.write_predictions(tmp_path / "out.csv", ids=ids, top=1, workers=2, device="cpu")
    found = pyarrow.csv.read_csv(tmp_path / "out.csv")
    expected = run.predict(ids=ids, top=1, device="cpu")
    assert found["target"].cast("string") == expected["target"]
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]


def test_workers_replace_parts_whose_name_is_like_a_glob(sets, tmp_path):
    run, folder = graphfill.train(sets, max_steps=1), Location.of(tmp_path)
    (mine := folder / "mine.parquet").write_bytes(b"mine")
    write_parts(out := folder / "*.parquet", "abc")
    rows = run.write_predictions(str(out), workers=2, device="cpu", overwrite=True)
    assert [file.name for file in folder.children()] == [out.name, mine.name]
    assert sum(pq.read_metadata(part.open()).num_rows for part in out.children()[1:]) == rows


@pytest.mark.parametrize(
    ("name", "floor", "flags"),
    [
        ("cora", 0.170, ["--workers", 2]),
        ("citeseer", 0.095, []),
        ("amazon_photo", 0.044, []),
        ("twitter", 0.2, ["--workers", 2, "--max-steps", 60]),
    ],
)
def test_the_recall_is_reached_and_the_blanks_are_filled(shared, tmp_path, cli, name, floor, flags):
    source = shared / "data" / f"{name}.npz"
    graph = tmp_path / "graph"
    run = tmp_path / "run"
    cli("import", graph, "--from", source, "--parts", 4)
    cli("train", graph, "--out", run, "--split", "0.4,0.1,0.5", *flags)
    assert json.loads((run / "metrics.json").read_text())["test"]["recall@10"] >= floor

    cli("predict", run, "--out", tmp_path / "out.parquet")
    arrays = np.load(source)
    x = sp.csr_array((arrays["attr_data"], arrays["attr_indices"], arrays["attr_indptr"]))
    groups = arrays.get("attr_groups", np.zeros(x.shape[1]))
    blanks = [np.flatnonzero(x @ (groups == group) == 0) for group in np.unique(groups)]
    ids = pq.read_table(tmp_path / "out.parquet")["id"].cast("int64").to_numpy()
    assert np.array_equal(ids, np.sort(np.concatenate(blanks)).repeat(10))


def test_scale_measures_projects_and_finds_its_work_done(sets, cli, tmp_path):
    command = (
        "scale",
        sets.url,
        "--out",
        tmp_path,
        "--mode=weak",
        "--repeats=1",
        "--max-steps=6",
        "--batch-size=32",
    )
    said = cli(*command, "--workers=2,1")
    one, two = json.loads((tmp_path / "scale.json").read_text())
    assert (one["workers"], one["speedup"], two["batch_size"]) == (1, 1, 64)
    assert two["efficiency"] == pytest.approx(two["seeds_per_s"] / one["seeds_per_s"] / 2)
    assert said.count("a projection") == 5
    assert (tmp_path / "scale.png").read_bytes().startswith(b"\x89PNG")
    assert cli(*command, "--workers=1,2") == said
    assert "another experiment" in cli(*command, "--workers=1,2", "--hidden=8", status=2)
