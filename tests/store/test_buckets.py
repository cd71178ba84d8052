"""Graphs and runs in a real MinIO, also when it, the network or the cache's disk fails."""

import json
import shutil
import subprocess
import sys
import threading
from itertools import count
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest

import graphfill
from graphfill import Graph, GraphfillError, InputError
from graphfill.models.supervised.classifier import ClassifierObjective
from graphfill.runtime.files import location
from graphfill.runtime.files.location import Location
from graphfill.store import arrays
from graphfill.store.manifest import generations
from tests.servers import Proxy, s3_environment, started, wait_for
from tests.tables import shop

FEATURES = 3000 * 32 * 4
TIGHT = {"memory": FEATURES // 4, "cache_size": FEATURES // 4}
SETTINGS = {"task": "classify", "model": "sage", "max_steps": 4, "split": "0.8,0.02,0.02"}


def generate(out=None):
    with patch.object(arrays, "BLOCK_BYTES", 1 << 16):
        return Graph.generate(3000, 6000, 32, missing=0.1, parts=2, out=out)


def loss(graph, **settings):
    return graphfill.train(graph, device="cpu", **SETTINGS | settings).metrics["final_loss"]


def command(graph, out, *flags):
    flags += tuple(f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items())
    return [sys.executable, "-m", "graphfill", "train", graph, "--out", out, "--device=cpu", *flags]


def cached(folder):
    return sum(512 * path.stat().st_blocks for path in folder.glob("blocks/*.copy"))


@pytest.fixture(scope="module")
def right():
    return loss(generate())


@pytest.fixture(scope="module")
def url(minio):
    return generate(minio.folder()).url


@pytest.fixture
def proxy(minio, url):
    with Proxy(minio).running() as running:
        yield running


def test_tables_graph_run_and_output_all_in_a_bucket(bucket, cli):
    for name, table in zip(("edges", "nodes"), shop()):
        with (file := Location.of(f"{bucket}/{name}.parquet")).fs.open(file.path, "wb") as stream:
            pq.write_table(table, stream)
    tables = ["--edges", f"{bucket}/edges.parquet", "--nodes", f"{bucket}/nodes.*"]
    for _ in range(2):  # the second time, each finds its work done
        cli("import", f"{bucket}/graph", *tables)
        cli("partition", f"{bucket}/graph", "--parts", 3)
        cli("train", f"{bucket}/graph", "--out", f"{bucket}/run", "--max-steps", 5)
        cli("predict", f"{bucket}/run", "--out", f"{bucket}/out.parquet")
    local = graphfill.train(Graph.from_tables(*shop(), parts=3), max_steps=5)
    assert pq.read_table(Location.of(f"{bucket}/out.parquet").open()) == local.predict()
    names = {child.name for child in Location.of(bucket).children()}
    assert names == {"edges.parquet", "nodes.parquet", "graph", "run", "out.parquet"}


def test_each_block_comes_once_and_then_from_the_disk(url, right, proxy, tmp_path):
    assert loss(url, cache_dir=tmp_path) == loss(url, cache_dir=tmp_path) == right
    assert len(proxy.reads) > 5 and set(proxy.reads.values()) == {1}


@pytest.mark.parametrize(
    "budgets", [TIGHT, {"cache_size": 0}, {"cache_size": 0, "memory": 1}], ids=str
)
def test_budgets_are_kept_and_change_no_result(url, right, tmp_path, budgets):
    assert loss(url, cache_dir=tmp_path, **budgets) == right
    assert cached(tmp_path) <= 1.1 * budgets["cache_size"]


@pytest.mark.parametrize("settings", [{}, {"task": "link"}], ids=str)
def test_every_kind_of_column_streams(bucket, settings):
    with patch.object(arrays, "BLOCK_BYTES", 1 << 13):
        graphs = [Graph.from_tables(*shop(200), out=out) for out in (None, bucket)]
    local, streamed = (
        graphfill.train(graph, max_steps=2, device="cpu", cache_size=0, memory=1, **settings)
        for graph in graphs
    )
    assert streamed.metrics["test"] == local.metrics["test"]


def test_a_few_predictions_read_only_the_blocks_that_they_need(minio, tmp_path):
    with patch.object(arrays, "BLOCK_BYTES", 1 << 14):
        graph = Graph.generate(3000, 6000, 32, out=minio.folder())
    run = graphfill.train(graph, **SETTINGS | {"model": "mlp"})
    with Proxy(minio).running() as proxy:
        assert len(run.predict(ids=["7"], cache_dir=tmp_path)) == 1
    assert len(proxy.reads) == 1


def test_idle_graphs_make_way_in_the_cache(url, right, minio, tmp_path):
    other = generate(minio.folder())
    for graph in (url, other.url):
        subprocess.run(
            command(
                graph,
                tmp_path / "run",
                "--overwrite",
                f"--cache-dir={tmp_path}",
                "--cache-size=600kB",
            ),
            check=True,
        )
    copies = [path.name for path in tmp_path.glob("blocks/*column0.values.copy")]
    assert copies == [f"{other.stored.manifest.generation}-column0.values.copy"]
    assert FEATURES < cached(tmp_path) <= 640_000


def test_a_damaged_cache_is_fetched_again(url, right, tmp_path):
    loss(url, cache_dir=tmp_path)
    for path in tmp_path.glob("blocks/*.copy"):
        with path.open("r+b") as file:
            file.write(b"harm")
    assert loss(url, cache_dir=tmp_path) == right


HARMS = {
    "error": lambda status, body: (503, b"<Error><Code>SlowDown</Code></Error>"),
    "strange error": lambda status, body: (502, b"<html>Bad gateway</html>"),
    "short": lambda status, body: (status, body[:-5]),
    "flipped": lambda status, body: (status, bytes([body[0] ^ 4]) + body[1:]),
}


@pytest.mark.parametrize("harm", HARMS)
def test_bad_replies_are_fetched_again(url, right, proxy, tmp_path, harm):
    replies = count()
    proxy.harm = lambda *reply: HARMS[harm](*reply) if next(replies) in (0, 1, 7) else reply
    assert loss(url, cache_dir=tmp_path) == right
    assert max(proxy.reads.values()) > 1


@pytest.mark.parametrize("harm", ["short", "flipped"])
def test_a_block_that_stays_bad_is_named_and_not_cached(url, right, proxy, tmp_path, harm):
    proxy.harm = HARMS[harm]
    with pytest.raises(InputError, match=r"\.values is damaged: block 0"):
        loss(url, cache_dir=tmp_path)
    proxy.harm = lambda *reply: reply
    assert loss(url, cache_dir=tmp_path) == right


def test_a_server_that_keeps_failing_ends_the_run(url, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(location, "RETRY_SECONDS", 0.3)
    proxy.harm = lambda status, body: (400, b"<Error><Code>Broken</Code></Error>")
    with pytest.raises(GraphfillError, match=r"s3://tests/.*values failed for"):
        loss(url, cache_dir=tmp_path)


def test_a_run_outlasts_a_stopped_server(url, minio, right, tmp_path):
    sample = ClassifierObjective.step
    stopped = threading.Timer(4, minio.start)

    def step(task, number):
        if number == 2:
            minio.stop()
            stopped.start()
        return sample(task, number)

    with patch.object(ClassifierObjective, "step", step):
        assert loss(url, cache_dir=tmp_path, **TIGHT) == right
    stopped.join()


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials_are_named_as_the_cause(url, bucket, cli, name):
    with s3_environment(**{name: "hunter2hunter2"}):
        for arguments in (
            ["info", url],
            ["generate", bucket, "--nodes=9", "--edges=9", "--attributes=1"],
        ):
            said = cli(*arguments, status=2)
            assert "credentials" in said and "hunter2" not in said


def test_a_bucket_is_never_made(minio, cli):
    said = cli("generate", "s3://slip/graph", "--nodes=9", "--edges=9", "--attributes=1", status=2)
    assert "no such bucket" in said


def test_two_runs_share_a_cache(url, right, proxy, tmp_path):
    commands = [command(url, tmp_path / name, "--cache-dir", tmp_path) for name in "ab"]
    with started(commands[0]) as first, started(commands[1]) as second:
        assert first.wait() == second.wait() == 0
    for name in "ab":
        assert json.loads((tmp_path / name / "metrics.json").read_text())["final_loss"] == right
    assert set(proxy.reads.values()) == {1}


def test_a_full_cache_disk_costs_only_speed(url, right, tmp_path):
    (small := tmp_path / "small").mkdir()
    mounted = [
        "unshare",
        "-m",
        "sh",
        "-c",
        f'mount -t tmpfs -o size=200k none {small} && "$@"',
        "-",
    ]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("needs Linux and root")
    flags = "--cache-dir", small, "--cache-size", "1GB"
    done = subprocess.run(
        [*mounted, *command(url, tmp_path, *flags)], capture_output=True, text=True
    )
    assert "Cannot cache in" in done.stderr and done.returncode == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["final_loss"] == right

    big = [
        sys.executable,
        "-m",
        "graphfill",
        "generate",
        tmp_path / "graph",
        *flags,
        "--memory=1MB",
    ]
    done = subprocess.run(
        [*mounted, *big, "--nodes=9000", "--edges=90000", "--attributes=9"],
        capture_output=True,
        text=True,
    )
    assert "0.2 MB free" in done.stderr and "--cache-dir" in done.stderr and done.returncode == 1


@pytest.mark.parametrize("remote", [False, True])
def test_an_import_killed_halfway_leaves_the_old_graph(tmp_path, bucket, cli, remote):
    root = Location.of(bucket if remote else tmp_path / "graph")
    old = generate(str(root)).stored.manifest
    arguments = [
        "generate",
        root,
        "--nodes=200000",
        "--edges=900000",
        "--attributes=128",
        "--overwrite",
    ]
    with started([sys.executable, "-m", "graphfill", *arguments]):
        wait_for(lambda: len(generations(root)) > 1)
    assert Graph.open(str(root)).stored.manifest == old
    cli("info", root)
    cli(*arguments)
    assert Graph.open(str(root)).info()["nodes"] == 200_000 and len(root.children()) == 2
