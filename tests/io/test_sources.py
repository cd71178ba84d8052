import gzip
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from graphfill import Graph, InputError
from tests.graphs import save_npz
from tests.tables import shop

EDGES = "source,target\na1,a2\na2,a3\na3,a1\na2,a1\na3,a3\na3,a9\n"
NODES = "id,colour,price\na1,red,1.5\na2,,2\na3,NA,\na4,red,0\n"


def load(tmp_path, edges=EDGES, nodes=NODES, **options):
    for name, text in (("edges.csv", edges), ("nodes.csv", nodes)):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Graph.from_tables(tmp_path / "edges.csv", tmp_path / "nodes.csv", **options)


def columns(graph):
    return {c["name"]: (c["kind"], c["width"], c["missing"]) for c in graph.info()["columns"]}


def test_counts_and_blanks(tmp_path):
    graph = load(tmp_path)
    counts = {"nodes": 5, "edges": 4, "self_loops": 1, "duplicate_edges": 1}
    assert graph.info().items() >= (counts | {"isolated_nodes": 1, "edge_only_nodes": 1}).items()
    assert columns(graph) == {"colour": ("category", 2, 2), "price": ("number", 1, 2)}
    assert graph.stored.ids.to_pylist() == ["a1", "a2", "a3", "a4", "a9"]


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: "\ufeff" + text,
        lambda text: "# exported on Monday\n" + text,
        lambda text: text.replace("a1", '"a1"').rstrip(),
        lambda text: re.sub("[^,\n]+", r'"\g<0>"', text).replace(",", "|"),
        lambda text: text.replace(",", " , ", text.partition("\n")[0].count(",")),
        lambda text: ",,\n" + text.replace("\na3", "\n,,\n,\n  \na3") + ", ,\n",
        lambda text: text.replace("source,target", "Source,TARGET").replace("id,", "ID,"),
        lambda text: text.replace("a4,red", "a4, red "),
    ],
)
def test_spellings_of_a_file_give_one_graph(tmp_path, respell):
    clean = load(tmp_path).stored.manifest.digest
    assert load(tmp_path, respell(EDGES), respell(NODES)).stored.manifest.digest == clean


def test_gzip_and_parquet_give_the_same_graph(tmp_path):
    plain = load(tmp_path)
    (tmp_path / "edges.csv.gz").write_bytes(gzip.compress(EDGES.encode()))
    nodes = {"id": ["a1", "a2", "a3", "a4"], "colour": ["red", None, "NA", "red"]}
    pq.write_table(pa.table(nodes | {"price": [1.5, 2, None, 0]}), tmp_path / "nodes.parquet")
    assert Graph.from_tables(tmp_path / "*.gz", tmp_path / "nodes.parquet").info() == plain.info()


@pytest.mark.parametrize("through", ["memory", "csv", "parquet"])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda f: f,
        lambda f: f.set_index("id"),
        lambda f: f.set_axis([7, 3, 5]),
        lambda f: f.rename(columns={"x": 0}),
    ],
)
def test_pandas_tables_however_they_are_indexed_and_saved(tmp_path, through, arrange):
    edges = pd.DataFrame({"src": [2, 1], "dst": [1, 0]})
    tags = [["a", "b"], [], None]
    look = [[0.5, 1.0], None, [2.0, 0.25]]
    nodes = arrange(pd.DataFrame({"id": [2, 0, 1], "x": [20, 0, 10], "tags": tags, "look": look}))
    tables = [edges, nodes]
    if through != "memory":
        tables = [tmp_path / f"{name}.{through}" for name in "en"]
        for frame, file in zip((edges, nodes), tables):
            getattr(frame, f"to_{through}")(file)
    graph = Graph.from_tables(*tables)
    assert (graph.stored.ids.to_pylist(), graph.info()["edges"]) == (["2", "0", "1"], 2)
    assert list(columns(graph).values()) == [("number", 1, 0), ("set", 2, 1), ("vector", 2, 1)]
    assert graph.stored.attribute(0).cells.matrix[:, 0].tolist() == [20, 0, 10]


def test_a_header_of_positions_is_not_an_edge(tmp_path):
    assert load(tmp_path, "0,1\n7,8\n", "id\n7\n8\n").info()["nodes"] == 2
    assert load(tmp_path, "0,1\n1,8\n", "id\n1\n8\n").info()["edges"] == 2


def test_a_json_map_is_a_column_named_after_its_file(tmp_path):
    edges = pa.table({"a": [1], "b": [2]})
    file = tmp_path / "genres.json"
    file.write_text('{"1": ["Pop", "Rock"], "2": null}')
    assert columns(Graph.from_tables(edges, file)) == {"genres": ("set", 2, 1)}
    file.write_text('{"1": ["Pop"], "1": ["Rock"]}')
    with pytest.raises(InputError, match="'1' is repeated"):
        Graph.from_tables(edges, file)


