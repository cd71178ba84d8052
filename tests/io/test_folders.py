"""Tables that are folders: parts, Hive partitions and Delta tables, on disk and in a bucket."""

import json
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from graphfill import Graph, InputError
from graphfill.io.tables import files
from graphfill.runtime.files.location import Location
from tests.io.test_text import cells_of, save_workbook, table_of

LINKS = pa.table({"source": ["a1", "a2"], "target": ["a2", "a3"]})
NODES = pa.table(
    {
        "id": ["a1", "a2", "a3"],
        "price": ["1", "2", "3"],
        "region": ["São Paulo/SP 5%", None, "north"],
        "year": [2023, 2024, 2024],
    }
)


@pytest.fixture(params=["disk", "bucket"])
def publish(request):
    """From a local folder to its URL in the place under test."""

    def upload(folder):
        top = Location.of(f"{request.getfixturevalue('bucket')}/{folder.name}")
        for file in filter(Path.is_file, folder.rglob("*")):
            (top / str(file.relative_to(folder))).write_bytes(file.read_bytes())
        return str(top)

    return str if request.param == "disk" else upload


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def rows_of(graph):
    return table_of(graph).sort_by("id").to_pylist()


@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize("pattern", ["", "/*/*/part-*"])
def test_hive_partitions_are_columns(tmp_path, publish, form, pattern):
    folder = tmp_path / "run=1"  # which is above the table's rows, and so is no column
    pyarrow.dataset.write_dataset(
        NODES, folder, format=form, partitioning=["region", "year"], partitioning_flavor="hive"
    )
    assert rows_of(Graph.from_tables(LINKS, publish(folder) + pattern)) == NODES.to_pylist()


def test_an_end_of_the_edges_may_be_a_partition(tmp_path):
    pq.write_to_dataset(LINKS, tmp_path, partition_cols=["source"])
    assert Graph.from_tables(tmp_path, source="source", target="target").info()["edges"] == 2


@pytest.mark.parametrize("pattern", ["", "/**/*.csv"])
def test_what_tools_leave_beside_the_parts_is_skipped(tmp_path, publish, pattern):
    stale = ["_temporary/0/part-0.csv", ".ipynb_checkpoints/part-0.csv", "new/.part-1.csv"]
    parts = {"part-0.csv": "1,2\n", "new/part-1.csv": "2,3\n", "_SUCCESS": "", "new_$folder$": ""}
    url = publish(write(tmp_path / "_edges", parts | dict.fromkeys(stale, "8,9\n"))) + pattern
    assert sorted(Graph.from_tables(url).stored.ids.to_pylist()) == ["1", "2", "3"]
    assert [file.name for file in files.files_of(Location.of(url))] == ["part-1.csv", "part-0.csv"]


def test_a_buckets_folder_markers_are_no_parts(bucket):
    top = Location.of(f"{bucket}/edges")
    with top.fs.open(f"{top.path}/day=1/part-0.parquet", "wb") as stream:
        pq.write_table(LINKS, stream)
    name, _, key = top.path.partition("/")
    for marker in ("/", "/day=1/", "/day=2/"):
        top.fs.call_s3("put_object", Bucket=name, Key=key + marker, Body=b"")
    assert Graph.from_tables(str(top)).info()["edges"] == 2


@pytest.mark.parametrize("pattern", ["", "*/*.csv"])
def test_links_are_followed_once(tmp_path, pattern):
    write(tmp_path, {"edges/a/0.csv": "1,2\n", "more/1.csv": "2,3\n", "2.csv": "3,4\n"})
    for link, target in {"b": "more", "a/2.csv": "2.csv", "a/up": "edges"}.items():
        (tmp_path / "edges" / link).symlink_to(tmp_path / target)
    info = Graph.from_tables(tmp_path / "edges" / pattern).info()
    assert (info["edges"], info["duplicate_edges"]) == (3, 0)
    (tmp_path / "2.csv").unlink()
    with pytest.raises(InputError, match=r"2\.csv is a link to"):
        Graph.from_tables(tmp_path / "edges" / pattern)


def test_escaped_text_and_workbooks_are_read_anywhere(tmp_path, publish):
    folder = write(tmp_path / "in[1]", {"nodes/part-0.csv": 'id,size\n1,"13\\" laptop"\n'})
    save_workbook(folder / "edges.xlsx", [[1, 2]])
    url = publish(folder)
    assert cells_of(Graph.from_tables(f"{url}/edges.xlsx", f"{url}/nodes")) == [["1", '13" laptop']]


def test_a_delta_table_is_read_through_its_log(tmp_path, publish):
    folder, options = tmp_path / "nodes", {"partition_by": ["region", "year"]}
    deltalake.write_deltalake(folder, NODES, **options)
    deltalake.write_deltalake(folder, NODES[:2], mode="overwrite", **options)
    deltalake.DeltaTable(folder).create_checkpoint()
    added = NODES[2:].append_column("brand", [["x"]])
    deltalake.write_deltalake(folder, added, mode="append", schema_mode="merge", **options)
    url = publish(folder)
    rows = NODES.append_column("brand", [[None, None, "x"]]).to_pylist()
    assert rows_of(Graph.from_tables(LINKS, url)) == rows
    for inside in ("/*/*/*.parquet", "/region=north"):
        with pytest.raises(InputError, match="nodes is a Delta table"):
            Graph.from_tables(LINKS, url + inside)


def test_a_delta_table_keeps_the_order_of_its_columns(tmp_path):
    deltalake.write_deltalake(tmp_path, LINKS.append_column("n", [[7, 8]]), partition_by="source")
    assert sorted(Graph.from_tables(tmp_path).stored.ids.to_pylist()) == ["a1", "a2", "a3"]


def test_a_delta_table_that_hides_rows_within_its_files_is_refused(tmp_path):
    deltalake.write_deltalake(tmp_path, LINKS)
    features = {side: ["deletionVectors"] for side in ("readerFeatures", "writerFeatures")}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7} | features
    write(tmp_path, {f"_delta_log/{1:020}.json": json.dumps({"protocol": protocol})})
    with pytest.raises(InputError, match=r"Delta table .* uses deletionVectors"):
        Graph.from_tables(tmp_path)
