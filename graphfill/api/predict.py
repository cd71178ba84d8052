"""Predicting, alone or on several workers. Each takes a consecutive shard, so the order is kept."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from graphfill.api.graph import as_source
from graphfill.api.workers import is_single_worker, observed, run_job, single_worker
from graphfill.config import PredictOptions, Resources, Supervision, TrainConfig
from graphfill.errors import InputError
from graphfill.io.export import TableOutput, write_table
from graphfill.io.parts import part_of
from graphfill.io.tables.headers import read_node_ids
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location
from graphfill.store.stored import StoredGraph
from graphfill.tasks import TASKS
from graphfill.tasks.requests import Query
from graphfill.tasks.trained import TrainedModel
from graphfill.training.job import Worker, WorkerFunction
from graphfill.training.observer import RunObserver
from graphfill.training.record import RunRecord

FEW_NODES = 1 << 10  # for no more than this, only the blocks that they need are read


@dataclass(frozen=True)
class Request:
    graph: StoredGraph
    config: TrainConfig
    trained_model: TrainedModel
    query: Query
    resources: Resources

    @classmethod
    def of(
        cls, graph: StoredGraph, record: RunRecord, options: PredictOptions, resources: Resources
    ) -> Request:
        graph = graph.within(Budget.of(resources))
        nodes = None if options.ids is None else nodes_named(graph, options.ids, 1)[0]
        pairs = None if options.pairs is None else nodes_named(graph, options.pairs, 2)
        query = Query(
            options.top, options.min_score, options.embeddings, nodes, pairs, options.filled
        )
        return cls(graph, record.config, record.result.trained_model, query, resources)

    def table(self) -> pa.Table:
        if is_single_worker(self.config, self.resources):
            return pa.concat_tables(self._on_single_worker())
        return self._run(self._gather)

    def write(self, output: TableOutput) -> int:
        request = replace(self, query=replace(self.query, textual=output.file_format == "csv"))
        if is_single_worker(self.config, self.resources):
            return output.write(request._on_single_worker())
        job = partial(request._write_part, output.parts_folder)
        rows = self._run(job, output.publication.staging)
        output.commit_parts()
        return rows

    def _run[WorkerResult](
        self, job: WorkerFunction[WorkerResult], shared: Location | None = None
    ) -> WorkerResult:
        supervision = Supervision()
        return run_job(
            job, self.graph, self.config, self.resources, supervision, RunObserver(), shared
        )

    def _pieces(self, worker: Worker) -> Iterator[pa.Table]:
        task = TASKS[self.config.task]
        return task.predict(
            worker.graph,
            worker.rows,
            self.config,
            self.trained_model,
            self.query,
            worker.process_group,
        )

    def _on_single_worker(self) -> Iterator[pa.Table]:
        ahead = self.query.nodes is None or len(self.query.nodes) > FEW_NODES
        with (
            observed(Supervision(), RunObserver()) as metrics,
            single_worker(self.graph, self.config, self.resources, metrics, ahead) as worker,
        ):
            yield from self._pieces(worker)

    def _gather(self, worker: Worker) -> pa.Table:
        return pa.concat_tables(
            worker.process_group.all_gather(pa.concat_tables(self._pieces(worker)))
        )

    def _write_part(self, folder: Location, worker: Worker) -> int:
        # Before a restart, a larger group of workers may have left parts there.
        worker.process_group.broadcast(_empty, folder)
        rows = write_table(
            self._pieces(worker), part_of(folder, worker.process_group.rank), "parquet"
        )
        return sum(worker.process_group.all_gather(rows))


def _empty(folder: Location) -> None:
    folder.remove()
    folder.make_folder()


def nodes_named(graph: StoredGraph, ids: Any, width: int) -> np.ndarray:
    """[width, rows] nodes, from a path, a table, or a list of ids or of pairs."""
    return graph.topology.by_stable_id[read_node_ids(_id_table(ids, width), width, graph.ids)]


def _id_table(ids: Any, width: int) -> Any:
    """A path or a table as it is, and a list of ids or of pairs as a table."""
    ids = ids.tolist() if isinstance(ids, np.ndarray | torch.Tensor) else ids
    if not isinstance(ids, list | tuple):
        return as_source(ids)
    rows = np.array(ids, dtype=str).reshape(len(ids), -1 if len(ids) else width)
    if rows.shape[1] != width:
        raise InputError(f"Expected {width} ids in each row, and found {rows.shape[1]}.")
    return pa.table({str(index): column for index, column in enumerate(rows.T)})
