"""Eight workers on four Ray nodes, each in a network namespace with a cache of its own.

It takes several minutes and 12 GB of memory, so only `pytest -m machines` runs it.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import graphfill
from graphfill import Graph
from graphfill.runtime.files.location import Location
from graphfill.runtime.random import key
from graphfill.sampler.samplers import sample_neighbors
from tests.network import enter_namespace
from tests.servers import MinIO, needs, started, wait_for

pytestmark = pytest.mark.machines
HEAD, PORT, WORKERS, WIDTH, BATCH, FANOUTS = "10.77.0.1", 6379, 8, 32, 2048, [15, 10]
SETTINGS = {"task": "classify", "max_steps": 40, "batch_size": BATCH, "dropout": 0, "patience": 0}
BIN = Path(sys.executable).parent


def shell(command):
    subprocess.run(command, shell=True, check=True)


class Machines:
    """The head is in this test's namespace, with a bridge that leads only to the other nodes."""

    def __init__(self, stack, folder):
        self.stack, self.folder, self.nodes = stack, folder, []
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = os.environ | {
            "HOME": str(folder),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "240",
            "GLOO_SOCKET_IFNAME": "lan",
        }

    def add(self):
        number = len(self.nodes) + 1
        address = f"10.77.0.{number}"
        ray = "ray start --block --num-cpus 2 --object-store-memory 200000000"
        ray += f" --node-ip-address {address}"
        if address == HEAD:
            command = ["sh", "-c", f"exec {ray} --head --port {PORT} --include-dashboard false"]
        else:
            link = f"ip link set lo up; ip addr add {address}/24 dev lan; ip link set lan up"
            script = f"echo; read linked; {link}; exec {ray} --address {HEAD}:{PORT}"
            command = ["unshare", "-n", "sh", "-c", script]
        environment = self.environment | {"XDG_CACHE_HOME": str(self.folder / address)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        node = self.stack.enter_context(started(command, env=environment, **pipes))
        self.stack.callback(lose, node)
        if address != HEAD:
            node.stdout.readline()
            shell(f"ip link add v{number} type veth peer name lan netns {node.pid}")
            shell(f"ip link set v{number} master lan up")
            print(file=node.stdin, flush=True)
        assert any("Ray runtime started" in line for line in node.stdout)
        self.nodes.append(node)

    def train(self, graph, run, workers):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
        flags += f"--workers={workers}", f"--address={HEAD}:{PORT}", "--checkpoint-every=0"
        command = [sys.executable, "-m", "graphfill", "train", graph.url, "--out", run, *flags]
        return started([*command, "--memory=20kB"], env=self.environment, stderr=None)


def lose(node):
    with suppress(psutil.NoSuchProcess):
        for process in [*psutil.Process(node.pid).children(recursive=True), node]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)


def metrics_of(run):
    return json.loads(Location.of(f"{run}/metrics.json").read_bytes())


def predicted_traffic(graph):
    """The bytes between workers in a step, by the formula of docs/sizing.md."""
    topology, total = graph.stored.topology, 0
    seeds = np.sort(np.random.default_rng(0).choice(topology.nodes, BATCH, replace=False))
    bounds = graph.stored.manifest.bounds
    for rank, shard in enumerate(np.split(seeds, WORKERS)):
        subgraph = sample_neighbors(topology, shard, FANOUTS, key(rank))
        nodes = subgraph.nodes.numpy()
        is_remote = (nodes < bounds[rank]) | (nodes >= bounds[rank + 1])
        total += is_remote.sum() * (4 * WIDTH + 5)
        for block in subgraph.blocks:
            sampled = block.indptr.diff().numpy()
            total += 8 * sampled[is_remote[: len(sampled)]].sum()
    return total


def test_eight_workers_take_one_workers_steps_and_outlive_a_node(tmp_path):
    if not enter_namespace():
        pytest.skip("needs Linux and root")
    shell(f"ip link add lan type bridge && ip addr add {HEAD}/24 dev lan && ip link set lan up")
    with ExitStack() as stack:
        stack.enter_context((minio := MinIO(needs("minio"), tmp_path, HEAD)).running())
        graph = Graph.generate(200_000, 2_000_000, WIDTH, parts=WORKERS, out=minio.folder())
        alone = graphfill.train(graph, cache_dir=str(tmp_path), device="cpu", **SETTINGS).metrics
        machines = Machines(stack, tmp_path)
        for _ in range(4):
            machines.add()

        with machines.train(graph, run := minio.folder(), WORKERS) as command:
            assert command.wait() == 0
        whole, predicted = metrics_of(run), predicted_traffic(graph)
        print(alone["final_loss"], whole["final_loss"], whole["remote_bytes_per_step"], predicted)
        assert whole["final_loss"] == pytest.approx(alone["final_loss"], rel=1e-4)
        assert whole["remote_bytes_per_step"] == pytest.approx(predicted, rel=0.2)
        copies = list(tmp_path.glob("10.77.*/graphfill/blocks/*-neighbors.copy"))
        assert len(copies) == 4 and all(512 * c.stat().st_blocks < c.stat().st_size for c in copies)

        with machines.train(graph, run := minio.folder(), f"6:{WORKERS}") as command:
            wait_for(lambda: Location.of(f"{run}/checkpoints").exists(), 600)
            lose(machines.nodes[-1])
            assert command.wait() == 0
        broken = metrics_of(run)
        print(broken["final_loss"], broken["resumed_from_step"], broken["restarts"])
        assert broken["workers"] == 6 and broken["resumed_from_step"] > 0
        assert broken["final_loss"] == pytest.approx(alone["final_loss"], rel=1e-3)
