"""Workers, actors and nodes that are lost in the middle of a run."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from unittest.mock import patch

import psutil
import pytest

import graphfill
from graphfill import Graph, GraphfillError
from graphfill.errors import Stalled
from graphfill.runtime.files.location import Location
from tests.servers import wait_for

pytestmark = pytest.mark.cluster
SETTINGS = {
    "task": "classify",
    "model": "sage",
    "max_steps": 60,
    "patience": 0,
    "dropout": 0,
    "device": "cpu",
}


@pytest.fixture(scope="module")
def graph(minio):
    return Graph.generate(2000, 8000, 16, parts=2, out=minio.folder())


@pytest.fixture(scope="module")
def unbroken(graph):
    return graphfill.train(graph, **SETTINGS).metrics["final_loss"]


def processes(title):
    """Ours alone: those under this process."""
    found = []
    for one in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # it has ended meanwhile
            if f"ray::{title}" in " ".join(one.cmdline()):
                found.append(one)
    return found


def step_of(run):
    folder = Location.of(f"{run}/checkpoints")
    return int(folder.children()[-1].name.split("-")[1][4:]) if folder.exists() else 0


def disturbed(graph, run, harms, **settings):
    """Each harm is done once the run has gone on for some steps since the last."""
    with ThreadPoolExecutor(1) as pool:
        settings = SETTINGS | {"checkpoint_every": 0, "memory": "20kB"} | settings
        running = pool.submit(graphfill.train, graph, out=run, **settings)
        step = 0
        for harm in harms:
            wait_for(lambda after=step: running.done() or step_of(run) > after + 8, 600)
            harm()
            step = step_of(run)
        return running.result().metrics


@pytest.mark.parametrize("victim", ["RayTrainWorker", "PartitionActor"])
def test_a_run_outlives_a_killed_process(nodes, graph, unbroken, bucket, victim):
    metrics = disturbed(graph, bucket, [lambda: processes(victim)[-1].kill()], workers=2)
    assert (metrics["restarts"], metrics["steps"], metrics["workers"]) == (1, 60, 2)
    assert metrics["resumed_from_step"] > 8 and metrics["seeds"] > 0
    assert metrics["final_loss"] == pytest.approx(unbroken, rel=1e-3)


def test_a_hung_worker_stops_the_run_and_one_worker_resumes_it(nodes, graph, unbroken, bucket):
    frozen = []

    def freeze():
        frozen.append(processes("RayTrainWorker")[-1])
        frozen[0].suspend()

    try:
        with pytest.raises(Stalled, match=r"Worker \d on .* is hung"):
            disturbed(graph, bucket, [freeze], workers=2, stall_timeout=8)
    finally:
        for process in frozen:
            if process.is_running():
                process.kill()
    metrics = graphfill.train(graph, out=bucket, **SETTINGS).metrics
    assert metrics["resumed_from_step"] > 8
    assert metrics["final_loss"] == pytest.approx(unbroken, rel=1e-3)


def test_sigterm_makes_all_workers_stop_at_one_checkpoint(nodes, graph, bucket):
    def report(progress):
        if progress.step > 3:
            os.kill(os.getpid(), signal.SIGTERM)

    with (
        patch("graphfill.api.training.showing_steps", lambda *_: nullcontext(report)),
        pytest.raises(GraphfillError, match="SIGTERM after step") as caught,
    ):
        graphfill.train(graph, out=bucket, workers=2, **SETTINGS | {"max_steps": 3000})
    assert f"step {step_of(bucket)}." in str(caught.value)


def test_an_elastic_run_outlives_a_node(nodes, graph, unbroken, bucket):
    (other,) = nodes.cluster.worker_nodes
    lose = partial(nodes.cluster.remove_node, other, allow_graceful=False)
    metrics = disturbed(graph, bucket, [lose], workers="1:2")
    assert metrics["workers"] == 1 and metrics["restarts"] >= 1
    assert metrics["final_loss"] == pytest.approx(unbroken, rel=1e-3)
