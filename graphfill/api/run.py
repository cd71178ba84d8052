"""Training, and predicting from a finished run."""

from __future__ import annotations

from contextlib import suppress
from os import PathLike
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from graphfill.api.graph import Graph
from graphfill.api.predict import Request, nodes_named
from graphfill.api.training import Training, warn_of_weak_results
from graphfill.api.workers import single_worker
from graphfill.checks import divide
from graphfill.config import PredictOptions, Resources, Supervision, TrainConfig
from graphfill.errors import InputError
from graphfill.io.export import table_output
from graphfill.io.inputs import files_in, named
from graphfill.io.reread import read_as
from graphfill.models.registry import model_type
from graphfill.runtime.files.collisions import check_spared
from graphfill.runtime.files.location import Location, Url
from graphfill.runtime.files.publish import publishing_at, publishing_in
from graphfill.store.manifest import fingerprint
from graphfill.store.provenance import files_of_graph, is_in_store_of
from graphfill.store.stored import StoredGraph
from graphfill.tasks import TASKS
from graphfill.tasks.base import load_predictor
from graphfill.tasks.complete.task import restore
from graphfill.tasks.explain import attention_table
from graphfill.training.ownership import is_report
from graphfill.training.record import FILES, RunRecord


class Run:
    """A trained model, with its scores."""

    def __init__(self, record: RunRecord, folder: Location | None = None) -> None:
        self.record, self.folder = record, folder

    @classmethod
    def open(cls, url: Url) -> Run:
        folder = Location.of(url)
        return cls(RunRecord.read(folder), folder)

    @property
    def config(self) -> TrainConfig:
        return self.record.config

    @property
    def metrics(self) -> dict[str, Any]:
        """What `metrics.json` holds."""
        return self.record.result.metrics

    @property
    def history(self) -> list[dict[str, Any]]:
        """The loss terms and validation metrics along the way."""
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
        request, target = self._request(graph, settings), Location.of(out)
        asked = files_in(named([settings.get("ids"), settings.get("pairs")]))
        with table_output(target, overwrite, asked + self._inputs(request.graph, target)) as output:
            return request.write(output)

    def report(
        self,
        out: Url,
        *,
        graph: Graph | Url | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> None:
        """Write one page that needs no network. The settings are the fields of `Resources`.

        It replaces an earlier report, and with `overwrite` any file that is not an input.
        """
        from graphfill.report.page import page

        stored = self.record.graph.open() if graph is None else stored_graph(graph)
        target = Location.of(out).resolved()
        inputs = self._inputs(stored, target)
        check_spared([target], inputs)
        # In the run's folder it takes the run's lock, so that it never describes a replaced run.
        in_run = self.folder is not None and target.parent == self.folder.resolved()

        def replaceable() -> list[Location]:
            return [target] if overwrite or is_report(target) else []

        with publishing_in(target.parent) if in_run else publishing_at(target) as publication:
            publication.check([target.name], replaceable())
            if in_run:
                self._check_current(target.parent)
            html = page(self, Graph(stored), settings)
            (publication.staging / target.name).write_bytes(html.encode())
            publication.commit([target.name], replaceable())

    def vocabulary(self, column: str) -> list[str]:
        """The values that the run knows in a column, in the order of `restore`'s matrix."""
        known = {
            c.column.name: getattr(c, "vocabulary", [])
            for c in self.record.result.trained_model.column_stats
        }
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
        graph, trained_model = self.record.graph.open(), self.record.result.trained_model
        with single_worker(graph, self.config, Resources(device=device)) as worker:
            stable_ids, columns = restore(
                graph, worker.rows, self.config, trained_model, stage, worker.process_group
            )
        return graph.ids.take(stable_ids), columns

    def attention(
        self, node: str | int, device: str = "auto", graph: Graph | None = None
    ) -> pa.Table:
        """For an API-GNN run: how much the node with this id attends to each of its neighbours."""
        stored = graph.stored if graph else self.record.graph.open()
        if not model_type(self.config).has_attention:
            raise InputError("Only a run with --model api-gnn has attention to show.")
        (index,), trained_model = (
            nodes_named(stored, [node], 1)[0],
            self.record.result.trained_model,
        )
        with single_worker(stored, self.config, Resources(device=device), ahead=False) as worker:
            predictor = load_predictor(self.config, trained_model, worker.process_group)
            view = TASKS[self.config.task].full_view(
                stored, worker.rows, trained_model.column_stats
            )
            return attention_table(predictor, view, index)

    def _request(self, graph: Graph | Url | None, settings: dict[str, Any]) -> Request:
        options, resources = divide(settings, PredictOptions, Resources)
        if options.pairs is not None and self.config.task != "link":
            raise InputError("--pairs needs a run with --task link.")
        if options.filled and self.config.task != "complete":
            raise InputError("--filled needs a run with --task complete.")
        stored = self.record.graph.open() if graph is None else stored_graph(graph)
        self.record.result.trained_model.check_serves(stored, self.config, self.record.graph.open)
        stored = read_as(
            stored, [stats.column for stats in self.record.result.trained_model.column_stats]
        )
        return Request.of(stored, self.record, options, resources)

    def _check_current(self, folder: Location) -> None:
        if fingerprint(RunRecord.read(folder).result.metrics) != fingerprint(self.metrics):
            raise InputError(f"{folder} was trained anew meanwhile. Open it again.")

    def _inputs(self, graph: StoredGraph, output: Location) -> list[Location]:
        """The files of the run and of its graphs, and those that these were imported from."""
        files = [self.folder / name for name in FILES] if self.folder else []
        files += files_of_graph(graph, output)
        pin = self.record.graph
        if pin.url != str(graph.root) and is_in_store_of(pin.url, output):
            with suppress(InputError):  # it may have moved
                files += files_of_graph(pin.open().within(graph.budget), output)
        return files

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
    config, resources, supervision = divide(settings, TrainConfig, Resources, Supervision)
    training = Training.of(stored_graph(graph), config, resources, supervision, progress)
    if out is None:
        warn_of_weak_results(record := training.run())
        return Run(record)
    folder = Location.of(out)
    return Run(training.run_in(folder, overwrite), folder)


def stored_graph(graph: Graph | Url) -> StoredGraph:
    if not isinstance(graph, Graph | str | PathLike):
        raise InputError(f"Expected a Graph or its path, not a {type(graph).__name__}.")
    return graph.stored if isinstance(graph, Graph) else StoredGraph.open(graph)
