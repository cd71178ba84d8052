"""Graphs beyond memory: budgets, buckets, remote reads and the streaming partitioner.

`partitions` needs `install-peers`, `bucket` needs `minio` on the path, and `budget` about 25 GB of
disk. The tables go into docs/.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import graphfill
from benchmarks import measure
from benchmarks.graphs import actors, with_features
from benchmarks.reporting import markdown, processor, replace_section
from graphfill.runtime.sparse import spans
from graphfill.store import partition, writer
from tests.network import enter_namespace

STEPS = 100
LONG_WALKS = "--walks=1024", "--context=128"  # four times the default for such graphs
ROOT = Path(__file__).parents[1]
METIS = ROOT / "benchmarks/peers/with_metis.py", ROOT / ".peers/metis/lib/libmetis.so"


def metrics(run: Path) -> dict:
    return json.loads((run / "metrics.json").read_text())


def write_edges(graph: Path, file: Path) -> None:
    topology = graphfill.Graph.open(graph).stored.topology
    with pq.ParquetWriter(file, pa.schema({"source": pa.int64(), "target": pa.int64()})) as parquet:
        for start, stop in spans(topology.indptr, 1 << 21):
            indptr = topology.indptr[start : stop + 1]
            sources = topology.stable_ids[start:stop].repeat(np.diff(indptr))
            targets = topology.stable_ids[topology.neighbors[indptr[0] : indptr[-1]]]
            once = np.random.default_rng(start).permutation(np.flatnonzero(sources < targets))
            parquet.write_table(pa.table([sources[once], targets[once]], schema=parquet.schema))


def budget(data: Path, folder: Path) -> str:
    """Each stage on 10M nodes and on 1M, with the same number of steps for each edge."""
    costs: dict[str, list[measure.Cost]] = {}
    for size in (1, 10):
        graph = folder / "graph"
        edges = folder / "edges.parquet"
        out = folder / "out.parquet"
        shape = "--nodes", size * 10**6, "--edges", size * 2 * 10**7, "--attributes", 128
        training = "--max-steps", size * 30, "--patience", 0, "--split", "0.8,0.001,0.001"
        stages = {
            "generate": ["generate", graph, *shape, "--missing", 0.02, "--parts", 8],
            "import from Parquet": ["import", folder / "imported", "--edges", edges, "--parts", 8],
            "train SAT": ["train", graph, "--out", folder / "sat", *training, *LONG_WALKS],
            "predict SAT": ["predict", folder / "sat", "--out", out],
            "train API-GNN": [
                "train",
                graph,
                "--out",
                folder / "api",
                "--task=classify",
                *training,
            ],
            "predict API-GNN": ["predict", folder / "api", "--out", out],
        }
        for name, arguments in stages.items():
            cost = measure.graphfill(
                *arguments, "--memory=3GB", "--overwrite", "--cache-dir", folder
            )
            costs.setdefault(name, []).append(cost)
            print(size, name, cost.seconds, cost.peak, file=sys.stderr, flush=True)
            if name == "generate":
                write_edges(graph, edges)
    rows = [
        [
            name,
            *(f"{c.seconds:.0f}" for c in (small, large)),
            f"{large.seconds / small.seconds / 10:.2f}",
        ]
        + [f"{c.peak / 1e9:.2f}" for c in (small, large)]
        for name, (small, large) in costs.items()
    ]
    return markdown(
        ["stage", "1M, s", "10M, s", "time per edge, 10M over 1M", "1M, GB", "10M, GB"], rows
    )


def sizing(data: Path, folder: Path) -> str:
    """What each further node costs, with its 20 edges, in a budget that holds next to nothing."""
    found: dict[str, list[measure.Cost]] = {}
    for size in (1, 3):
        graph = folder / "graph"
        edges = folder / "edges.parquet"
        run = folder / "run"
        shape = "--nodes", size * 10**6, "--edges", size * 2 * 10**7, "--attributes", 16
        training = "--out", run, "--max-steps=3", "--split=0.8,0.0001,0", "--batch-size=64"
        stages = {
            "generate": ["generate", graph, *shape, "--parts", 8],
            "import": ["import", folder / "imported", "--edges", edges, "--parts", 8],
            "train": ["train", graph, *training],
        }
        for name, arguments in stages.items():
            shutil.rmtree(folder / "imported", ignore_errors=True)
            found.setdefault(name, []).append(
                measure.graphfill(
                    *arguments, "--memory=200MB", "--overwrite", "--cache-dir", folder
                )
            )
            if name == "generate":
                write_edges(graph, edges)
        shutil.rmtree(graph)
    rows = [
        [
            name,
            f"{small.peak / 1e6:,.0f}",
            f"{large.peak / 1e6:,.0f}",
            f"{(large.peak - small.peak) / 2e6:.0f}",
            f"{large.disk / 6e7:.0f}",
        ]
        for name, (small, large) in found.items()
    ]
    return markdown(
        [
            "stage",
            "1M nodes, MB",
            "3M nodes, MB",
            "memory, bytes a node",
            "disk at its peak, bytes an edge",
        ],
        rows,
    )


def bucket(data: Path, folder: Path) -> str:
    """API-GNN on 1M nodes with 512 MB of features."""
    from tests.servers import MinIO

    with (server := MinIO("minio", folder)).running():
        graphs = {"local": folder / "graph", "s3": server.folder()}
        for out in graphs.values():
            graphfill.Graph.generate(10**6, 10**7, 128, parts=4, out=out)
        cases = {
            "local disk": "local",
            "MinIO, cold": "s3",
            "MinIO, warm disk cache": "s3",
        }
        rows = []
        for name, where in cases.items():
            flags = ["--task=classify", "--max-steps", STEPS, "--split=0.8,0.0005,0.0005"]
            flags += ["--out", folder / "run", "--overwrite", "--cache-dir", folder]
            cost = measure.graphfill("train", graphs[where], *flags)
            found = metrics(folder / "run")
            rate = found["throughput"]["seeds_per_s"]
            fetched = found["bytes"]["bucket"] / 1e6
            rows.append(
                [
                    name,
                    f"{found['final_loss']:.6f}",
                    f"{rate:,.0f}",
                    f"{fetched:,.0f}",
                    f"{cost.seconds:.0f}",
                ]
            )
    return markdown(["graph on", "loss", "seeds/s", "MB fetched", "whole run, s"], rows)


def remote(data: Path, folder: Path) -> str:
    """Two workers on the actors graph with 128 floats a node, in a budget that copies nothing."""
    graph = with_features(actors(data), 128, parts=2)
    cut = writer.partition

    def at_random(topology, parts, pool):
        order = np.random.default_rng(0).permutation(topology.nodes).astype(np.int32)
        return partition.Partitioning(order, [0, topology.nodes // 2, topology.nodes], 0.5, 1.0)

    writer.partition = at_random
    shuffled = with_features(actors(data), 128, parts=2)
    writer.partition = cut
    rows = []
    for model, flags in {"SAT": [*LONG_WALKS], "API-GNN": ["--task=classify"]}.items():
        found = []
        for own, memory in ((shuffled, "1kB"), (graph, "1kB"), (graph, "100MB")):
            flags += ["--workers=2", "--max-steps=12", "--split=0.8,0.001,0.001", "--overwrite"]
            measure.graphfill(
                "train", own.url, "--out", folder, "--memory", memory, *dict.fromkeys(flags)
            )
            found.append(metrics(folder)["remote_bytes_per_step"] / 1e6)
        rows.append([model, *(f"{size:.1f}" for size in found), f"{found[2] / found[0]:.2f}"])
    header = [
        "remote MB a step",
        "random, no cache",
        "min-cut, no cache",
        "min-cut, 100 MB",
        "ratio",
    ]
    return markdown(header, rows)


def partitions(data: Path, folder: Path) -> str:
    rows = []
    for name, parts in (("actors", 8), ("twitter", 8), ("cnr2000", 4), ("cnr2000", 8)):
        graph = actors(data) if name == "actors" else graphfill.Graph.from_npz(data / f"{name}.npz")
        for title, constraints in (("METIS, nodes", 1), ("METIS, nodes and edges", 2)):
            costs = (
                measure.measure([sys.executable, *METIS, graph.url, method, parts, constraints])
                for method in ("Kway", "Recursive")
            )
            cost = min(costs, key=lambda cost: float(cost.said.split()[0]))
            rows.append([name, parts, title, *map(float, cost.said.split()), cost])
        cost = measure.graphfill("partition", graph.url, "--parts", parts, "--memory=200MB")
        info = graphfill.Graph.open(graph.url).info()
        rows.append([name, parts, "**streaming**", info["edge_cut"], info["balance"], cost])
    cells = [
        [*titles, f"{cut:.1%}", f"{balance:.2f}", f"{cost.seconds:.1f}", f"{cost.peak / 1e6:,.0f}"]
        for *titles, cut, balance, cost in rows
    ]
    return markdown(["graph", "parts", "by", "cut", "balance", "seconds", "MB"], cells, words=3)


PARTS = {part.__name__: part for part in (partitions, bucket, remote, sizing, budget)}

if __name__ == "__main__":
    enter_namespace()  # where that is allowed, no Ray or server can reach beyond this machine
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real graphs")
    parser.add_argument("--only", nargs="+", choices=[*PARTS], default=[*PARTS])
    arguments = parser.parse_args()
    print(processor(), "\n")
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            print(table := PARTS[part](arguments.data, Path(scratch)), flush=True)
        page = "sizing.md" if part == "sizing" else "storage.md"
        replace_section(ROOT / "docs" / page, part, table)
