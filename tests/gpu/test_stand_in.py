"""The code's paths for a GPU, on a stand-in for one."""

import pytest
import torch

from graphfill.runtime.process_group import ProcessGroup
from graphfill.training.loop import Loop
from graphfill.training.metrics import WorkerMetrics
from tests.devices import needs_interpreter
from tests.gpu.runs import ROOMS, RUNS, task_for
from tests.gpu.stand_in import DEVICE, StandIn

pytest.importorskip("triton")
pytestmark = needs_interpreter


@pytest.fixture(autouse=True)
def _quick_to_interpret(monkeypatch):
    monkeypatch.setattr("graphfill.runtime.gpu_jit.TILE", 1 << 15)
    monkeypatch.setattr("graphfill.ops.padding.LEAST_STEP", 16)


def train(process_group, stand_in, run):
    """The loss after two steps, the names of the scores, and the waits and sorts in one step."""
    task, config = task_for(process_group, **run, max_steps=2)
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
    loss, scores, _, _ = train(ProcessGroup(torch.device("cpu")), stand_in, run)
    assert found == (pytest.approx(loss, rel=1e-3), scores, 0, 0)
