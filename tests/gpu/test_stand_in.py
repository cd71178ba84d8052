"""The code's paths for a GPU, on a stand-in for one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from graphfill import Graph
from graphfill.ops.matrix import SparseMatrix
from graphfill.ops.shortlist import Shortlist
from graphfill.runtime.process_group import ProcessGroup
from graphfill.training.loop import Loop
from graphfill.training.metrics import WorkerMetrics
from tests.devices import needs_interpreter
from tests.gpu.runs import FEW_WALKS, ROOMS, RUNS, task_for
from tests.gpu.stand_in import DEVICE, StandIn

pytest.importorskip("triton")
pytestmark = needs_interpreter
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _quick_to_interpret(monkeypatch):
    monkeypatch.setattr("graphfill.runtime.gpu_jit.TILE", 1 << 15)


def train(process_group, stand_in, run):
    """The loss after three steps, the names of the scores, and the waits and sorts in one step."""
    task, config = task_for(process_group, **run, max_steps=3)
    loop = Loop(task.objective, config, process_group, WorkerMetrics())
    step = task.objective.step(0)
    loop._read_at, stand_in.waits = float("inf"), 0
    loop._train_step(step)
    waits = stand_in.waits
    loop.run()
    return loop.log.final_loss, list(task.evaluate()[0]["test"]), waits, stand_in.sorts


@pytest.mark.parametrize("run", RUNS, ids=str)
def test_a_step_neither_waits_nor_sorts_and_the_loss_is_the_cpus(run):
    room = ROOMS["no edges" if run.get("task") == "link" else "all of it"]
    with StandIn() as stand_in:
        found = train(ProcessGroup(DEVICE, loader_threads=0, device_budget=room), stand_in, run)
    loss, scores, _, _ = train(ProcessGroup(CPU), stand_in, run)
    assert found == (pytest.approx(loss, rel=1e-4), scores, 0, 0)
    assert stand_in.replays or "torch_geometric" in run["model"]


def test_wide_columns_wait_only_to_make_their_shortlists(wide):
    with StandIn() as stand_in:
        process_group = ProcessGroup(DEVICE, loader_threads=0, device_budget=ROOMS["all of it"])
        loss, _, waits, sorts = train(process_group, stand_in, RUNS[0])
    assert loss == pytest.approx(train(ProcessGroup(CPU), stand_in, RUNS[0])[0], rel=1e-3)
    wide_columns = task_for(ProcessGroup(CPU), **RUNS[0])[0].objective.predictor.setup.wide
    assert (waits, sorts) == (2 * len(wide_columns), 0)


def even_graph(count):
    """Without hubs, so that a batch has about as many neighbours at any size."""
    rng, ids = np.random.default_rng(0), np.arange(count)
    edges = {"source": np.tile(ids, 2), "target": rng.permutation(np.tile(ids, 2))}
    tags = [[f"t{tag}" for tag in row] for row in rng.integers(40, size=(count, 3))]
    nodes = {"id": ids, "tags": tags, "label": rng.choice(["a", "b", "c"], count)}
    return Graph.from_tables(edges, nodes, label="label")


@pytest.fixture(scope="module")
def small_and_large():
    return even_graph(5000), even_graph(50_000)


@pytest.fixture
def _little_padding(monkeypatch):
    """Or it would make small batches all of one size."""
    monkeypatch.setattr("graphfill.ops.padding.LEAST_STEP", 16)


def largest_tensors(graph, run):
    """The bytes of the largest in a step, with its sampling, and in a chunk of evaluation."""
    with StandIn() as stand_in:
        process_group = ProcessGroup(DEVICE, loader_threads=0, device_budget=ROOMS["all of it"])
        task, config = task_for(process_group, graph, **run, batch_size=4, hidden=8)
        objective, nodes = task.objective, np.arange(32, dtype=np.int32)
        loop = Loop(objective, config, process_group, WorkerMetrics())
        objective.step(0)  # this makes the graph resident
        stand_in.weight_shapes = [weight.shape for weight in objective.model.parameters()]
        stand_in.largest = 0
        loop._train_step(objective.step(1))
        in_step, stand_in.largest = stand_in.largest, 0
        items = nodes.reshape(2, -1) if config.task == "link" else nodes
        list(objective.predictor.predict(objective.problem.view, items))
        return in_step, stand_in.largest


MODELS = [{"model": name} for name in ("api-gnn", "mlp", "gcn", "sage", "gat")]
MODELS += [{"model": "torch_geometric.nn:GraphSAGE"}, {"model": "sat"} | FEW_WALKS]
EVERY_RUN = [{"task": task} | model for task in ("classify", "link") for model in MODELS]
EVERY_RUN += [FEW_WALKS, *({"encoder": name, "fanout": "2,2"} for name in ("gcn", "sage", "gat"))]


@pytest.mark.parametrize("run", EVERY_RUN, ids=str)
@pytest.mark.usefixtures("_little_padding")
def test_no_tensor_grows_with_the_graph(small_and_large, run):
    small, large = (np.array(largest_tensors(graph, run)) for graph in small_and_large)
    assert (small > 0).all() and (large <= 2 * small).all()


def test_no_tensor_grows_with_the_graph_with_wide_columns(small_and_large, wide):
    test_no_tensor_grows_with_the_graph(small_and_large, FEW_WALKS)


def test_pooling_takes_memory_by_the_entries_and_not_by_the_rows_or_the_width():
    rows, width, nodes, context = 50_000, 1_000_000, 30, 4
    columns = torch.randint(width, [rows], dtype=torch.int32)
    cells = SparseMatrix(
        torch.ones(rows).bool(), torch.ones(rows), torch.arange(rows + 1), columns, width
    )
    index, weights = torch.randint(rows, [nodes, context]).int(), torch.rand(nodes, 2, context)
    with StandIn() as stand_in:
        inputs = [cells, index, weights, torch.arange(context), columns % 5]
        cells, index, weights, spare, few = ProcessGroup(DEVICE).to_device(inputs)
        stand_in.largest = 0
        for each in (
            replace(cells, indices=few, width=5),
            Shortlist.of(cells, index, weights[:, 0], spare),
        ):
            each.match(index, each.pool(index, weights))
    assert 0 < stand_in.largest <= 32 * nodes * context
