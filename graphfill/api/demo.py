"""The whole job on a small generated graph."""

from __future__ import annotations

import logging

from graphfill.api.graph import Graph
from graphfill.api.run import Run, train
from graphfill.api.training import Training
from graphfill.config import Resources, Supervision, TrainConfig
from graphfill.models.registry import baselines
from graphfill.runtime.files.location import Location, Url

log = logging.getLogger("graphfill")


def demo(out: Url, overwrite: bool = False) -> tuple[dict[str, Run], Location]:
    """Each model's run, and the file of SAT's predictions."""
    folder = Location.of(out)
    log.info("Generating 4,000 nodes, a third of them without attributes, in 4 partitions.")
    graph = Graph.generate(
        4000,
        12000,
        400,
        sparse=True,
        missing=1 / 3,
        out=f"{folder}/graph",
        parts=4,
        overwrite=overwrite,
    )
    log.info("Training SAT on two workers. Starting Ray, and compiling on first use, take a while.")
    run = train(graph, out=f"{folder}/run", overwrite=overwrite, workers=2, device="cpu")
    runs = {run.config.model: run} | baseline_runs(graph)
    predictions = folder / "predictions.csv"
    run.write_predictions(str(predictions), device="cpu", overwrite=overwrite)
    return runs, predictions


def baseline_runs(graph: Graph) -> dict[str, Run]:
    """Without `train`'s warning of weak results, which a reader would take to be about SAT."""
    settings = Resources(device="cpu"), Supervision()
    return {
        model: Run(
            Training.of(graph.stored, TrainConfig(model=model), *settings, progress=False).run()
        )
        for model in baselines()
    }
