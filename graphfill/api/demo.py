"""The whole job on a small generated graph."""

from __future__ import annotations

from graphfill.api.graph import Graph
from graphfill.api.run import Run, log, train
from graphfill.config import BASELINES
from graphfill.store.location import Location, Url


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
    runs = {"sat": train(graph, out=f"{folder}/run", overwrite=overwrite, workers=2, device="cpu")}
    runs |= {model: train(graph, model=model, device="cpu") for model in BASELINES}
    predictions = folder / "predictions.csv"
    runs["sat"].write_predictions(str(predictions), device="cpu", overwrite=overwrite)
    return runs, predictions
