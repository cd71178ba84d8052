"""Neighbour sampling beside pyg-lib and GraphBolt, and Cora from start to finish, on one core."""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import chain, combinations
from pathlib import Path

import numpy as np

import graphfill
from benchmarks.reporting import markdown, processor
from graphfill.store.topology import Topology

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "DGLBACKEND": "pytorch"}
SAMPLERS = Path(__file__).with_name("samplers.py")
ROUNDS = 3


def actors(data: Path) -> Topology:
    """Each line lists one film's actors, and all of them are linked."""
    with gzip.open(data / "raw/actors/actor.dat.gz", "rt") as lines:
        films = [[int(actor) for actor in line.split()] for line in lines]
    names = np.unique(np.fromiter(chain(*films), np.int32))
    pairs = np.fromiter(chain(*(combinations(film, 2) for film in films)), (np.int32, 2))
    return Topology.from_edges(*names.searchsorted(pairs).T, len(names))


def sampling(topology: Topology, pythons: dict[str, Path], seconds: float) -> dict[str, np.ndarray]:
    """Each sampler's median edges and seeds per second. They take turns, to share any noise."""
    rates: dict[str, list[list[float]]] = {name: [] for name in pythons}
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/indptr.npy", topology.indptr)
        np.save(f"{folder}/neighbors.npy", topology.neighbors)
        for _ in range(ROUNDS):
            for name, python in pythons.items():
                command = [python, SAMPLERS, name, folder, str(seconds)]
                said = subprocess.check_output(command, env=ONE_THREAD, text=True)
                rates[name].append([float(word) for word in said.split()[-2:]])
    return {name: np.median(found, axis=0) for name, found in rates.items()}


def cora(data: Path) -> list[str]:
    """The second of two whole commands, so that the kernels are compiled."""
    graph = graphfill.Graph.from_npz(data / "cora.npz")
    core = str(min(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory() as run:
        command = ["taskset", "-c", core, sys.executable, "-m", "graphfill", "train", graph.url]
        command += ["--out", run, "--overwrite", "--split", "0.4,0.1,0.5", "--device", "cpu"]
        for _ in range(2):
            started = time.perf_counter()
            subprocess.run(command, env=ONE_THREAD, check=True, capture_output=True)
        elapsed = time.perf_counter() - started
        metrics = json.loads(Path(run, "metrics.json").read_text())
    return [f"{elapsed:.1f}", metrics["steps"], f"{metrics['test']['recall@10']:.4f}"]


def main(data: Path, peers: Path, seconds: float) -> None:
    pythons = {
        "graphfill": Path(sys.executable),
        "pyg-lib": peers / "pyg/bin/python",
        "graphbolt": peers / "dgl/bin/python",
    }
    generated = graphfill.Graph.generate(1_000_000, 20_000_000, 0).stored.topology
    rows = []
    for name, topology in (("actors", actors(data)), ("generated", generated)):
        rates = sampling(topology, pythons, seconds)
        for unit, scale, (ours, *others) in zip(
            ("M edges/s", "k seeds/s"), (1e6, 1e3), zip(*rates.values())
        ):
            figures = [f"{rate / scale:.1f}" for rate in (ours, *others)]
            rows.append(
                [
                    f"{name}, {topology.edges / 1e6:.0f}M edges",
                    unit,
                    *figures,
                    f"{ours / max(others):.1f}",
                ]
            )
    print(processor(), "\n")
    print(markdown(["graph", "unit", *pythons, "over the faster peer"], rows, words=2))
    print(markdown(["Cora, seconds", "steps", "test Recall@10"], [cora(data)], words=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real graphs")
    parser.add_argument("--peers", type=Path, default=".peers", help="see install-peers")
    parser.add_argument("--seconds", type=float, default=2, help="for each sampler and round")
    main(**vars(parser.parse_args()))
