"""What training hands on to prediction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.sampler.codecs import Codec
from graphfill.store.columns import Column
from graphfill.store.stored import StoredGraph


@dataclass(frozen=True)
class Learned:
    facts: dict[str, Any]  # JSON
    arrays: dict[str, np.ndarray]

    @classmethod
    def pack(
        cls,
        graph: StoredGraph,
        codecs: Sequence[Codec],
        model: nn.Module,
        calibration: np.ndarray,
        **facts: Any,
    ) -> Learned:
        state = model.state_dict()
        arrays = {
            f"model.{name}": tensor.cpu().contiguous().numpy() for name, tensor in state.items()
        }
        columns = [asdict(codec) for codec in codecs]
        for place, column in enumerate(columns):
            for name in [name for name, value in column.items() if isinstance(value, np.ndarray)]:
                arrays[f"column{place}.{name}"] = column.pop(name)
        facts |= {
            "columns": columns,
            "nodes": graph.manifest.nodes,
            "digest": graph.manifest.digest,
        }
        return cls(facts, arrays | {"calibration": calibration})

    @property
    def calibration(self) -> np.ndarray:
        return self.arrays["calibration"]

    def codecs(self) -> list[Codec]:
        return [
            Codec(**own | {"column": Column(**own["column"])} | self._under(f"column{place}."))
            for place, own in enumerate(self.facts["columns"])
        ]

    def load_into(self, model: nn.Module) -> None:
        weights = {name: torch.tensor(array) for name, array in self._under("model.").items()}
        try:
            model.eval().load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                f"The run's weights no longer fit its model's class. {error}"
            ) from None

    def check_serves(self, graph: StoredGraph, config: TrainConfig) -> None:
        if config.encoder not in (None, "walk") and graph.manifest.digest != self.facts["digest"]:
            raise InputError(
                f"--encoder {config.encoder} learns a row for each node, so it cannot serve "
                "another graph. Train with --encoder walk."
            )

    def _under(self, prefix: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}
