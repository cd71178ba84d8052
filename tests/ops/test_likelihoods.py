import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch.nn.functional as F

from graphfill import Graph
from graphfill.features.statistics import fit_statistics
from graphfill.features.store import LocalFeatureStore
from tests.graphs import save_npz

COUNTS = [[0, 3, 0, 1], [2, 0, 0, 0], [0, 0, 5, 1]]
SETS = [[0, 1, 0, 1], [1, 0, 0, 0], [0, 0, 1, 1]]
REALS = [[0, 0.3, 0, 1], [2, 0, 0, 0], [0, 0, 0.5, 1]]


@pytest.mark.parametrize(
    ("rows", "paper", "reference"),
    [
        (SETS, False, lambda out, x: F.cross_entropy(out, x / x.sum(1, keepdim=True))),
        (
            SETS,
            True,
            lambda out, x: F.binary_cross_entropy_with_logits(
                out, x, pos_weight=torch.tensor(7 / 5)
            ),
        ),
        (COUNTS, False, lambda out, x: F.poisson_nll_loss(out, x, reduction="sum") / (12 + 4 / 2)),
        (COUNTS, True, F.mse_loss),
        (REALS, False, F.mse_loss),
    ],
)
def test_each_kind_of_attribute_gets_its_loss(tmp_path, rows, paper, reference):
    graph = Graph.from_npz(
        save_npz(tmp_path / "g.npz", sp.csr_array(np.ones((3, 3))), sp.csr_array(np.array(rows)))
    ).stored
    (stats,) = fit_statistics(graph, LocalFeatureStore(graph), graph.topology.by_stable_id, [0])
    output = torch.randn(3, 4)
    truth = torch.tensor(rows).float()
    loss = stats.likelihood(paper).loss(output, truth)
    torch.testing.assert_close(loss.mean(), reference(output, truth))
