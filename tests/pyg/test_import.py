"""Each way into PyG works in a process that has not imported it, whatever torch lacks."""

import subprocess
import sys

import pytest
import torch

from graphfill.runtime.pyg_import import pyg_importable

GRAPH = "graphfill.Graph.open(sys.argv[1])"


@pytest.mark.parametrize(
    "code",
    [
        "graphfill.import_pyg(); from torch_geometric.nn import SAGEConv",
        f"next(iter(graphfill.NeighborLoader({GRAPH}, [2])))",
        "graphfill.Graph.from_dataset('pyg:KarateClub', cache_dir=sys.argv[2])",
        "from graphfill.models.users import find_class; find_class('tests.own_models:Named')",
    ],
    ids=["a script", "the loader", "a data set", "a model"],
)
def test_pyg_is_imported_for(code, sets, tmp_path):
    script = f"import sys, graphfill; {code}"
    subprocess.run([sys.executable, "-c", script, sets.url, tmp_path], check=True)


def test_torch_is_left_as_it_was(monkeypatch):
    monkeypatch.setattr(torch.jit, "script", repr, raising=False)
    with pyg_importable():
        assert torch.jit.script is repr
    monkeypatch.delattr(torch.jit, "script")
    with pyg_importable():
        assert torch.jit.script(int) is int
    assert not hasattr(torch.jit, "script")
