import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("shared", "cluster", "reused_workers")]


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
