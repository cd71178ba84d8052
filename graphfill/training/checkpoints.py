"""Checkpoints: one safetensors file each, whose name has its step and its checksum."""

from __future__ import annotations

import json
import logging
import re
import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from graphfill.checks import flag
from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.store.location import Location
from graphfill.store.manifest import fingerprint

log = logging.getLogger("graphfill")
FORMAT = 2
NAME = re.compile(
    r"(?P<inputs>[0-9a-f]{12})-step(?P<step>\d{10})-(?P<checksum>[0-9a-f]{8})\.safetensors"
)
KEPT = 2  # the older one serves if the newer is damaged


@dataclass(frozen=True)
class Snapshot:
    tensors: dict[str, Tensor]
    facts: dict[str, Any]  # JSON

    def under(self, prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}


@dataclass(frozen=True)
class Checkpoints:
    """Those of one run. They belong to its inputs, and not to any worker or partitioning."""

    folder: Location
    config: TrainConfig
    digest: str  # of the graph

    def claim(self, overwrite: bool) -> None:
        """Refuse a folder in which another run was interrupted, or clear it."""
        for file in (others := [file for file in self._files() if not self._is_own(file)]):
            if overwrite:
                file.remove()
        if others and not overwrite:
            found = _read(others[-1])
            flags = found and TrainConfig(**found.facts["config"]).differences(self.config)
            raise InputError(
                f"{self.folder.parent} holds an unfinished run with another "
                f"{', '.join(flags[:3]) if flags else 'graph'}. Use a new --out, or --overwrite."
            )

    def save(self, step: int, snapshot: Snapshot) -> None:
        """The new one is whole before any older one goes."""
        facts = snapshot.facts | {"format": FORMAT, "config": asdict(self.config)}
        text = torch.from_numpy(np.frombuffer(json.dumps(facts).encode(), np.uint8).copy())
        tensors = {
            name: t.detach().to("cpu", copy=True).contiguous()
            for name, t in snapshot.tensors.items()
        }
        content = safetensors.torch.save(tensors | {"facts": text})
        name = f"{self._inputs}-step{step:010}-{zlib.crc32(content):08x}.safetensors"
        (self.folder / name).write_bytes(content)
        kept = [file for file in self._files() if self._is_own(file) and file.name <= name][-KEPT:]
        for file in set(self.folder.children()) - set(kept):
            if NAME.search(file.name):  # also a draft that a killed run left
                file.remove()

    def latest(self) -> Snapshot | None:
        for file in filter(self._is_own, reversed(self._files())):
            if snapshot := _read(file):
                return snapshot
        return None

    def clear(self) -> None:
        children = self.folder.children() if self.folder.exists() else []
        ours = [file for file in children if NAME.search(file.name)]
        for location in [self.folder] if ours == children else ours:
            location.remove()

    @property
    def _inputs(self) -> str:
        # Without the settings left as they are, so that a release may add one.
        given = self.config.differences(TrainConfig())
        settings = {name: v for name, v in asdict(self.config).items() if flag(name) in given}
        return fingerprint([self.digest, settings])[:12]

    def _is_own(self, file: Location) -> bool:
        return file.name.startswith(self._inputs)

    def _files(self) -> list[Location]:
        children = self.folder.children() if self.folder.exists() else []
        return [file for file in children if NAME.fullmatch(file.name)]


def _read(file: Location) -> Snapshot | None:
    content = file.read_bytes()
    if not file.name.endswith(f"-{zlib.crc32(content):08x}.safetensors"):
        log.warning(f"{file} fails its checksum, and is passed over.")
        return None
    tensors = safetensors.torch.load(content)
    facts = json.loads(tensors.pop("facts").numpy().tobytes())
    if facts["format"] > FORMAT:
        raise InputError(
            f"{file} has format {facts['format']}, newer than {FORMAT}. Upgrade graphfill."
        )
    return Snapshot(tensors, facts)
