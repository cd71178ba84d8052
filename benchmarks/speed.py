"""graphfill beside PyG and DGL, on the same graphs, models and cores, in one run.

It writes every figure to a JSON file, and the tables into docs/speed.md.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow.csv

import graphfill
from benchmarks import graphs, measure
from benchmarks.peers.common import BATCH, FANOUTS, endless, timed
from benchmarks.reporting import markdown, processor, replace_section
from graphfill import Graph
from graphfill.ops import tiles
from graphfill.training.state import TrainState
from tests.network import enter_namespace

PROGRAMS = Path(__file__).with_name("peers")
# graphfill reuses its large arrays. This makes the peers' allocator keep freed memory too.
KEPT_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
ROUNDS = 3
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
Row = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    data: Path
    peers: Path
    out: Path

    @cache  # noqa: B019
    def graph(self, name: str) -> Graph:
        folder = self.out / name
        if not (folder / "manifest.json").exists():
            makers = {
                "cora": lambda: Graph.from_npz(self.data / "cora.npz"),
                "twitter": lambda: graphs.with_communities(
                    Graph.from_npz(self.data / "twitter.npz")
                ),
                "actors": lambda: graphs.with_features(graphs.actors(self.data), 100),
                "dense-1M": lambda: Graph.generate(10**6, 2 * 10**7, 100),
                "dense-200k": lambda: Graph.generate(200_000, 4 * 10**6, 100),
                "sparse-200k": lambda: Graph.generate(200_000, 4 * 10**6, 512, sparse=True),
            }
            made = makers[name]()
            graphs.save_for_peers(made, self.out / f"{name}.npz", self.split(made))
            shutil.copytree(made.url, folder)
        return Graph.open(folder)

    @staticmethod
    def split(graph: Graph) -> list[float]:
        return [0.8, min(0.1, 2000 / graph.info()["nodes"]), 0]

    def peer(self, peer: str, job: str, name: str, env: dict | None = None, **settings: Any) -> Row:
        python = sys.executable if peer == "graphfill" else self.peers / peer / "bin/python"
        program = (
            "samplers" if job == "sampling" else {"pyg": "with_pyg", "dgl": "with_graphbolt"}[peer]
        )
        file = self.out / (name if name.endswith(".csv") else f"{self.graph(name) and name}.npz")
        environment = os.environ | {"DGLBACKEND": "pytorch"} | (env or {})
        cost = measure.measure(
            [python, PROGRAMS / f"{program}.py", job, file, json.dumps(settings)], env=environment
        )
        return json.loads(cost.said.splitlines()[-1]) | {"peak": cost.peak}

    def train(self, name: str, steps: int, *flags: object) -> Row:
        """What `graphfill train` reports."""
        graph, run = self.graph(name), self.out / "run"
        split = ",".join(map(str, self.split(graph)))
        flags += ("--max-steps", steps, "--batch-size", BATCH, "--split", split, "--patience", 0)
        measure.graphfill("train", graph.url, "--out", run, "--overwrite", "--device=cpu", *flags)
        metrics = json.loads((run / "metrics.json").read_text())
        score = next(
            metrics["validation"].get(k)
            for k in ("recall@10", "accuracy", "rmse")
            if k in metrics["validation"]
        )
        return {"rate": metrics["throughput"]["seeds_per_s"], "score": score}

    def train_sage(self, name: str, steps: int, hidden: int, *flags: object) -> Row:
        model = "--task=classify", "--model=sage", "--fanout=15,10,5", "--hidden", hidden
        plain = [] if "--dropout" in flags else ["--dropout=0"]
        return self.train(name, steps, *model, *plain, *flags)


def compared(ours: Row, **peers: Row) -> Row:
    rates = {name: found["rate"] for name, found in peers.items()}
    return {"graphfill": ours["rate"], **rates, "ratio": ours["rate"] / max(rates.values())}


def sampling(bench: Bench) -> Iterator[Row]:
    for name in ("twitter", "actors", "dense-1M"):
        cases = {
            "graphfill": ("graphfill", 200, {}),
            "two": ("graphfill", 400, {"threads": 2}),
            "pyg": ("pyg", 20, {}),
            "dgl": ("dgl", 20, {}),
        }
        rounds = [
            {
                case: bench.peer(by, "sampling", name, ONE_THREAD, by=by, steps=steps, **more)[
                    "rate"
                ]
                / 1e6
                for case, (by, steps, more) in cases.items()
            }
            for _ in range(ROUNDS)  # they take turns, to share any noise
        ]
        ours, two, pyg, dgl = ({"rate": np.median([r[case] for r in rounds])} for case in cases)
        yield {
            "graph": name,
            **compared(ours, PyG=pyg, DGL=dgl),
            "two cores over one": two["rate"] / ours["rate"],
        }


def loading(bench: Bench) -> Iterator[Row]:
    for name, steps in (("cora", 100), ("actors", 12), ("dense-1M", 8), ("sparse-200k", 8)):
        loader = graphfill.NeighborLoader(bench.graph(name), FANOUTS, BATCH, shuffle=True)
        timed((batch.batch_size for batch in endless(loader)), 8)
        ours = {"rate": timed((batch.batch_size for batch in endless(loader)), 5 * steps)}
        pyg, dgl = (bench.peer(peer, "loading", name, steps=steps) for peer in ("pyg", "dgl"))
        yield {"graph": name, **compared(ours, PyG=pyg, DGL=dgl)}


def sage(bench: Bench) -> Iterator[Row]:
    cases = [
        ("dense-1M", 256, 8),
        ("dense-1M", 64, 10),
        ("actors", 64, 10),
        ("sparse-200k", 64, 6),
        ("cora", 64, 40),
    ]
    for name, hidden, steps in cases:
        peer = partial(bench.peer, job="sage", name=name, steps=steps, hidden=hidden)
        rounds = [  # they take turns, to share any noise
            compared(
                bench.train_sage(name, 5 * steps, hidden),
                PyG=peer("pyg", env=KEPT_MEMORY),
                DGL=peer("dgl", env=KEPT_MEMORY),
            )
            for _ in range(ROUNDS)
        ]
        medians = {key: np.median([found[key] for found in rounds]) for key in rounds[0]}
        yield {"graph": name, "width": hidden, **medians}


def products(bench: Bench) -> Iterator[Row]:
    """The share of the processor's time in a step that goes to the tiles' matrix products."""
    multiply, advance = tiles.onednn, TrainState.advance
    for hidden in (256, 64):
        spent, marks = [], []

        def timing(*matrices: Any, spent: list = spent) -> Any:
            started, product = time.thread_time(), multiply(*matrices)
            spent.append(time.thread_time() - started)
            return product

        def marking(state: TrainState, spent: list = spent, marks: list = marks) -> None:
            advance(state)
            marks.append([sum(spent), time.process_time()])

        with patch.object(tiles, "onednn", timing), patch.object(TrainState, "advance", marking):
            model = {
                "task": "classify",
                "model": "sage",
                "fanout": FANOUTS,
                "hidden": hidden,
                "dropout": 0,
            }
            graphfill.train(
                bench.graph("dense-1M"), max_steps=16, split="0.8,0.0001,0", progress=False, **model
            )
        inside, everything = np.subtract(marks[-4], marks[3])
        yield {
            "graph": "dense-1M",
            "width": hidden,
            "share in matrix products": inside / everything,
        }


def options(bench: Bench) -> Iterator[Row]:
    cases = {
        "as above": [],
        "--dropout 0.3": ["--dropout", 0.3],
        "--sampler labor": ["--sampler=labor"],
        "--precision bfloat16": ["--precision=bfloat16"],
    }
    for name, flags in cases.items():
        found = {
            graph: bench.train_sage(graph, 30, 256, *flags) for graph in ("dense-1M", "actors")
        }
        yield {"flags": f"`{name}`" if flags else name, **{k: v["rate"] for k, v in found.items()}}


def models(bench: Bench) -> Iterator[Row]:
    for model, flags in {"sat": ["--encoder=sage"], "api_gnn": ["--task=classify"]}.items():
        for name in ("twitter", "dense-200k"):
            ours = bench.train(name, 20, *flags)
            pyg = bench.peer("pyg", model, name, steps=20)
            row = {
                "model": model.upper().replace("_", "-"),
                "graph": name,
                **compared(ours, PyG=pyg),
            }
            yield row | {"our score": ours["score"], "PyG's score": pyg["score"]}


def prediction(bench: Bench) -> Iterator[Row]:
    for name in ("cora", "actors", "dense-1M"):
        bench.train_sage(name, 2, 64)
        run, out = graphfill.Run.open(bench.out / "run"), bench.out / "out.parquet"
        run.predict(ids=run.record.graph.open().ids[:1].to_pylist(), device="cpu")
        started = time.perf_counter()
        rate = len(run.predict(device="cpu")) / (time.perf_counter() - started)
        whole = measure.graphfill("predict", bench.out / "run", "--out", out, "--overwrite")
        pyg = bench.peer("pyg", "inference", name, hidden=64, fanout=128)
        yield {
            "graph": name,
            **compared({"rate": rate}, PyG=pyg),
            "our whole command, s": whole.seconds,
        }


def importing(bench: Bench) -> Iterator[Row]:
    for name in ("twitter", "actors", "dense-1M"):
        graph, out = bench.graph(name), bench.out / "imported"
        pyarrow.csv.write_csv(graphs.edge_table(graph), file := bench.out / "edges.csv")
        ours = measure.graphfill("import", out, "--edges", file, "--overwrite")
        pyg = bench.peer("pyg", "importing", file.name)
        millions = graph.info()["edges"] / 1e6
        cut = measure.graphfill("partition", out, "--parts", 8)
        row = compared(
            {"rate": millions / ours.seconds}, **{"pandas and PyG": {"rate": pyg["rate"] / 1e6}}
        )
        yield {
            "graph": name,
            **row,
            "our GB": ours.peak / 1e9,
            "their GB": pyg["peak"] / 1e9,
            "partition, s": cut.seconds,
        }


def starting(bench: Bench) -> Iterator[Row]:
    def until(moment: str, *flags: object) -> float:
        run, started = bench.out / "run", time.time()
        measure.graphfill(
            "train", bench.graph("cora").url, "--out", run, "--overwrite", "--max-steps=1", *flags
        )
        return json.loads((run / "metrics.json").read_text())[moment] - started

    def bare_ray() -> float:
        started = time.time()
        return (
            float(measure.measure([sys.executable, PROGRAMS / "bare_ray.py"]).said.split()[-1])
            - started
        )

    cases = {
        "one worker's first step, against `import torch`": (
            lambda: until("first_step_at"),
            lambda: (
                measure.measure([sys.executable, "-c", "import os, torch; os._exit(0)"]).seconds
            ),
        ),
        "two workers at work, against bare Ray Train": (
            lambda: until("worker_started_at", "--workers=2"),
            bare_ray,
        ),
    }
    for name, pair in cases.items():
        ours, theirs = np.median(
            [[seconds() for seconds in pair] for _ in range(2 if "Ray" in name else 5)], axis=0
        )
        yield {
            "from the command to": name,
            "graphfill, s": ours,
            "reference, s": theirs,
            "ours over it": ours / theirs,
        }


PARTS = {
    part.__name__: part
    for part in (
        sampling,
        loading,
        sage,
        products,
        options,
        models,
        prediction,
        importing,
        starting,
    )
}


def table(rows: list[Row]) -> str:
    def cell(name: str, value: Any) -> str:
        if isinstance(value, str | int):
            return str(value)
        text = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return f"**{value:.1f}**" if name == "ratio" else text

    words = sum(isinstance(value, str) for value in rows[0].values())
    return markdown([*rows[0]], ([cell(*pair) for pair in row.items()] for row in rows), words)


def main(data: Path, peers: Path, out: Path, only: list[str], docs: Path | None) -> None:
    out.mkdir(parents=True, exist_ok=True)
    file, bench = out / "speed.json", Bench(data, peers, out)
    results = json.loads(file.read_text()) if file.exists() else {}
    for part in only:
        results[part] = list(PARTS[part](bench))
        file.write_text(json.dumps(results | {"processor": processor()}, indent=1))
        print(table(results[part]), flush=True)
        if docs:
            replace_section(docs, part, table(results[part]))


if __name__ == "__main__":
    enter_namespace()  # where that is allowed, no Ray or server can reach beyond this machine
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real graphs")
    parser.add_argument("--peers", type=Path, default=".peers", help="see install-peers")
    parser.add_argument("--out", type=Path, default="build/speed", help="graphs, and speed.json")
    parser.add_argument("--only", nargs="+", choices=[*PARTS], default=[*PARTS])
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs/speed.md")
    main(**vars(parser.parse_args()))
