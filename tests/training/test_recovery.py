"""One worker that is killed, stopped, hung or diverging."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from unittest.mock import patch

import pytest

import graphfill
from graphfill import Graph, GraphfillError, InputError
from graphfill.errors import Stalled
from graphfill.models.sat.objective import SatObjective
from graphfill.tasks.complete.task import Completion
from graphfill.training import monitor
from graphfill.training.loop import Loop
from graphfill.training.state import TrainState
from tests.servers import started
from tests.tables import shop

SETTINGS = {"max_steps": 60, "walks": 32, "context": 8, "device": "cpu", "cpus": 1}
# The process imports and compiles once, and then forks a run for each line that it reads.
FORKING = """
import json, os, sys, graphfill
graph, settings = sys.argv[1], json.loads(sys.argv[2])
graphfill.train(graph, **settings | {"max_steps": 1})
for line in sys.stdin:
    if not (child := os.fork()):
        graphfill.train(graph, out=line.strip(), checkpoint_every=0, **settings)
        os._exit(0)
    print(child, flush=True)
    print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.fixture(scope="module")
def unbroken(sets):
    return graphfill.train(sets, **SETTINGS)


def saved_steps(run):
    return sorted(int(file.name.split("-")[1][4:]) for file in run.glob("checkpoints/[!.]*"))


def interrupted(graph, out, after, **settings):
    """A run that fails once it has taken so many steps, with a checkpoint for each."""
    train_step = Loop._train_step

    def failing(loop, step):
        if loop.log.steps == after:
            raise KeyboardInterrupt
        return train_step(loop, step)

    with patch.object(Loop, "_train_step", failing), pytest.raises(KeyboardInterrupt):
        graphfill.train(graph, out=out, checkpoint_every=0, **settings)


def assert_same_run(resumed, unbroken):
    assert resumed.history == unbroken.history
    assert resumed.metrics["final_loss"] == unbroken.metrics["final_loss"]
    assert resumed.metrics["test"] == unbroken.metrics["test"]


@pytest.mark.cluster
def test_twenty_runs_killed_at_random_all_resume_to_the_same_loss(sets, unbroken, tmp_path):
    rng, torn = random.Random(0), 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with started(
        [sys.executable, "-c", FORKING, sets.url, json.dumps(SETTINGS)], **pipes
    ) as parent:
        for number in range(20):
            print(run := tmp_path / str(number), file=parent.stdin)
            child = int(parent.stdout.readline())
            step = rng.randrange(1, 45)
            while max(saved_steps(run), default=0) < step:
                time.sleep(0.001)
            if number % 2:
                time.sleep(rng.random() / 100)
            else:  # in the middle of a checkpoint
                while not any(run.glob("checkpoints/.*")) and not (run / "run.json").exists():
                    pass
            os.kill(child, signal.SIGKILL)
            parent.stdout.readline()
            torn += any(run.glob("checkpoints/.*"))

            resumed = graphfill.train(sets, out=run, **SETTINGS)
            assert resumed.metrics["resumed_from_step"] >= step
            assert_same_run(resumed, unbroken)
            assert not (run / "checkpoints").exists()
    assert torn


@pytest.mark.parametrize("task", ["classify", "link"])
def test_other_tasks_resume_from_a_bucket(task, bucket):
    graph = Graph.from_tables(*shop(), label="brand")
    settings = {"task": task, "max_steps": 25, "device": "cpu"}
    interrupted(graph, bucket, 22, **settings)
    resumed = graphfill.train(graph, out=bucket, **settings)
    whole = graphfill.train(graph, **settings)
    assert resumed.metrics["resumed_from_step"] == 22
    assert_same_run(resumed, whole)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(sets, unbroken, tmp_path, caplog):
    interrupted(sets, tmp_path, 30, **SETTINGS)
    newest = max(tmp_path.glob("checkpoints/*"))
    newest.write_bytes(newest.read_bytes()[:-9])
    resumed = graphfill.train(sets, out=tmp_path, overwrite=True, **SETTINGS)
    assert resumed.metrics["resumed_from_step"] == 29 and newest.name in caplog.text
    assert_same_run(resumed, unbroken)


