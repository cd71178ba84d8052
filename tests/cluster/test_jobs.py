"""Ray jobs on two nodes, with token authentication."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import graphfill
from graphfill import Graph

pytestmark = pytest.mark.cluster
AWKWARD = 'it\'s a "run" $HOME; `id`'


@pytest.fixture(scope="module")
def graph(minio):
    return Graph.generate(600, 2400, 8, parts=2, out=minio.folder())


def submit(nodes, *command, cwd=None, **environment):
    arguments = [
        sys.executable,
        "-m",
        "graphfill",
        "submit",
        "--address",
        nodes.dashboard,
        "--",
        *command,
    ]
    return subprocess.run(
        arguments, capture_output=True, text=True, cwd=cwd, env=os.environ | environment
    )


def test_a_job_trains_the_users_model_from_a_bucket(nodes, graph, bucket, tmp_path):
    sent = "\nimport graphfill\nassert 'runtime_resources' in graphfill.__file__"
    (tmp_path / "only_here.py").write_text(
        (Path(__file__).parents[1] / "own_models.py").read_text() + sent
    )
    (tmp_path / "flags.yaml").write_text(
        "task: classify\nmodel: only_here:Named\nworkers: 2:2\nmax_steps: 3"
    )
    done = submit(
        nodes,
        "train",
        graph.url,
        "--out",
        f"{bucket}/{AWKWARD}",
        "--config",
        "flags.yaml",
        cwd=tmp_path,
    )
    assert done.returncode == 0 and done.stdout.startswith("Test scores"), done.stderr
    run = graphfill.Run.open(f"{bucket}/{AWKWARD}")
    assert (run.config.model, run.metrics["workers"]) == ("only_here:Named", 2)


def test_a_failing_jobs_message_and_status_reach_the_submitter(nodes, bucket):
    done = submit(nodes, "info", bucket)
    assert (done.returncode, done.stdout) == (2, "") and f"{bucket} does not exist" in done.stderr


def test_a_wrong_token_is_named_and_not_repeated(nodes, graph):
    done = submit(nodes, "info", graph.url, RAY_AUTH_TOKEN="hunter2")
    assert done.returncode == 2 and "RAY_AUTH_TOKEN" in done.stderr and "hunter2" not in done.stderr


def test_plain_ray_job_submit_works_too(nodes, graph, bucket):
    ray = Path(sys.executable).with_name("ray")
    command = ["graphfill", "train", graph.url, "--out", bucket, "--max-steps", "3"]
    subprocess.run(
        [ray, "job", "submit", "--address", nodes.dashboard, "--", *command],
        check=True,
        capture_output=True,
    )
    assert graphfill.Run.open(bucket).metrics["steps"] == 3
