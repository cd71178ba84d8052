"""Shortlists and the sampled softmax, against full rows."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch
import torch.nn.functional as F

import graphfill
from graphfill import Graph
from graphfill.features.types import COLUMN_TYPES
from graphfill.models import sampled_softmax
from graphfill.models.completion.estimates import Votes
from graphfill.models.sampled_softmax import RANK, SLOPE, SampledSoftmax
from graphfill.models.sat.evidence import Evidence, EvidenceTerms, evidence_for
from graphfill.models.sat.walk import PooledColumn
from graphfill.models.sat.wide import WideEvidence
from graphfill.ops.matrix import SparseMatrix
from graphfill.ops.shortlist import Shortlist, heaviest_by_sorting
from graphfill.schema import Column
from tests.tables import with_blanks

WIDTH, LISTED = 200, 12
pytestmark = pytest.mark.usefixtures("seeded")


@pytest.fixture
def seeded():
    torch.manual_seed(0)


def random_sets(rows, density):
    ones = (torch.rand(rows, WIDTH) < density).float().to_sparse_csr()
    known = torch.ones(rows, dtype=torch.bool)
    return SparseMatrix(known, ones.values(), ones.crow_indices(), ones.col_indices().int(), WIDTH)


def softmax():
    frequencies = F.normalize(1 / torch.arange(1.0, WIDTH + 1), p=1, dim=0).numpy()
    column = Column("tags", "set", WIDTH, sparse=True)
    stats = COLUMN_TYPES["set"](
        column=column,
        cells=1000,
        density=0.01,
        mean=frequencies,
        vocabulary=[],
        frequencies=frequencies,
    )
    return SampledSoftmax(stats, LISTED)


def lists(count):
    return torch.rand(count, WIDTH).topk(LISTED).indices.sort().values


def full_logits(batch_softmax, output):
    boosts, slope, query = output.split([LISTED, 1, RANK], 1)
    logits = (1 + SLOPE * slope) * batch_softmax.log_prior + query @ batch_softmax.table.T
    return logits.scatter_add(1, batch_softmax.listed, boosts)


@pytest.mark.parametrize("density", [0.003, 0.05], ids=["too few values", "too many"])
def test_the_kernels_equal_full_rows(density):
    rows = random_sets(50, density)
    index = torch.randint(50, (20, 8), dtype=torch.int32)
    weights = torch.rand(20, 2, 8) * (torch.rand(20, 2, 8) < 0.8)
    inputs = rows, index, weights[:, 0], torch.randperm(WIDTH)[:LISTED]
    shortlist = Shortlist.of(*inputs)
    assert (shortlist.listed.diff() > 0).all()
    by_sorting = replace(shortlist, listed=heaviest_by_sorting(*inputs))
    assert (by_sorting.listed.diff() > 0).all()
    heaviest = (weights[:, :1] @ rows.dense()[index]).topk(LISTED).values
    for each in (shortlist, by_sorting):  # they may break ties differently
        kept = each.pool(index, weights[:, :1]).sort(descending=True).values
        torch.testing.assert_close(kept, heaviest)

    queries = torch.randn(20, 2, LISTED)
    found = shortlist.pool(index, weights.requires_grad_())
    full = (weights @ rows.dense()[index]).gather(2, shortlist.listed[:, None].expand_as(found))
    torch.testing.assert_close(found, full)
    torch.testing.assert_close(*(torch.autograd.grad(x, weights, queries) for x in (found, full)))


def test_with_every_value_drawn_the_loss_and_its_gradients_are_the_softmaxs():
    table = torch.randn(WIDTH, RANK, requires_grad=True)
    cells = random_sets(30, 0.015)
    output = (0.3 * torch.randn(30, LISTED + 1 + RANK)).requires_grad_()
    batch_softmax = softmax().for_batch(lists(30), table, 0.5)
    truth = cells.dense()
    losses = (
        batch_softmax.loss(output, batch_softmax.truth(cells)),
        F.cross_entropy(
            full_logits(batch_softmax, output), F.normalize(truth, p=1), reduction="none"
        ),
    )
    found, expected = ((loss, *torch.autograd.grad(loss.sum(), (output, table))) for loss in losses)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_a_few_draws_estimate_the_softmaxs_sum_without_bias(monkeypatch):
    monkeypatch.setitem(sampled_softmax.DRAWS, "training", 40)
    likelihood = softmax()
    cells = random_sets(10, 0.03)
    table = torch.randn(WIDTH, RANK)
    listed = lists(10)
    output = 0.1 * torch.randn(10, LISTED + 1 + RANK)
    softmaxes = [
        likelihood.for_batch(listed, table, shift) for shift in np.linspace(0.001, 0.999, 200)
    ]
    assert all(len(batch_softmax.drawn.unique()) == 40 for batch_softmax in softmaxes)
    found = torch.stack([each.loss(output, each.truth(cells)).exp() for each in softmaxes]).mean(0)
    truth = F.normalize(cells.dense(), p=1)
    exact = F.cross_entropy(full_logits(softmaxes[0], output), truth, reduction="none")
    torch.testing.assert_close(found, exact.exp(), atol=0, rtol=0.02)


def test_the_evidence_on_a_shortlist_is_that_of_full_rows():
    likelihood, listed, rows = softmax(), lists(5), random_sets(1, 0.1)
    (wide,) = evidence_for([likelihood], [WideEvidence])
    rest = torch.rand(5, 2, 1), torch.randn(5, 2, 2), *torch.randn(2, 5, 1)
    pooled, drop = torch.rand(5, 2, LISTED), -torch.rand(5, LISTED)
    short = wide._output(
        EvidenceTerms(pooled, *rest), drop, PooledColumn(Shortlist(rows, listed), *[None] * 3)
    )

    pooled = torch.zeros(5, 2, WIDTH).scatter(2, listed[:, None].expand_as(pooled), pooled)
    drop = torch.zeros(5, WIDTH).scatter(1, listed, drop)
    full = Evidence._output(
        wide, EvidenceTerms(pooled, *rest), drop, PooledColumn(rows, *[None] * 3)
    )
    batch_softmax = likelihood.for_batch(listed, torch.randn(WIDTH, RANK), 0.5)
    torch.testing.assert_close(full_logits(batch_softmax, short).softmax(1), full.softmax(1))


@pytest.mark.parametrize("rows", [0, 150])
def test_rankings_are_those_of_full_rows(rows):
    batch_softmax = softmax().for_batch(lists(rows), torch.randn(WIDTH, RANK), 0.5)
    output = 0.3 * torch.randn(rows, LISTED + 1 + RANK)
    expected = full_logits(batch_softmax, output).softmax(1).topk(7)
    torch.testing.assert_close(batch_softmax.expect(output).topk(7), tuple(expected))

    votes = random_sets(rows, 0.02).dense()
    floor = torch.rand(WIDTH) / 10
    found = Votes(sp.csr_array(votes.numpy()), floor.numpy()).topk(7)
    torch.testing.assert_close(found, tuple(F.normalize(votes + floor, p=1).topk(7)))


def test_wide_columns_are_filled_from_neighbours_and_from_own_columns(monkeypatch, tmp_path):
    """Neighbours share a seller, and the seller alone decides the maker and the tags."""
    monkeypatch.setattr(COLUMN_TYPES["category"], "wide_above", 100)
    monkeypatch.setattr(COLUMN_TYPES["set"], "wide_above", 100)
    rng = np.random.default_rng(0)
    seller = np.arange(3000) % 300
    sources = rng.integers(3000, size=3000)
    edges = pa.table({"a": sources, "b": (sources + 300 * rng.integers(10, size=3000)) % 3000})
    truth = pa.table(
        {
            "id": range(3000),
            "seller": [f"s{s}" for s in seller],
            "maker": [f"m{s // 2}" for s in seller],
            "tags": [[f"t{s}", f"u{s % 7}"] for s in seller],
        }
    )
    nodes = with_blanks(truth, 0.3)
    found = graphfill.fill(edges, nodes, run=tmp_path, max_steps=150, context=8, progress=False)
    assert found.run.record.result.trained_model.metadata.wide == [0, 1, 2]
    for name in ("seller", "maker"):
        scores = found.run.metrics["columns"][name]
        right = np.equal(found.table[name], truth[name])[np.asarray(nodes[name].is_null())]
        assert right.mean() > 0.85 > scores["baseline"]["test"]["accuracy"] > 0.4
    assert found.run.metrics["columns"]["tags"]["test"]["recall@10"] > 0.9

    monkeypatch.undo()  # a stored run keeps its own form
    run = graphfill.Run.open(tmp_path)
    assert run.predict(filled=True).equals(found.table)
    rows = run.predict(top=1000).to_pandas()
    assert rows.groupby(["column", "id"]).score.is_monotonic_decreasing.all()
    totals = rows.groupby(["column", "id"]).score.sum()
    assert totals["seller"].max() < 1.0001 and 1.5 < totals["tags"].mean() < 2.5
    np.testing.assert_allclose(run.restore()[1]["seller"].sum(1), 1, rtol=1e-4)


def test_scores_allow_for_values_that_training_never_saw():
    """Half the nodes have one of two common values, and the others a value of their each."""
    rng = np.random.default_rng(0)
    edges = pa.table(dict(zip("ab", rng.integers(2000, size=(2, 4000)))))
    nodes = pa.table({"id": range(2000), "v": [f"v{n % 4 if n % 2 else n}" for n in range(2000)]})
    graph = Graph.from_tables(edges, with_blanks(nodes, 0.2), kind="v=category")
    scores = graphfill.train(graph, model="popular").predict(top=1)["score"].to_numpy()
    assert 0.18 < scores.mean() < 0.32