def test_other_inputs_do_not_resume(sets, tmp_path):
    interrupted(sets, tmp_path, 3, **SETTINGS)
    with pytest.raises(InputError, match="unfinished run with another --seed"):
        graphfill.train(sets, out=tmp_path, seed=1, **SETTINGS)
    with pytest.raises(InputError, match="unfinished run with another graph"):
        graphfill.train(
            Graph.generate(600, 2400, 120, sparse=True, missing=0.2, seed=1),
            out=tmp_path,
            **SETTINGS,
        )
    assert saved_steps(tmp_path) == [2, 3]
    anew = graphfill.train(sets, out=tmp_path, seed=1, overwrite=True, **SETTINGS)
    assert anew.metrics["resumed_from_step"] == 0


def test_sigterm_leaves_a_checkpoint_and_the_series(sets, unbroken, tmp_path):
    advance = TrainState.advance

    def terminated(state):
        advance(state)
        if state.log.steps == 7:
            signal.raise_signal(signal.SIGTERM)

    with (
        patch.object(TrainState, "advance", terminated),
        pytest.raises(GraphfillError, match="SIGTERM after step 7"),
    ):
        graphfill.train(sets, out=tmp_path, **SETTINGS)
    assert saved_steps(tmp_path) == [7] and any(tmp_path.glob("series/*.om"))
    assert_same_run(graphfill.train(sets, out=tmp_path, **SETTINGS), unbroken)


def test_a_nan_stops_the_run_and_reaches_no_checkpoint(sets, unbroken, tmp_path):
    advance = TrainState.advance

    def diverging(state):
        advance(state)
        if state.log.steps == 5:
            next(state.model.parameters()).data.fill_(float("nan"))

    for every, cause in (
        (0, "weights are not finite at step 5"),
        (99, r"term \w+ is not finite at step 6"),
    ):
        with (
            patch.object(TrainState, "advance", diverging),
            pytest.raises(GraphfillError, match=cause),
        ):
            graphfill.train(sets, out=tmp_path, checkpoint_every=every, **SETTINGS)
    assert saved_steps(tmp_path) == [3, 4]
    assert_same_run(graphfill.train(sets, out=tmp_path, **SETTINGS), unbroken)


def test_a_hung_worker_stops_the_run(sets, unbroken, tmp_path):
    step = SatObjective.step

    def hanging(objective, number):
        time.sleep(60 * (number == 4))
        return step(objective, number)

    with (
        patch.object(SatObjective, "step", hanging),
        pytest.raises(Stalled, match=r"Worker 0 .* after step 4.*'data'"),
    ):
        graphfill.train(sets, out=tmp_path, checkpoint_every=0, stall_timeout=2, **SETTINGS)
    assert saved_steps(tmp_path) == [3, 4]


def test_a_worker_that_hangs_while_scoring_stops_the_run(sets, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "LEAST_TIMEOUT", 0)
    monkeypatch.setattr(Completion, "evaluate", lambda _: time.sleep(60))
    with pytest.raises(Stalled, match=r"Worker 0 .*'score'"):
        graphfill.train(sets, out=tmp_path, stall_timeout=2, **SETTINGS | {"max_steps": 2})


def test_sigterm_promises_a_resume_only_where_there_is_one(tmp_path):
    advance = TrainState.advance

    def terminated(state):
        advance(state)
        signal.raise_signal(signal.SIGTERM)

    for run in (None, tmp_path):
        with (
            patch.object(TrainState, "advance", terminated),
            pytest.raises(GraphfillError) as caught,
        ):
            graphfill.fill(*shop(40), run=run, **SETTINGS)
        assert ("resumes" in str(caught.value)) == (run is not None)
