"""Training, and predicting from a finished run."""

from __future__ import annotations

import logging
import time
from functools import partial
from os import PathLike
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from graphfill.api.graph import Graph
from graphfill.api.predict import Request, nodes_named
from graphfill.api.workers import alone, run_job
from graphfill.checks import divide
from graphfill.config import PredictOptions, Resources, Supervision, TrainConfig
from graphfill.errors import InputError
from graphfill.sampler.backends import hop_sampler
from graphfill.store.budget import Budget
from graphfill.store.cache import TIERS
from graphfill.store.location import Location, Url
from graphfill.store.reread import read_as
from graphfill.store.stored import StoredGraph
from graphfill.tasks import TASKS
from graphfill.tasks.complete.task import restore
from graphfill.tasks.explain import attention_table
from graphfill.tasks.supervised import Supervised
from graphfill.training import job
from graphfill.training.checkpoints import Checkpoints
from graphfill.training.progress import progress_bar
from graphfill.training.record import FILE_NAME, GraphPin, Record
from graphfill.training.vitals import STAGES
from graphfill.training.watch import Watch

log = logging.getLogger("graphfill")


class Run:
    """A trained model, with its scores."""

    def __init__(self, record: Record) -> None:
        self.record = record

    @classmethod
    def open(cls, url: Url) -> Run:
        return cls(Record.read(Location.of(url)))

    @property
    def config(self) -> TrainConfig:
        return self.record.config

    @property
    def metrics(self) -> dict[str, Any]:
        """What `metrics.json` holds."""
        return self.record.result.metrics

    @property
    def history(self) -> list[dict[str, Any]]:
        """The loss terms and validation figures along the way."""
        return self.record.result.history

    def predict(self, *, graph: Graph | Url | None = None, **settings: Any) -> pa.Table:
        """Predictions for the run's graph, or for a newer one with the same columns.

        The settings are the fields of `PredictOptions` and `Resources` in `graphfill.config`.
        """
        return self._request(graph, settings).table()

    def write_predictions(
        self,
        out: Url,
        *,
        graph: Graph | Url | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> int:
        """`predict`, piece by piece into a CSV, Parquet or xlsx file. Returns the number of rows.

        Several workers write Parquet as a folder of parts.
        """
        return self._request(graph, settings).write(Location.of(out), overwrite)

    def report(self, out: Url, *, graph: Graph | Url | None = None, **settings: Any) -> None:
        """Write one page that needs no network. The settings are the fields of `Resources`."""
        from graphfill.api.report import page

        stored = self.record.graph.open() if graph is None else stored_graph(graph)
        Location.of(out).write_bytes(page(self, Graph(stored), settings).encode())

    def vocabulary(self, column: str) -> list[str]:
        """The values that the run knows in a column, in the order of `restore`'s matrix."""
        known = {c.column.name: c.vocabulary for c in self.record.result.learned.codecs()}
        if column not in known:
            raise InputError(f"The run has no column {column!r}. It has: {', '.join(known)}.")
        return known[column]

    def restore(
        self, stage: Literal["validation", "test"] = "test", device: str = "auto"
    ) -> tuple[pa.Array, dict[str, np.ndarray]]:
        """The ids of the held-out nodes, and for each column the matrix that they are scored on.

        A row holds the node's estimated quantities, or a weight for each value in `vocabulary`.
        """
        if self.config.task != "complete" or not self.metrics.get(stage):
            raise InputError(f"This run completed no cells of {stage} nodes.")
        graph, learned = self.record.graph.open(), self.record.result.learned
        with alone(graph, self.config, Resources(device=device)) as worker:
            stable_ids, columns = restore(
                graph, worker.rows, self.config, learned, stage, worker.team
            )
        return graph.ids.take(stable_ids), columns

    def attention(
        self, node: str | int, device: str = "auto", graph: Graph | None = None
    ) -> pa.Table:
        """For an API-GNN run: how much the node with this id attends to each of its neighbours."""
        task = TASKS[self.config.task]
        stored = graph.stored if graph else self.record.graph.open()
        if self.config.model != "api-gnn" or not issubclass(task, Supervised):
            raise InputError("Only a run with --model api-gnn has attention to show.")
        (place,) = nodes_named(stored, [node], 1)[0]
        with alone(stored, self.config, Resources(device=device), ahead=False) as worker:
            learned = self.record.result.learned
            return attention_table(
                task.load(stored, worker.rows, self.config, learned, worker.team), place
            )

    def _request(self, graph: Graph | Url | None, settings: dict[str, Any]) -> Request:
        options, resources = divide(settings, PredictOptions, Resources)
        if options.pairs is not None and self.config.task != "link":
            raise InputError("--pairs needs a run with --task link.")
        if options.filled and self.config.task != "complete":
            raise InputError("--filled needs a run with --task complete.")
        stored = self.record.graph.open() if graph is None else stored_graph(graph)
        self.record.result.learned.check_serves(stored, self.config)
        stored = read_as(stored, [codec.column for codec in self.record.result.learned.codecs()])
        return Request.of(stored, self.record, options, resources)

    def __repr__(self) -> str:
        return f"Run({self.config.model!r}, test={self.metrics['test']})"


def train(
    graph: Graph | Url,
    *,
    out: Url | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train and score a model, and keep the run in `out` if that is given.

    The settings are the fields of `TrainConfig`, `Resources` and `Supervision` in
    `graphfill.config`: the flags of `graphfill train`. If `out` already holds this very run, it is
    returned, and if this run was interrupted there, it resumes.
    """
    started = time.perf_counter()
    config, resources, supervision = divide(settings, TrainConfig, Resources, Supervision)
    stored = stored_graph(graph).within(Budget.of(resources))
    config = TASKS[config.task].resolve(stored, config)
    hop_sampler(config.sampler)  # fails now if it is not installed
    folder, checkpoints = None if out is None else Location.of(out), None
    if folder and (folder / FILE_NAME).exists() and not overwrite:
        return Run(_same_run(folder, stored, config))
    if folder:
        folder.check_writable()
        checkpoints = Checkpoints(folder / "checkpoints", config, stored.manifest.digest)
        checkpoints.claim(overwrite)

    with progress_bar(config.model, progress) as report:
        watch = Watch(report, folder and folder / "series")
        work = partial(job.train, config, checkpoints, supervision.checkpoint_every)
        result = run_job(work, stored, config, resources, supervision, watch, shared=folder)
    result.metrics.update(_counted(watch), seconds=time.perf_counter() - started)
    _warn_of_weak_results(result.metrics, config)
    record = Record(config, GraphPin.of(stored), result)
    if folder and checkpoints:
        record.write(folder)
        checkpoints.clear()
    return Run(record)


def _warn_of_weak_results(metrics: dict[str, Any], config: TrainConfig) -> None:
    if not metrics["validation"]:
        log.warning(
            "Without validation data, training cannot stop early and scores are not calibrated."
        )
    weak = [repr(name) for name, c in metrics["columns"].items() if c.get("predictable") is False]
    if weak and config.model != "popular":
        log.warning(
            f"Not predicted better than by the commonest value or the mean: {', '.join(weak)}."
        )


def _counted(watch: Watch) -> dict[str, Any]:
    """The final counts of the Prometheus metrics, over all workers."""
    return {
        "seeds": int(watch.total("graphfill_seeds_total")),
        "restarts": watch.news.restarts if watch.news else 0,
        "bytes": {
            tier: int(watch.total("graphfill_feature_bytes_total", tier=tier)) for tier in TIERS
        },
        "stage_seconds": {
            name: watch.total("graphfill_stage_seconds_total", stage=name) for name in STAGES
        },
    }


def _same_run(folder: Location, graph: StoredGraph, config: TrainConfig) -> Record:
    record = Record.read(folder)
    if record.graph.digest != graph.manifest.digest:
        raise InputError(f"{folder} holds a run on another graph. Use a new --out, or --overwrite.")
    if flags := record.config.differences(config):
        raise InputError(
            f"{folder} holds a run with another {', '.join(flags[:3])}. "
            "Use a new --out, or --overwrite."
        )
    log.info(f"{folder} already holds this run.")
    return record


def stored_graph(graph: Graph | Url) -> StoredGraph:
    if not isinstance(graph, Graph | str | PathLike):
        raise InputError(f"Expected a Graph or its path, not a {type(graph).__name__}.")
    return graph.stored if isinstance(graph, Graph) else StoredGraph.open(graph)
