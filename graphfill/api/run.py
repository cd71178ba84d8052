"""Training, and predicting from a finished run."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from os import PathLike
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch

from graphfill.api.graph import Graph, as_source
from graphfill.config import BASELINES, PredictOptions, Resources, TrainConfig, divide
from graphfill.errors import InputError
from graphfill.sampler.backends import hop_sampler
from graphfill.store.export import export
from graphfill.store.location import Location, Url
from graphfill.store.rows import Shard
from graphfill.store.stored import StoredGraph
from graphfill.tasks import TASKS
from graphfill.tasks.complete.task import restore
from graphfill.tasks.explain import attention_table
from graphfill.tasks.requests import requested_nodes
from graphfill.tasks.supervised import Supervised
from graphfill.training.job import Report, Result, work
from graphfill.training.machine import choose_device, working
from graphfill.training.progress import progress_bar
from graphfill.training.record import FILE_NAME, GraphPin, Record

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

    def predict(
        self, *, graph: Graph | Url | None = None, device: str = "auto", **options: Any
    ) -> pa.Table:
        """Predictions for the run's graph, or for a newer one with the same columns.

        The options are the fields of `graphfill.config.PredictOptions`.
        """
        return pa.concat_tables(self._pieces(graph, device, options))

    def write_predictions(
        self,
        out: Url,
        *,
        graph: Graph | Url | None = None,
        device: str = "auto",
        overwrite: bool = False,
        **options: Any,
    ) -> int:
        """`predict`, piece by piece into a CSV or Parquet file. Returns the number of rows."""
        return export(self._pieces(graph, device, options), Location.of(out), overwrite)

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
        with working(choose_device(device), self.config.seed) as team:
            stable_ids, columns = restore(graph, self.config, learned, stage, team)
        return graph.ids.take(stable_ids), columns

    def attention(self, node: str | int, device: str = "auto") -> pa.Table:
        """For an API-GNN run: how much the node with this id attends to each of its neighbours."""
        task, graph = TASKS[self.config.task], self.record.graph.open()
        if self.config.model != "api-gnn" or not issubclass(task, Supervised):
            raise InputError("Only a run with --model api-gnn has attention to show.")
        (place,) = requested_nodes(graph, PredictOptions(ids=_id_table([node], 1)))
        with working(choose_device(device), self.config.seed) as team:
            return attention_table(
                task.load(graph, self.config, self.record.result.learned, team), place
            )

    def _pieces(
        self, graph: Graph | Url | None, device: str, settings: dict[str, Any]
    ) -> Iterator[pa.Table]:
        tables = {
            name: _id_table(settings[name], width)
            for name, width in (("ids", 1), ("pairs", 2))
            if settings.get(name) is not None
        }
        options, resources = divide(
            settings | tables | {"device": device}, PredictOptions, Resources
        )
        if options.pairs is not None and self.config.task != "link":
            raise InputError("--pairs needs a run with --task link.")
        stored = self.record.graph.open() if graph is None else _stored(graph)
        self.record.result.learned.check_serves(stored, self.config)
        with working(choose_device(resources.device), self.config.seed) as team:
            task, learned = TASKS[self.config.task], self.record.result.learned
            yield from task.predict(stored, self.config, learned, options, team)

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

    The settings are the fields of `TrainConfig` and `Resources` in `graphfill.config`: the flags
    of `graphfill train`. If `out` already holds this very run, it is returned.
    """
    started = time.perf_counter()
    config, resources = divide(settings, TrainConfig, Resources)
    stored = _stored(graph)
    config = TASKS[config.task].resolve(stored, config)
    hop_sampler(config.sampler)  # fails now if it is not installed
    folder = None if out is None else Location.of(out)
    if folder and (folder / FILE_NAME).exists() and not overwrite:
        return Run(_same_run(folder, stored, config))
    if folder:
        folder.check_writable()

    with progress_bar(config.model, progress) as report:
        result = _work(stored, config, resources, folder, report)
    result.metrics["seconds"] = time.perf_counter() - started
    if not result.metrics["validation"]:
        log.warning(
            "Without validation data, training cannot stop early and scores are not calibrated."
        )
    record = Record(config, GraphPin.of(stored), result)
    if folder:
        record.write(folder)
    return Run(record)


def _work(
    graph: StoredGraph,
    config: TrainConfig,
    resources: Resources,
    out: Location | None,
    report: Report,
) -> Result:
    # A baseline has no steps to share out.
    if resources.workers == 1 or config.model in BASELINES:
        with working(choose_device(resources.device), config.seed) as team:
            return work(graph, Shard(graph), config, team, report)

    from graphfill.cluster.trainer import train_on_cluster

    if resources.workers > graph.manifest.parts:
        log.info(
            f"Only {graph.manifest.parts} of the {resources.workers} workers will hold rows. "
            f"`graphfill partition --parts {resources.workers}` spreads them over all."
        )
    return train_on_cluster(graph, config, resources, out, report)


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


def _id_table(ids: Any, width: int) -> Any:
    """A path or a table as it is, and a list of ids or of pairs as a table."""
    ids = ids.tolist() if isinstance(ids, np.ndarray | torch.Tensor) else ids
    if not isinstance(ids, list | tuple):
        return as_source(ids)
    rows = np.array(ids, dtype=str).reshape(len(ids), -1 if len(ids) else width)
    if rows.shape[1] != width:
        raise InputError(f"Expected {width} ids in each row, and found {rows.shape[1]}.")
    return pa.table({str(place): column for place, column in enumerate(rows.T)})


def _stored(graph: Graph | Url) -> StoredGraph:
    if not isinstance(graph, Graph | str | PathLike):
        raise InputError(f"Expected a Graph or its path, not a {type(graph).__name__}.")
    return graph.stored if isinstance(graph, Graph) else StoredGraph.open(graph)
