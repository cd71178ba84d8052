"""A finished run's folder. docs/formats.md describes the files."""

from __future__ import annotations

import zlib
from dataclasses import asdict, dataclass
from typing import Any

import safetensors.numpy

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.store.location import Location
from graphfill.store.manifest import read_sealed, write_sealed
from graphfill.store.stored import StoredGraph
from graphfill.tasks.learned import Learned
from graphfill.training.job import Result

FORMAT = 2  # format 1 is a subset, and is read as it is
FILE_NAME = "run.json"


@dataclass(frozen=True)
class GraphPin:
    """The graph that a run was trained on."""

    url: str
    generation: str
    digest: str

    @classmethod
    def of(cls, graph: StoredGraph) -> GraphPin:
        return cls(str(graph.root), graph.manifest.generation, graph.manifest.digest)

    def open(self) -> StoredGraph:
        """That generation, or a later one with the same contents."""
        root = Location.of(self.url)
        if root.exists():
            pinned = self.generation if (root / self.generation).exists() else None
            graph = StoredGraph.open(self.url, pinned)
            if graph.manifest.digest == self.digest:
                return graph
        raise InputError(
            f"The run's graph, {self.url}, was moved or replaced. Name it with --graph."
        )


@dataclass(frozen=True)
class Record:
    config: TrainConfig  # with the defaults filled in
    graph: GraphPin
    result: Result

    def write(self, folder: Location) -> None:
        """`run.json` goes last: without it a folder is not a finished run."""
        weights = safetensors.numpy.save(self.result.learned.arrays)
        (folder / FILE_NAME).remove()
        (folder / "weights.safetensors").write_bytes(weights)
        (folder / "metrics.json").write_json(self.result.metrics)
        (folder / "history.json").write_json(self.result.history)
        fields: dict[str, Any] = {
            "config": asdict(self.config),
            "graph": asdict(self.graph),
            "weights_checksum": zlib.crc32(weights),
            "facts": self.result.learned.facts,
        }
        write_sealed(folder / FILE_NAME, FORMAT, fields)

    @classmethod
    def read(cls, folder: Location) -> Record:
        advice = "Make a run with `graphfill train`. If that was interrupted, repeat it to resume."
        fields = read_sealed(folder / FILE_NAME, FORMAT, advice)
        weights = (file := folder / "weights.safetensors").read_bytes()
        if zlib.crc32(weights) != fields["weights_checksum"]:
            raise InputError(f"{file} is damaged. Restore it, or train again with --overwrite.")
        result = Result(
            (folder / "metrics.json").read_json(),
            (folder / "history.json").read_json(),
            Learned(fields["facts"], safetensors.numpy.load(weights)),
        )
        return cls(TrainConfig(**fields["config"]), GraphPin(**fields["graph"]), result)
