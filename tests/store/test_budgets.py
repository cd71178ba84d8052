"""A budget changes where the data lies, and never what it is."""

import zlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphfill
from graphfill import Graph, InputError
from graphfill.config import Machines
from graphfill.features.store import LocalFeatureStore
from graphfill.io.tables import files
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location
from graphfill.runtime.random import key
from graphfill.sampler.neighbors import sample_hop
from graphfill.store import arrays
from graphfill.store.arrays import ArrayChunks, ArraySpec, write_array
from graphfill.store.blocks import StoredArray
from graphfill.store.cache import Caches
from graphfill.store.numbering import HASHED, HashedIds, Numbering
from graphfill.store.relation import Relation
from tests.tables import shop


@pytest.mark.parametrize(
    ("text", "size"),
    [("2GB", 2e9), ("1.5 GiB", 1.5 * 2**30), ("64Mi", 2**26), ("3k", 3000), (7, 7)],
)
def test_sizes(text, size):
    assert Machines(memory=text).memory_bytes == size


@pytest.mark.parametrize("text", ["4", "lots", "-1GB", "0", "2 GBs"])
def test_a_size_that_could_be_misread_is_refused(text):
    with pytest.raises(InputError, match="--memory"):
        Machines(memory=text)


@pytest.mark.parametrize("where", ["local", "disk", "nowhere"])
@given(st.lists(st.integers(0, 99)), st.integers(0, 100), st.integers(0, 100))
def test_any_rows_of_an_array_read_back(tmp_path_factory, where, rows, start, stop):
    folder = tmp_path_factory.mktemp("array")
    file = Location.of(folder / "array" if where == "local" else f"memory://{folder}/array")
    array = np.arange(300, dtype=np.float32).reshape(100, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "BLOCK_BYTES", 100)
        spec = write_array(file, ArrayChunks(array, lambda: np.split(array, [3, 3, 40])))
    stored = StoredArray(file, spec, Caches(Budget(1, folder, 10**6 * (where == "disk"))))
    assert np.array_equal(stored.take(np.array(rows, int)), array[rows])
    assert np.array_equal(stored.whole(range(start, max(start, stop))), array[start:stop])
    assert (stored.held() is None) == (where == "nowhere")


def test_lists_past_entry_two_to_the_32nd_are_sampled(tmp_path):
    first, step = 2**32 + 5, arrays.BLOCK_BYTES
    with (tmp_path / "neighbors").open("wb") as file:  # nearly all of it is a hole
        file.seek(4 * first)
        file.write(np.array([7, 8, 9], np.int32).tobytes())
    last = zlib.crc32(bytes(20) + np.array([7, 8, 9], np.int32).tobytes())
    spec = ArraySpec("<i4", [first + 3], step, [0] * (4 * first // step) + [last])
    far = StoredArray(Location.of(tmp_path / "neighbors"), spec, Caches(Budget.of()))
    indptr = np.array([0, first, first + 3])
    ids = np.arange(2, dtype=np.int32)
    for lists in (far, np.asarray(np.memmap(tmp_path / "neighbors", np.int32, "r"))):
        picked = sample_hop(Relation(indptr, lists, ids), ids[1:], 2, key())[1]
        assert len(picked) == 2 and set(picked) < {7, 8, 9}


@given(
    st.lists(st.lists(st.text("07a ", max_size=20) | st.integers(0, 10**20).map(str))),
    st.booleans(),
)
def test_ids_are_numbered_as_they_come_even_if_all_keys_collide(batches, collide):
    numbering, numbers = Numbering(Budget.of()), {}
    for batch in batches:
        keyed = HashedIds.of(pa.array(batch, pa.large_string()))
        keyed = replace(keyed, keys=np.full_like(keyed.keys, HASHED)) if collide else keyed
        assert numbering.number(keyed).tolist() == [
            numbers.setdefault(x, len(numbers)) for x in batch
        ]
    assert numbering.ids().to_pylist() == list(numbers)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_generated_graph_is_the_same_in_any_budget(sparse):
    roomy, tight = (
        Graph.generate(30_000, 1_100_000, 40, sparse=sparse, parts=3, memory=memory).stored
        for memory in (None, "8MB")
    )
    assert tight.manifest.edges == 1_100_000
    assert roomy.manifest.digest == tight.manifest.digest == tight.contents().digest(tight.budget)


def test_tables_in_many_pieces_and_a_tight_budget_give_the_same_graph(tmp_path, monkeypatch):
    edges, nodes = shop(3000)
    whole = Graph.from_tables(edges, nodes).stored
    pyarrow.csv.write_csv(edges, tmp_path / "edges.csv")
    pq.write_table(nodes, tmp_path / "nodes.parquet", row_group_size=500)
    monkeypatch.setattr(files, "PIECE_BYTES", 20_000)
    monkeypatch.setattr(files, "EDGE_PIECE_BYTES", 10_000)
    for _ in range(2):
        tight = Graph.from_tables(
            tmp_path / "edges.csv",
            tmp_path / "nodes.parquet",
            memory="100kB",
            out=tmp_path / "graph",
        ).stored
    assert (tight.manifest.digest, tight.manifest.tally) == (
        whole.manifest.digest,
        whole.manifest.tally,
    )
    assert tight.parquet("table").read().to_pylist() == nodes.to_pylist()


@pytest.mark.parametrize("settings", [{}, {"task": "classify"}, {"task": "link"}], ids=str)
def test_training_and_predicting_in_a_tight_budget_change_nothing(settings):
    graph = Graph.generate(800, 3000, 16, missing=0.2)
    roomy, tight = (
        graphfill.train(graph, max_steps=3, device="cpu", memory=memory, **settings).predict(
            memory=memory, device="cpu"
        )
        for memory in (None, "10kB")
    )
    assert roomy == tight


@pytest.mark.parametrize(
    ("dtype", "size", "error"), [("float16", 64, 2**-11), ("int8", 36, 1 / 254)]
)
def test_narrow_vectors_are_small_and_close(dtype, size, error):
    wide, narrow = (
        Graph.generate(500, 2000, 32, missing=0.1, parts=2, dtype=d) for d in ("float32", dtype)
    )
    true, found = (
        LocalFeatureStore(g.stored).read(None, np.arange(500))[0].matrix for g in (wide, narrow)
    )
    assert narrow.stored.manifest.size("column0.values") == 500 * size
    assert (np.abs(found - true) <= 1.001 * error * np.abs(true).max(1, keepdims=True)).all()
    scores = [
        graphfill.train(g, max_steps=20, dropout=0).metrics["test"]["rmse"]
        for g in (wide, narrow.partition(3))
    ]
    assert scores[1] == pytest.approx(scores[0], rel=0.01)


def test_a_value_too_large_for_float16_is_refused():
    tables = pa.table({"a": [1], "b": [2]}), pa.table({"id": [1], "look": [[1e6, 0.5]]})
    with pytest.raises(InputError, match=r"'look'.*too large for float16"):
        Graph.from_tables(*tables, dtype="float16")
