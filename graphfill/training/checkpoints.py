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
FORMAT = 3
NAME = re.compile(
    r"(?P<fingerprint>[0-9a-f]{12})-step(?P<step>\d{10})-(?P<checksum>[0-9a-f]{8})\.safetensors"
)
METADATA = "facts"  # the tensor that holds the JSON
KEPT = 2  # the older one serves if the newer is damaged


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    metadata: dict[str, Any]  # JSON

    @property
    def is_outdated(self) -> bool:
        """Whether an earlier release wrote it. Those had other names for the weights."""
        return self.metadata["format"] < FORMAT

    def with_prefix(self, prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}


@dataclass(frozen=True)
class Checkpoints:
    """One run's checkpoints. Any number of workers, on any partitioning, can resume from them."""

    folder: Location
    config: TrainConfig
    digest: str  # of the graph

    def claim(self, overwrite: bool) -> None:
        """Refuse a folder in which another run was interrupted, or with `overwrite` clear it."""
        if self.folder.exists() and not self.folder.is_folder():
            raise InputError(f"{self.folder} is in the way. Move it away, or use a new --out.")
        self.folder.remove_drafts()
        # The checksum in a file's name proves that it is a checkpoint, and so may be removed.
        files = [file for file in self._files() if not self._is_this_runs(file)]
        others = {file: checkpoint for file in files if (checkpoint := _read(file))}
        resumable = [checkpoint for checkpoint in others.values() if not checkpoint.is_outdated]
        if overwrite:
            for file in others:
                file.remove_file()
        elif others and not resumable:
            log.warning(f"{self._outdated_notice} Its files stay until you remove them.")
        elif resumable:
            flags = TrainConfig(**resumable[-1].metadata["config"]).differences(self.config)
            raise InputError(
                f"{self.folder.parent} holds an unfinished run with another "
                f"{', '.join(flags[:3]) if flags else 'graph'}. Use a new --out, or --overwrite."
            )

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        """Older checkpoints are removed only once the new one is complete."""
        metadata = checkpoint.metadata | {"format": FORMAT, "config": asdict(self.config)}
        text = torch.from_numpy(np.frombuffer(json.dumps(metadata).encode(), np.uint8).copy())
        tensors = {
            name: t.detach().to("cpu", copy=True).contiguous()
            for name, t in checkpoint.tensors.items()
        }
        content = safetensors.torch.save(tensors | {METADATA: text})
        name = f"{self._fingerprint}-step{step:010}-{zlib.crc32(content):08x}.safetensors"
        (self.folder / name).write_bytes(content)
        saved = self.saved()
        kept = [file for file in saved if file.name <= name][-KEPT:]
        for file in set(saved) - set(kept):
            file.remove_file()

    def saved(self) -> list[Location]:
        """This run's, oldest first."""
        return [file for file in self._files() if self._is_this_runs(file)]

    def latest(self) -> Checkpoint | None:
        """The newest undamaged one, if training can resume from it."""
        checkpoint = next(filter(None, map(_read, reversed(self.saved()))), None)
        if checkpoint and checkpoint.is_outdated:
            log.warning(self._outdated_notice)
            return None
        return checkpoint

    @property
    def _outdated_notice(self) -> str:
        return (
            f"{self.folder} holds an unfinished run of an earlier graphfill, "
            "which this one cannot resume. Training starts over."
        )

    @property
    def _fingerprint(self) -> str:
        # Settings at their defaults are left out, so that a release may add one.
        given = self.config.differences(TrainConfig())
        settings = {name: v for name, v in asdict(self.config).items() if flag(name) in given}
        return fingerprint([self.digest, settings])[:12]

    def _is_this_runs(self, file: Location) -> bool:
        return file.name.startswith(self._fingerprint)

    def _files(self) -> list[Location]:
        return [file for file in self.folder.children() if NAME.fullmatch(file.name)]


def _read(file: Location) -> Checkpoint | None:
    content = file.read_bytes()
    if not file.name.endswith(f"-{zlib.crc32(content):08x}.safetensors"):
        log.warning(f"{file} fails its checksum, and is passed over.")
        return None
    tensors = safetensors.torch.load(content)
    metadata = json.loads(tensors.pop(METADATA).numpy().tobytes())
    if metadata["format"] > FORMAT:
        raise InputError(
            f"{file} has format {metadata['format']}, newer than {FORMAT}. Upgrade graphfill."
        )
    return Checkpoint(tensors, metadata)
