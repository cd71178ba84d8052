"""Several workers give what one does."""

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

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
