"""Graphs that do not fit: in the free memory, in a bucket's cache, and at 111M nodes.

`squeeze` needs Linux and 25 GB of disk, `peers` also `install-peers`, `sweeps` needs `minio` on the
path, and `huge` 45 GB of disk. The tables go into docs/planned-reads.md.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import measure
from benchmarks.reporting import markdown, processor, replace_section
from benchmarks.storage import ROOT, metrics
from graphfill import Graph
from graphfill.store.arrays import BLOCK_BYTES
from tests.network import enter_namespace

FREE_BYTES = 4.5e9
MODELS = {"SAT": [], "API-GNN": ["--task=classify"]}
SAGE = "--task=classify", "--model=sage", "--fanout=10,10", "--batch-size=256"


def ten_million(folder: Path) -> Graph:
    """It takes 7 GB."""
    if not (graph := folder / "10M").exists():
        Graph.generate(10**7, 2 * 10**8, 128, missing=0.02, parts=8, out=graph)
    return Graph.open(graph)


def train(graph: str, run: Path, steps: int, *flags: object) -> measure.Cost:
    steps_flags = "--max-steps", steps, "--patience=0", "--overwrite"
    return measure.graphfill("train", graph, "--out", run, *steps_flags, *flags)


def predict(run: Path, *flags: object) -> measure.Cost:
    return measure.graphfill("predict", run, "--out", f"{run}.parquet", "--overwrite", *flags)


def squeeze(folder: Path) -> str:
    graph, run, found = ten_million(folder), folder / "run", {}
    for holder in (nullcontext(), measure.leaving_free(FREE_BYTES)):
        with holder:
            for model, flags in MODELS.items():
                seconds = train(graph.url, run, 300, *flags).seconds
                loss = f"{metrics(run)['final_loss']:.6f}"
                found.setdefault(f"train {model}", []).append((seconds, loss))
                found.setdefault(f"predict {model}", []).append((predict(run).seconds, ""))
    rows = [
        [name, f"{roomy:.0f}", f"{tight:.0f}", f"{tight / roomy:.2f}", *losses]
        for name, pairs in found.items()
        for (roomy, tight), losses in [zip(*pairs)]
    ]
    header = ["command", "23 GB free, s", "4.5 GB free, s", "ratio", "loss, 23 GB", "loss, 4.5 GB"]
    return markdown(header, rows)


def peers(folder: Path) -> str:
    stored, rows = ten_million(folder).stored, []
    np.save(features := folder / "features.npy", stored.arrays["column0.values"].whole())
    arguments = ROOT / "benchmarks/peers/from_disk.py", stored.root / stored.manifest.generation
    with measure.leaving_free(FREE_BYTES):
        for name, peer in (("GraphBolt, `DiskBasedFeature`", "dgl"), ("PyG, memory map", "pyg")):
            cost = measure.measure([ROOT / ".peers" / peer / "bin/python", *arguments, features])
            rows.append([name, f"{json.loads(cost.said.splitlines()[-1])['rate']:,.0f}"])
    features.unlink()
    return markdown(["loader", "seeds/s"], rows)


def download_rate(graph: Graph) -> float:
    """Bytes a second, with as many blocks under way as a sweep has."""
    array = graph.stored.arrays["column0.values"]
    starts, began = range(0, min(array.spec.size, 10**9), BLOCK_BYTES), time.perf_counter()
    with ThreadPoolExecutor(12) as pool:
        sizes = pool.map(lambda at: len(array.file.read_range(at, at + BLOCK_BYTES)), starts)
        return sum(sizes) / (time.perf_counter() - began)


def sweeps(folder: Path) -> str:
    """GraphSAGE, with --cache-size and --memory each an eighth of the features."""
    from tests.servers import MinIO, delayed

    run, rows, steps = folder / "run", [], 100
    with (server := MinIO("minio", folder)).running():
        for millions, delays in ((1, (0, 0.03)), (4, (0,))):
            shape = millions * 10**6, millions * 10**7, 128
            url = Graph.generate(*shape, parts=4, out=server.folder()).url
            flags = *SAGE, "--split=0.8,0,0.00001", "--cache-dir", folder
            train(url, run, steps, *flags)
            roomy, eighth = metrics(run), f"{64 * millions}MB"
            for delay in delays:
                shutil.rmtree(folder / "blocks")
                with delayed(server, delay):
                    plain = download_rate(Graph.open(url))
                    train(url, run, steps, *flags, "--memory", eighth, "--cache-size", eighth)
                found = metrics(run)
                assert found["final_loss"] == roomy["final_loss"]
                fetched, used = found["bytes"]["bucket"], found["bytes"]["local"]
                # Less the two passes for the columns' statistics, and the survey's rows.
                features = 512 * shape[0]
                fetched, used = fetched - 2 * features, used + found["bytes"]["memory"] - features
                seconds = found["seeds"] / found["throughput"]["seeds_per_s"]
                rows.append(
                    [
                        f"{millions}M",
                        f"{delay * 1000:.0f}",
                        *(f"{size / steps / 1e6:.0f}" for size in (used, fetched)),
                        f"{fetched / used:.1f}",
                        *(f"{rate / 1e6:.0f}" for rate in (fetched / seconds, plain)),
                    ]
                )
                print(rows[-1], found["bytes"], file=sys.stderr)
    header = ["nodes", "delay, ms", "rows, MB a step", "fetched, MB a step", "ratio"]
    return markdown([*header, "MB/s in training", "MB/s, plain download"], rows)


def huge(folder: Path) -> str:
    graph, run, ids = folder / "111M", folder / "run", folder / "ids.parquet"
    shape = "--nodes", 111 * 10**6, "--edges", 16 * 10**8, "--attributes=128", "--dtype=int8"
    costs = {
        "generate": measure.graphfill("generate", graph, *shape, "--missing=0.02", "--parts=8")
    }
    stored, rates = Graph.open(graph).stored, {}
    stable_ids = stored.topology.stable_ids
    asked = {"SAT": np.sort(stable_ids[~stored.known(0)]), "API-GNN": stable_ids}
    for model, flags in MODELS.items():
        pq.write_table(pa.table({"id": asked[model][: 10**6]}), ids)
        costs[f"train {model}"] = train(graph, run, 500, *flags)
        rates[f"train {model}"] = f"{metrics(run)['throughput']['seeds_per_s']:,.0f}"
        costs[f"predict {model}"] = predict(run, "--ids", ids)
    rows = [
        [
            name,
            f"{c.seconds:.0f}",
            f"{c.peak / 1e9:.1f}",
            f"{c.disk / 1e9:.1f}",
            rates.get(name, ""),
        ]
        for name, c in costs.items()
    ]
    return markdown(["command", "seconds", "memory, GB", "disk, GB", "seeds/s"], rows)


PARTS = {part.__name__: part for part in (squeeze, peers, sweeps, huge)}

if __name__ == "__main__":
    enter_namespace()  # where that is allowed, no server can reach beyond this machine
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*PARTS], default=[*PARTS])
    arguments = parser.parse_args()
    print(processor(), "\n")
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            print(table := PARTS[part](Path(scratch)), flush=True)
        replace_section(ROOT / "docs/planned-reads.md", part, table)
