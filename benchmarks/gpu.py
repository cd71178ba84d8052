"""The GPU tests, and then training beside PyG's layers on the same device.

It uses generated graphs, and needs neither Ray nor the real ones.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks import graphs, measure
from benchmarks.reporting import markdown
from graphfill import Graph
from graphfill.api.workers import single_worker
from graphfill.config import Resources, TrainConfig
from graphfill.tasks import TASKS
from graphfill.training.job import time_steps

ROOT = Path(__file__).parents[1]
TESTS = ["tests/gpu", "tests/ops"]
SAGE = {"task": "classify", "model": "sage", "fanout": "15,10,5", "hidden": 256, "dropout": 0}
# Each has its settings, its peer's job and settings, and whether it runs on the large graph.
CASES = {
    "GraphSAGE": (SAGE, "sage", {"hidden": 256}, True),
    "GraphSAGE, bfloat16": (SAGE | {"precision": "bfloat16"}, None, {}, True),
    "API-GNN": ({"task": "classify"}, "api_gnn", {}, True),
    "SAT, sage": ({"encoder": "sage"}, "sat", {}, False),
    "SAT, walk": ({}, None, {}, True),
}


def ours(graph: Graph, device: str, steps: int, settings: dict) -> dict:
    config = TrainConfig(max_steps=steps, batch_size=1024, **settings)
    config = TASKS[config.task].resolve(graph.stored, config)
    with single_worker(graph.stored, config, Resources(device=device)) as worker:
        found = time_steps(config, worker)
    torch.cuda.empty_cache()
    return found


def peer(job: str, file: Path, **settings: object) -> float:
    command = [
        sys.executable,
        ROOT / "benchmarks/peers/with_pyg.py",
        job,
        file,
        json.dumps(settings),
    ]
    return json.loads(measure.measure(command).said.splitlines()[-1])["rate"]


def main(device: str, scale: float, steps: int, tests: bool) -> None:
    if tests:
        subprocess.run([sys.executable, "-m", "pytest", "-q", *TESTS], cwd=ROOT, check=True)
    rows, has_loader = [], find_spec("pyg_lib") or find_spec("torch_sparse")
    with tempfile.TemporaryDirectory() as folder:
        sizes = {True: (2_400_000, 62_000_000), False: (500_000, 10_000_000)}
        made = {
            large: Graph.generate(*(int(n * scale) for n in size), 100)
            for large, size in sizes.items()
        }
        for large, graph in made.items():
            graphs.save_for_peers(
                graph, Path(folder, f"{large}.npz"), [0.8, min(0.1, 0.0001 / scale), 0]
            )
        for name, (settings, job, more, large) in CASES.items():
            found = ours(made[large], device, steps, settings)
            file = Path(folder, f"{large}.npz")
            seconds, rate = found["stage_seconds_per_step"], found["seeds_per_s"]
            peers = [
                peer(job, file, steps=steps if ready else 12, device=device, ready=ready, **more)
                if job and (ready or has_loader)
                else None
                for ready in (True, False)
            ]
            figures = [
                text
                for other in peers
                for text in ([f"{other:,.0f}", f"{rate / other:.2f}"] if other else ["", ""])
            ]
            waiting = seconds["data"] * rate / 1024
            rows.append(
                [
                    name,
                    f"{made[large].info()['nodes']:,}",
                    f"{rate:,.0f}",
                    f"{waiting:.0%}",
                    *figures,
                ]
            )
    print(torch.cuda.get_device_name() if device != "cpu" else "CPU", "\n")
    header = [
        "model",
        "nodes",
        "seeds/s",
        "waiting for data",
        "PyG, batches ready",
        "ratio",
        "PyG's loader",
        "ratio",
    ]
    print(markdown(header, rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1, help="of the graphs: 1 is 2.4M nodes")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--no-tests", dest="tests", action="store_false")
    main(**vars(parser.parse_args()))
