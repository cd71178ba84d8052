"""Training a model, and publishing its run."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from graphfill.api.workers import run_job
from graphfill.config import Resources, Supervision, TrainConfig
from graphfill.errors import InputError, Stalled
from graphfill.models.registry import model_type
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location
from graphfill.runtime.files.publish import Publication, publishing_in, recover
from graphfill.runtime.termination import Stopped
from graphfill.sampler.backends import hop_sampler
from graphfill.store.cache import TIERS
from graphfill.store.stored import StoredGraph
from graphfill.tasks import TASKS
from graphfill.training import job
from graphfill.training.checkpoints import Checkpoints
from graphfill.training.metrics import STAGES
from graphfill.training.observer import RunObserver
from graphfill.training.ownership import REPORT, is_report, written_run_files
from graphfill.training.progress import showing_steps
from graphfill.training.record import FILE_NAME, FILES, GraphReference, RunRecord

log = logging.getLogger("graphfill")


@dataclass(frozen=True)
class Training:
    graph: StoredGraph
    config: TrainConfig  # with the defaults filled in
    resources: Resources
    supervision: Supervision
    progress: bool

    @classmethod
    def of(
        cls,
        graph: StoredGraph,
        config: TrainConfig,
        resources: Resources,
        supervision: Supervision,
        progress: bool,
    ) -> Training:
        graph = graph.within(Budget.of(resources))
        config = TASKS[config.task].resolve(graph, config)
        hop_sampler(config.sampler)  # fails now if it is not installed
        return cls(graph, config, resources, supervision, progress)

    def run(
        self, publication: Publication | None = None, checkpoints: Checkpoints | None = None
    ) -> RunRecord:
        started, config, supervision = time.perf_counter(), self.config, self.supervision
        with showing_steps(config.model, self.progress) as report:
            observer = RunObserver(report, publication.folder / "series" if publication else None)
            work = partial(job.train, config, checkpoints, supervision.checkpoint_every)
            shared = publication.staging if publication else None
            result = run_job(
                work, self.graph, config, self.resources, supervision, observer, shared
            )
        result.metrics.update(_counted(observer), seconds=time.perf_counter() - started)
        return RunRecord(config, GraphReference.of(self.graph), result)

    def run_in(self, folder: Location, overwrite: bool) -> RunRecord:
        """Finding it done takes no lock, so that the folder may be read-only."""
        recover(folder)
        if _holds_run(folder) and not overwrite:
            return _same_run(folder, self.graph, self.config)
        with run_output(folder) as publication:
            return self.publish(publication, overwrite)

    def publish(self, publication: Publication, overwrite: bool, lasting: bool = True) -> RunRecord:
        """Train, resume or find it done. Only a `lasting` folder is there to resume from later."""
        folder = publication.folder
        if _holds_run(folder) and not overwrite:
            return _same_run(folder, self.graph, self.config)
        checkpoints = Checkpoints(folder / "checkpoints", self.config, self.graph.manifest.digest)
        checkpoints.claim(overwrite)
        (folder / "series").remove_drafts()
        try:
            record = self.run(publication, checkpoints)
        except (Stopped, Stalled) as error:
            if lasting and checkpoints.saved():
                promise = "The same command resumes from the last checkpoint."
                raise type(error)(f"{error} {promise}") from None
            raise
        warn_of_weak_results(record)
        record.write(publication.staging)
        stale = [folder / REPORT] if is_report(folder / REPORT) else []
        replaced = [*written_run_files(folder), *stale, *checkpoints.saved()]
        publication.commit(FILES, replaced, retracted=stale)
        return record


@contextmanager
def run_output(folder: Location) -> Iterator[Publication]:
    """Lock a run's folder, and refuse it now if another's file is in the way."""
    with publishing_in(folder) as publication:
        publication.check(FILES, written_run_files(folder))
        yield publication


def _holds_run(folder: Location) -> bool:
    return folder / FILE_NAME in written_run_files(folder)


def warn_of_weak_results(record: RunRecord) -> None:
    metrics = record.result.metrics
    if not metrics["validation"]:
        log.warning(
            "Without validation data, training cannot stop early and scores are not calibrated."
        )
    weak = [repr(name) for name, c in metrics["columns"].items() if c.get("predictable") is False]
    if weak and not model_type(record.config).is_constant:
        log.warning(
            f"Not predicted better than by the commonest value or the mean: {', '.join(weak)}."
        )


def _counted(observer: RunObserver) -> dict[str, Any]:
    """The final counts of the Prometheus metrics, over all workers."""
    return {
        "seeds": int(observer.total("graphfill_seeds_total")),
        "restarts": observer.status.restarts if observer.status else 0,
        "bytes": {
            tier: int(observer.total("graphfill_feature_bytes_total", tier=tier)) for tier in TIERS
        },
        "stage_seconds": {
            name: observer.total("graphfill_stage_seconds_total", stage=name) for name in STAGES
        },
    }


def _same_run(folder: Location, graph: StoredGraph, config: TrainConfig) -> RunRecord:
    record = RunRecord.read(folder)
    if record.graph.digest != graph.manifest.digest:
        raise InputError(f"{folder} holds a run on another graph. Use a new --out, or --overwrite.")
    if flags := record.config.differences(config):
        raise InputError(
            f"{folder} holds a run with another {', '.join(flags[:3])}. "
            "Use a new --out, or --overwrite."
        )
    log.info(f"{folder} already holds this run.")
    return record
