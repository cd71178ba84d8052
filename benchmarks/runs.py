"""Many training runs on the real graphs: side by side, and kept, so that a benchmark resumes."""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

import graphfill
from benchmarks.reporting import markdown, processor

PAPER_SPLIT = "0.4,0.1,0.5"
BLANKED = "-60"  # ends the name of a graph in which 60% of the nodes have lost their attributes
CSR = ("data", "indices", "indptr")


@dataclass(frozen=True)
class Trial:
    graph: str
    settings: dict[str, Any]
    seeds: int | None = None  # fewer than the benchmark's, for slow ones


@dataclass(frozen=True)
class Lab:
    data: Path
    out: Path
    seeds: int
    jobs: int
    device: str
    only: list[str]

    @classmethod
    def from_arguments(cls, description: str, parts: Iterable[str]) -> Lab:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("data", type=Path, help="the folder of real graphs")
        parser.add_argument("--out", type=Path, default="build/benchmarks", help="graphs and runs")
        parser.add_argument("--seeds", type=int, default=5)
        parser.add_argument("--jobs", type=int, default=2, help="runs at once, on one core each")
        parser.add_argument("--device", default="cpu")
        parser.add_argument("--only", nargs="+", choices=[*parts], default=[*parts])
        return cls(**vars(parser.parse_args()))

    def hardware(self) -> str:
        gpu = f" and a shared {torch.cuda.get_device_name()}" if self.device != "cpu" else ""
        return f"{self.jobs} runs at once, each on one core of an {processor()}{gpu}.\n"

    def graph(self, name: str) -> graphfill.Graph:
        folder, deezer = self.out / "graphs" / name, self.data / "raw/deezer_ro"
        if (folder / "manifest.json").exists():
            return graphfill.Graph.open(folder)
        if name == "deezer":
            tables = deezer / "RO_edges.csv.gz", deezer / "RO_genres.json.gz"
            return graphfill.Graph.from_tables(*tables, out=folder)
        if name.endswith(BLANKED):
            adjacency, attributes, _ = self.arrays(name.removesuffix(BLANKED))
            order = np.random.default_rng(0).permutation(attributes.shape[0])
            return graph_of(adjacency, attributes, known=order < 0.4 * len(order), out=folder)
        return graphfill.Graph.from_npz(self.data / f"{name}.npz", out=folder)

    def arrays(self, name: str) -> tuple[sp.csr_array, sp.csr_array, np.ndarray]:
        """The edges, attributes and labels."""
        arrays = np.load(self.data / f"{name}.npz")
        adjacency, attributes = (
            sp.csr_array(tuple(arrays[f"{stem}_{part}"] for part in CSR), arrays[f"{stem}_shape"])
            for stem in ("adj", "attr")
        )
        return adjacency, attributes, arrays["labels"]

    def run(self, trial: Trial, seed: int) -> graphfill.Run:
        label = "_".join(f"{name}={value}" for name, value in trial.settings.items()) or "default"
        folder = self.out / "runs" / trial.graph / label / str(seed)
        settings = {"split": PAPER_SPLIT, "seed": seed, "device": self.device} | trial.settings
        return graphfill.train(self.graph(trial.graph), out=folder, progress=False, **settings)

    def measure(self, trials: list[Trial], figures: Callable[[Lab, Trial, int], Any]) -> list[list]:
        """`figures(lab, trial, seed)` for each seed of each trial."""
        for trial in trials:
            self.graph(trial.graph)
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(self.jobs, context, torch.set_num_threads, (1,)) as pool:
            seeds = [range(min(self.seeds, trial.seeds or self.seeds)) for trial in trials]
            futures = [
                [pool.submit(figures, self, t, s) for s in own] for t, own in zip(trials, seeds)
            ]
            results = []
            for trial, own in zip(trials, futures):
                results.append([future.result() for future in own])
                print(
                    f"{len(results)} of {len(trials)}: {trial.graph} {trial.settings}",
                    file=sys.stderr,
                )
            return results


def graph_of(
    adjacency: sp.csr_array, attributes: sp.csr_array, known: np.ndarray, **where: Any
) -> graphfill.Graph:
    """A graph in which only the `known` nodes have their attributes."""
    matrices = {"adj": adjacency, "attr": sp.csr_array(attributes * known[:, None])}
    arrays = {
        f"{k}_{part}": getattr(m, part) for k, m in matrices.items() for part in (*CSR, "shape")
    }
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "graph.npz"), **arrays)
        return graphfill.Graph.from_npz(file, **where)


def sweep(
    lab: Lab, graph: str, title: str, cases: dict[str, dict], forms: dict[str, dict], score: str
) -> str:
    """A table of one test score on the first seed, with a row for each form."""
    trials = [Trial(graph, form | case, 1) for form in forms.values() for case in cases.values()]
    results = iter(lab.measure(trials, test_scores))
    rows = [[name, *(mean(next(results), score) for _ in cases)] for name in forms]
    return markdown([title, *cases], rows)


def main(description: str, parts: dict[str, Callable[[Lab], str]]) -> None:
    """Print the table of each part that is asked for."""
    lab = Lab.from_arguments(description, parts)
    print(lab.hardware())
    for name in lab.only:
        print(parts[name](lab), flush=True)


def test_scores(lab: Lab, trial: Trial, seed: int) -> dict[str, float]:
    metrics = lab.run(trial, seed).metrics
    column, *_ = metrics["columns"].values()
    extra = {k: metrics.get(k) for k in ("seconds", "smv")}
    baseline = {f"baseline {name}": score for name, score in column["baseline"]["test"].items()}
    return metrics["test"] | baseline | extra


def mean(seeds: list[dict[str, float]], name: str, digits: int = 4) -> str:
    return f"{np.mean([scores[name] for scores in seeds]):.{digits}f}"


def spread(seeds: list[dict[str, float]], name: str, digits: int = 4) -> str:
    """The mean and the standard deviation over seeds."""
    values = [scores[name] for scores in seeds]
    return mean(seeds, name, digits) + (
        f" ± {np.std(values, ddof=1):.{digits}f}" if values[1:] else ""
    )
