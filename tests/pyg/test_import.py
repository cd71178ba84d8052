"""Each way into PyG works in a process that has not imported it, whatever torch lacks."""

import subprocess
import sys

import torch

from graphfill.runtime.pyg_import import pyg_importable

GRAPH = "graphfill.Graph.open(sys.argv[1])"
WAYS = [
    "graphfill.import_pyg(); from torch_geometric.nn import SAGEConv",
    f"next(iter(graphfill.NeighborLoader({GRAPH}, [2])))",
    "graphfill.Graph.from_dataset('pyg:KarateClub', cache_dir=sys.argv[2])",
    "from graphfill.models.users import find_class; find_class('tests.own_models:Named')",
]
# The process imports the slow parts of torch once, and then forks a child for each way.
FORKING = """
import os, sys, graphfill, torch._dynamo
assert "torch_geometric" not in sys.modules
for code in sys.argv[3:]:
    if not (child := os.fork()):
        exec(code)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, code
"""


def test_pyg_is_imported_for_each_way(sets, tmp_path):
    subprocess.run([sys.executable, "-c", FORKING, sets.url, tmp_path, *WAYS], check=True)


def test_torch_is_left_as_it_was(monkeypatch):
    monkeypatch.setattr(torch.jit, "script", repr, raising=False)
    with pyg_importable():
        assert torch.jit.script is repr
    monkeypatch.delattr(torch.jit, "script")
    with pyg_importable():
        assert torch.jit.script(int) is int
    assert not hasattr(torch.jit, "script")
