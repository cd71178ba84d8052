"""What training hands on to prediction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import nn

from graphfill.config import TrainConfig
from graphfill.errors import GraphfillError, InputError
from graphfill.features.types import ColumnType, column_type
from graphfill.features.types.base import Calibration
from graphfill.ops.platt import Platt
from graphfill.schema import Column
from graphfill.store.stored import StoredGraph

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    """What it takes to build the model again, beside its settings and the columns' statistics."""

    nodes: int  # of the graph that it was trained on
    digest: str
    directed: bool | None = None  # None in runs of formats 1 and 2, which did not record it
    weighted: bool | None = None
    # Of completion. Columns are given by their index among the run's.
    targets: Sequence[int] = ()
    uses_row_features: bool = False  # whether a node's other columns help to fill each
    wide: Sequence[int] = ()  # the columns that go through shortlists
    # Of classification.
    classes: Sequence[str] = ()
    multilabel: bool = False

    @classmethod
    def of(cls, graph: StoredGraph, **more: Any) -> ModelMetadata:
        manifest, relation = graph.manifest, graph.manifest.schema.relation
        return cls(
            nodes=manifest.nodes,
            digest=manifest.digest,
            directed=relation.directed,
            weighted=relation.weighted,
            **more,
        )


@dataclass(frozen=True)
class TrainedModel:
    metadata: ModelMetadata
    column_stats: Sequence[ColumnType]
    weights: Arrays
    calibrations: Sequence[Calibration] = ()  # of completion: one for each target
    link_calibration: Platt | None = None

    def load_into(self, model: nn.Module) -> None:
        weights = {name: torch.tensor(array) for name, array in self.weights.items()}
        try:
            model.eval().load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                f"The run's weights no longer fit its model's class. {error}"
            ) from None

    def check_serves(
        self,
        graph: StoredGraph,
        config: TrainConfig,
        open_training_graph: Callable[[], StoredGraph],
    ) -> None:
        """Refuse a graph that the model would misread."""
        if graph.manifest.digest == self.metadata.digest:
            return
        if config.encoder not in (None, "walk"):
            raise InputError(
                f"--encoder {config.encoder} learns a row for each node, so it cannot serve "
                "another graph. Train with --encoder walk."
            )
        trained_on, given = self.metadata, graph.manifest.schema.relation
        if trained_on.directed is None:
            try:
                trained_on = ModelMetadata.of(open_training_graph())
            except (GraphfillError, OSError):
                return  # nothing tells how that graph was imported
        for flag, then, now in (
            ("--directed", trained_on.directed, given.directed),
            ("--weight", trained_on.weighted, given.weighted),
        ):
            if then != now:
                raise InputError(
                    f"{graph.root} was imported {'with' if now else 'without'} {flag}, and the "
                    f"run's graph {'with' if then else 'without'} it. "
                    "Import it alike, or train again."
                )

    def serialize(self) -> tuple[dict[str, Any], Arrays]:
        """As JSON, and as the arrays that are stored beside it."""
        arrays, columns = {f"model.{name}": array for name, array in self.weights.items()}, []
        for index, stats in enumerate(self.column_stats):
            columns.append({"column": asdict(stats.column)})
            for name in (field.name for field in fields(stats) if field.name != "column"):
                if isinstance(value := getattr(stats, name), np.ndarray):
                    arrays[f"column{index}.{name}"] = value
                else:
                    columns[-1][name] = value
        described = {
            "metadata": asdict(self.metadata),
            "columns": columns,
            "calibrations": [asdict(calibration) for calibration in self.calibrations],
            "link_calibration": self.link_calibration and asdict(self.link_calibration),
        }
        return described, arrays

    @classmethod
    def deserialize(cls, described: dict[str, Any], arrays: Arrays) -> TrainedModel:
        groups: dict[str, Arrays] = {}
        for name, array in arrays.items():
            group, _, member = name.partition(".")
            groups.setdefault(group, {})[member] = array
        stats = []
        for index, stored in enumerate(described["columns"]):
            column = Column(**stored["column"])
            given = stored | groups[f"column{index}"] | {"column": column}
            stats.append(column_type(column.kind)(**given))
        metadata, platt = ModelMetadata(**described["metadata"]), described["link_calibration"]
        calibrations = [
            stats[target].calibration_type(**calibration)
            for target, calibration in zip(metadata.targets, described["calibrations"])
        ]
        return cls(metadata, stats, groups.get("model", {}), calibrations, platt and Platt(**platt))


def weights_of(model: nn.Module) -> Arrays:
    return {name: tensor.cpu().contiguous().numpy() for name, tensor in model.state_dict().items()}
