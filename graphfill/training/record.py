"""A finished run's folder. docs/formats.md describes the files."""

from __future__ import annotations

import zlib
from dataclasses import asdict, dataclass
from typing import Any

import safetensors.numpy

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.runtime.files.journal import read_committed
from graphfill.runtime.files.location import Location
from graphfill.runtime.files.publish import workspace_of
from graphfill.store import manifest
from graphfill.store.manifest import unseal, write_sealed
from graphfill.store.stored import StoredGraph
from graphfill.tasks.trained import TrainedModel
from graphfill.training.job import Result
from graphfill.training.migrations import migrate_run

FORMAT = 3
FILE_NAME = "run.json"
WEIGHTS, METRICS, HISTORY = "weights.safetensors", "metrics.json", "history.json"
FILES = (WEIGHTS, METRICS, HISTORY, FILE_NAME)  # a folder is a finished run once it has the last


@dataclass(frozen=True)
class GraphReference:
    """The graph that a run was trained on."""

    url: str
    generation: str
    digest: str

    @classmethod
    def of(cls, graph: StoredGraph) -> GraphReference:
        return cls(str(graph.root), graph.manifest.generation, graph.manifest.digest)

    def open(self) -> StoredGraph:
        """That generation, or a later one with the same contents."""
        root = Location.of(self.url)
        if root.exists():
            kept = (root / self.generation / manifest.FILE_NAME).exists()
            graph = StoredGraph.open(self.url, self.generation if kept else None)
            if graph.manifest.digest == self.digest:
                return graph
        raise InputError(
            f"The run's graph, {self.url}, was moved or replaced. Name it with --graph."
        )


@dataclass(frozen=True)
class RunRecord:
    config: TrainConfig  # with the defaults filled in
    graph: GraphReference
    result: Result

    def write(self, folder: Location) -> None:
        model, arrays = self.result.trained_model.serialize()
        weights = safetensors.numpy.save(arrays)
        (folder / WEIGHTS).write_bytes(weights)
        (folder / METRICS).write_json(self.result.metrics)
        (folder / HISTORY).write_json(self.result.history)
        fields: dict[str, Any] = {
            "config": asdict(self.config),
            "graph": asdict(self.graph),
            "weights_checksum": zlib.crc32(weights),
            "model": model,
        }
        write_sealed(folder / FILE_NAME, FORMAT, fields)

    @classmethod
    def read(cls, folder: Location) -> RunRecord:
        advice = "Make a run with `graphfill train`. If that was interrupted, repeat it to resume."
        found = read_committed(workspace_of(folder), FILES)
        fields = unseal(folder / FILE_NAME, found.get(FILE_NAME), FORMAT, advice)
        remedy = "Restore it, or train again with --overwrite."
        if missing := [name for name in FILES if name not in found]:
            raise InputError(f"{folder / missing[0]} does not exist. {remedy}")
        if zlib.crc32(found[WEIGHTS]) != fields["weights_checksum"]:
            raise InputError(f"{folder / WEIGHTS} is damaged. {remedy}")
        fields, arrays = migrate_run(fields, safetensors.numpy.load(found[WEIGHTS]))
        result = Result(
            (folder / METRICS).parse_json(found[METRICS]),
            (folder / HISTORY).parse_json(found[HISTORY]),
            TrainedModel.deserialize(fields["model"], arrays),
        )
        return cls(TrainConfig(**fields["config"]), GraphReference(**fields["graph"]), result)
