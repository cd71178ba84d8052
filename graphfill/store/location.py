"""Files and folders, local or remote, through fsspec."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from graphfill.errors import InputError

Url = str | os.PathLike[str]


@dataclass(frozen=True)
class Location:
    """A path on a file system."""

    fs: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def of(cls, url: Url) -> Location:
        url = str(url)
        if not url:
            raise InputError("A path is empty. Name a file or folder.")
        if "://" in url and urlsplit(url).password:
            # Locations are written into runs and messages.
            raise InputError("A URL holds a password. Give credentials through the environment.")
        try:
            fs, path = fsspec.url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {url}: {error}") from None
        return cls(fs, path.rstrip("/") or "/")

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.fs, self.path.rpartition("/")[0] or "/")

    def exists(self) -> bool:
        return self.fs.exists(self.path)

    def children(self) -> list[Location]:
        return [Location(self.fs, path) for path in sorted(self.fs.ls(self.path, detail=False))]

    def make_folder(self) -> None:
        self.check_writable()
        self.fs.makedirs(self.path, exist_ok=True)

    def check_writable(self) -> None:
        """Fail now, and not after the work, if no folder can be written here. It leaves nothing."""
        if self.is_local:
            nearest = next(
                path for path in (Path(self.path), *Path(self.path).parents) if path.exists()
            )
            if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
                raise InputError(f"Cannot write to {self}: {nearest} is not a writable folder.")

    def remove(self) -> None:
        if self.exists():
            self.fs.rm(self.path, recursive=True)

    def open(self, compression: str | None = None) -> IO[bytes]:
        try:
            return self.fs.open(self.path, "rb", compression=compression)
        except FileNotFoundError:
            raise InputError(f"{self} does not exist. Check the path.") from None
        except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"Cannot read {self}: {error.strerror}.") from None

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_json(self) -> Any:
        try:
            return json.loads(self.read_bytes())
        except ValueError as error:
            raise InputError(f"{self} is damaged: {error}. Restore it, or make it anew.") from None

    @contextmanager
    def draft(self) -> Iterator[Location]:
        """A hidden file beside this one, which is gone when the block ends."""
        self.parent.make_folder()
        draft = self.parent / f".{uuid.uuid4().hex[:8]}.{self.name}"
        try:
            yield draft
        finally:
            draft.remove()

    def move_to(self, target: Location) -> None:
        self.fs.mv(self.path, target.path)

    def write_bytes(self, content: bytes) -> None:
        """Readers see the old file or the new one, never a part."""
        with self.draft() as draft:
            self.fs.pipe_file(draft.path, content)
            draft.move_to(self)

    def write_json(self, content: Any) -> None:
        self.write_bytes(json.dumps(content, indent=1, allow_nan=False).encode() + b"\n")
