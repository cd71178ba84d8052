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
from graphfill.runtime.files.location import Location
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
        if self.folder.exists() and not self.folder.is_folder():
            raise InputError(f"{self.folder} is in the way. Move it away, or use a new --out.")
        self.folder.remove_drafts()
        # Another run's are known to be checkpoints by the checksum in their names.
        files = [file for file in self._files() if not self._is_own(file)]
        others = {file: snapshot for file in files if (snapshot := _read(file))}
        if overwrite:
            for file in others:
                file.remove_file()
        elif others:
            *_, newest = others.values()
            flags = TrainConfig(**newest.facts["config"]).differences(self.config)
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
        saved = self.saved()
        kept = [file for file in saved if file.name <= name][-KEPT:]
        for file in set(saved) - set(kept):
            file.remove_file()

    def saved(self) -> list[Location]:
        """This run's, oldest first."""
        return [file for file in self._files() if self._is_own(file)]

    def latest(self) -> Snapshot | None:
        return next(filter(None, map(_read, reversed(self.saved()))), None)

    @property
    def _inputs(self) -> str:
        # Without the settings left as they are, so that a release may add one.
        given = self.config.differences(TrainConfig())
        settings = {name: v for name, v in asdict(self.config).items() if flag(name) in given}
        return fingerprint([self.digest, settings])[:12]

    def _is_own(self, file: Location) -> bool:
        return file.name.startswith(self._inputs)

    def _files(self) -> list[Location]:
        return [file for file in self.folder.children() if NAME.fullmatch(file.name)]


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