def test_a_first_row_of_data_is_not_taken_for_a_header(tmp_path):
    graph = load(tmp_path, EDGES.partition("\n")[2], NODES.partition("\n")[2])
    assert (graph.info()["nodes"], graph.info()["edges"], list(columns(graph))) == (
        5,
        4,
        ["1", "2"],
    )


def test_a_first_row_that_could_be_either_is_asked_about(tmp_path):
    (file := tmp_path / "edges.csv").write_text("ann,bob\ncy,di\n")
    with pytest.raises(InputError, match="--no-header"):
        Graph.from_tables(file)
    assert [Graph.from_tables(file, header=h).info()["edges"] for h in (True, False)] == [1, 2]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": "source,target\n"}, "edges.csv has no edges"),
        ({"edges": ""}, "edges.csv is empty"),
        ({"edges": "source\na1\n"}, "edges.csv has one column"),
        ({"edges": "source,target\na1,a2\na2,\n"}, "edges.csv, row 3: column 'target' is blank"),
        (
            {"edges": "source,target\na1,a2\na2\n"},
            "edges.csv, line 3: expected 2 columns, and found 1",
        ),
        ({"nodes": NODES + "a2,red,1\n"}, "nodes.csv, row 6: id 'a2' is repeated"),
        ({"edges": "a,b\n1,2\n", "nodes": "id,n\n01,1\n02,1\n"}, "It has '01' and the edges"),
        ({"nodes": "row,key\n1,a1\n2,a2\n"}, "Column 'key' does: add --id"),
        ({"nodes": "id,p\na1,1\na2,2\na3,3\na4,?\n"}, "nodes.csv: Column 'p'.*--na"),
        ({"nodes": NODES.encode("utf-16")}, "nodes.csv is not UTF-8"),
        ({"kind": "colour=number"}, "Column 'colour' cannot be read as a number"),
        ({"nodes": 'id,p\na1,x\na2,"y\na3,z\n'}, "nodes.csv, line 3: a quote is not closed"),
        ({"nodes": 'id,p\na1,"1,50"\n'}, "numbers spelled like '1,50'"),
        ({"nodes": "id,p\na1,[1 ... 2]\n"}, "has brackets"),
        ({"edges": "source,target\na1, a2\na2, a3\n"}, "' a2' where other ids have 'a2'"),
        ({"edges": "src,dst\n1,2.0\n2,3.0\n", "nodes": "id,p\n1,x\n"}, "'2.0' where other"),
        ({"edges": "src,dst\n0,1\n", "nodes": ",key,p\n0,1,x\n1,0,y\n"}, "add --id 'key'"),
        ({"edges": "Links as of May\n" + EDGES}, "edges.csv.*has a title"),
        ({"edges": "Links,\n" + EDGES}, "edges.csv.*has a title"),
        ({"edges": "My links\n" + EDGES.replace(",", " ")}, "edges.csv.*has a title"),
        ({"nodes": "Products,,\n,,\n" + NODES}, "nodes.csv.*has a title"),
        ({"nodes": "Products\n" + NODES}, "nodes.csv.*has a title"),
        ({"nodes": NODES.encode("utf-16-le")}, "nodes.csv is not UTF-8"),
        (
            {"nodes": (NODES + "a5,x,1\n" * 9999 + "a6,é,1").encode("latin-1")},
            "nodes.csv is not UTF-8",
        ),
        ({"nodes": NODES + "Total,,3.5\n"}, "row 6: 'Total' .* row of totals"),
        ({"edges": "a1 a2\na2   a3\na3\n"}, "edges.csv, line 3: expected 2 columns"),
        (
            {"edges": "a,b,w\na1,a2,1\na2,a3,-1\n", "weight": "w"},
            "row 3: column 'w' needs a weight",
        ),
        ({"edges": "a,b,t\na1,a2,May\n", "time": "t"}, "Column 't' .* cannot be read as times"),
        ({"edges": EDGES + "x" * 5_000_000 + ",y\n"}, "longer than the limit of 2 MiB"),
        ({"nodes": "id" + ",c" * 20_000 + "\n"}, "20,001 columns, and the limit"),
        ({"label": "size"}, "--label: .* has no column 'size'"),
    ],
)
def test_bad_tables_are_refused_by_name_and_nothing_is_written(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, out=tmp_path / "graph", **files)
    assert not (tmp_path / "graph").exists()


@given(
    st.lists(
        st.text(min_size=1).filter(lambda s: s.isprintable() and s.strip()), min_size=2, unique=True
    )
)
def test_ids_are_kept_exactly(ids):
    graph = Graph.from_tables(pa.table({"a": ids[:-1], "b": ids[1:]}), pa.table({"id": ids}))
    assert graph.stored.ids.to_pylist() == ids


def test_each_kind_is_recognised_and_the_label_is_no_input():
    graph = Graph.from_tables(*shop(), label="brand")
    kinds = {name: kind for name, (kind, _, _) in columns(graph).items()}
    assert kinds == {"price": "number", "tags": "set", "title": "text", "look": "vector"}
    assert graph.info()["label"] == {"name": "brand", "kind": "category", "width": 5}


def test_an_empty_list_is_a_value_and_ragged_vectors_are_refused():
    edges = pa.table({"a": [1], "b": [2]})
    graph = Graph.from_tables(edges, pa.table({"id": [1, 2, 3], "tags": [[], None, ["x", "x"]]}))
    assert columns(graph) == {"tags": ("set", 1, 1)}
    with pytest.raises(InputError, match="1 and 2 entries"):
        Graph.from_tables(edges, pa.table({"id": [1, 2], "v": [[0.5], [0.5, 1.5]]}))


def test_node_tables_are_joined_by_id():
    tables = [pa.table({"id": [1, 2], "x": [10, 20]}), pa.table({"key": [3, 2], "y": [3.5, 2.5]})]
    graph = Graph.from_tables(pa.table({"a": [1, 2], "b": [2, 3]}), tables).stored
    assert graph.ids.to_pylist() == ["1", "2", "3"]
    assert [graph.attribute(c).cells.matrix[:, 0].tolist() for c in (0, 1)] == [
        [10, 20, 0],
        [0, 2.5, 3.5],
    ]


def test_npz_groups_become_columns(tmp_path):
    adjacency = sp.csr_array(np.array([[1, 1, 0], [0, 0, 1], [0, 0, 0]]))
    attributes = sp.csr_array(np.array([[1, 0, 2.5], [0, 1, 0], [0, 0, 1]]))
    names = {"attr_groups": [0, 0, 1], "attr_group_names": ["tags", "size"], "attr_names": [*"abc"]}
    graph = Graph.from_npz(save_npz(tmp_path / "g.npz", adjacency, attributes, **names))
    assert (graph.info()["edges"], graph.info()["self_loops"]) == (2, 1)
    assert columns(graph) == {"tags": ("set", 2, 1), "size": ("vector", 1, 1)}
    assert graph.stored.vocabulary(0) == ["a", "b"]


def test_an_npz_is_never_unpickled_or_trusted(tmp_path):
    eye = sp.csr_array(np.eye(2)[::-1])
    pickled = save_npz(tmp_path / "a.npz", eye, eye, labels=np.array([{}, {}], object))
    outside = sp.csr_array(([1.0], [7], [0, 1, 1]), shape=(2, 2))
    for file in (pickled, save_npz(tmp_path / "b.npz", eye, outside)):
        with pytest.raises(InputError, match=file.name):
            Graph.from_npz(file)


@pytest.mark.parametrize(
    "case",
    [
        "all_blank_column",
        "blank_weight",
        "header_in_every_part",
        "long_ids",
        "more_parts_than_nodes",
        "numeric_category",
        "repeated_edges_partition",
        "short_edge_row",
        "spark_folder",
    ],
)
def test_inputs_that_broke_other_tools(shared, tmp_path, cli, case):
    folder = shared / "cases" / case
    expect = json.loads((folder / "expect.json").read_text())
    files = ["--edges", *folder.glob("edges.*"), "--nodes", *folder.glob("nodes.*")]
    said = cli("import", tmp_path, *files, *expect["flags"], status=expect["exit"])
    if expect["exit"]:
        assert all(name in said for name in expect["message_names"])
        return
    info = json.loads(cli("info", tmp_path, "--json"))
    for column in expect["info"].pop("columns", []):
        assert any(found.items() >= column.items() for found in info["columns"])
    assert info.items() >= expect["info"].items()
    assert set(Graph.open(tmp_path).stored.ids.to_pylist()) >= set(expect.get("ids", ()))


def test_cora_as_its_publishers_saved_it(shared):
    folder = shared / "data/raw/cora_linqs"
    graph = Graph.from_tables(folder / "cora.cites", folder / "cora.content.gz", label="-1")
    assert (graph.info()["nodes"], graph.info()["edges"]) == (2708, 5278)
    assert list(columns(graph).values()) == [("set", 1433, 0)]
