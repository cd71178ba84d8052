"""Files and folders, local or remote, through fsspec."""

from __future__ import annotations

import json
import logging
import os
import random
import re
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from graphfill.errors import GraphfillError, InputError

Url = str | os.PathLike[str]
Result = TypeVar("Result")

log = logging.getLogger("graphfill")
EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure"}
RETRY_SECONDS = 120  # how long a server may fail before the work does
DENIALS = re.compile("Credential|Authenticat|Authoriz|Forbidden|Unauthorized")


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
            # Other processes write here too, so a remembered listing would soon be wrong.
            fs, path = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            extra = isinstance(error, ImportError) and EXTRAS.get(url.partition(":")[0])
            cause = f"install graphfill with its '{extra}' extra." if extra else error
            raise InputError(f"Cannot open {url}: {cause}") from None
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

    def holds(self, file: Location) -> bool:
        """Whether this file, folder or glob takes that file in, however either is spelled."""
        real = os.path.realpath if self.is_local else str
        own, path = real(self.path), PurePosixPath(real(file.path))
        return self.fs == file.fs and (path.is_relative_to(own) or path.match(own))

    def retrying(self, action: Callable[[], Result]) -> Result:
        """Do something here. On a server, try again with back-off while it fails."""
        deadline, pause = None, 0.1
        while True:
            try:
                return action()
            except (FileNotFoundError, GraphfillError, MemoryError):
                raise
            except Exception as error:  # each store's client has its own kinds
                if self.is_local:
                    raise
                cause = f"{type(error).__name__}: {error}"
                if isinstance(error, PermissionError) or DENIALS.search(cause):
                    raise InputError(
                        f"Access to {self} is denied ({cause}). "
                        "Check the credentials in the environment, on every machine."
                    ) from None
                if deadline is None:
                    log.warning(f"{self} failed ({cause}). Trying again.")
                    deadline = time.monotonic() + RETRY_SECONDS
                if time.monotonic() > deadline:
                    raise GraphfillError(f"{self} failed for {RETRY_SECONDS} s. {cause}") from None
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, 5)

    def details(self) -> dict[str, Any] | None:
        """Its `type` and `size`, or None. fsspec's own tests take any failure for absence."""
        try:
            return self.retrying(lambda: self.fs.info(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self) -> bool:
        return self.details() is not None

    def is_folder(self) -> bool:
        return (self.details() or {}).get("type") == "directory"

    def children(self) -> list[Location]:
        paths = self.retrying(lambda: self.fs.ls(self.path, detail=False))
        return [Location(self.fs, path.rstrip("/")) for path in sorted(paths)]

    def make_folder(self) -> None:
        """A bucket has no folders, and is never made: its name may be a slip."""
        if self.is_local:
            self.check_writable()
        if self.is_local or not self.fs.async_impl:
            self.fs.makedirs(self.path, exist_ok=True)

    def check_writable(self) -> None:
        """Fail now, and not after the work, if no folder can be written here. It leaves nothing."""
        if self.is_local:
            nearest = next(
                path for path in (Path(self.path), *Path(self.path).parents) if path.exists()
            )
            if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
                raise InputError(f"Cannot write to {self}: {nearest} is not a writable folder.")
            return
        try:
            with (self / "probe").draft() as draft:
                self.retrying(lambda: self.fs.pipe_file(draft.path, b""))
        except FileNotFoundError:
            raise InputError(f"Cannot write to {self}: there is no such bucket.") from None

    def check_shared(self) -> None:
        """On a worker: refuse a folder if this file in it is on another machine alone."""
        if self.is_local and not self.exists():
            raise InputError(
                f"A worker on {socket.gethostname()} cannot see {self.parent}. "
                "Use a bucket, such as s3://BUCKET/PATH, or a folder that every machine mounts."
            )

    def remove(self) -> None:
        if self.exists():
            self.retrying(lambda: self.fs.rm(self.path, recursive=True))

    def open(self, compression: str | None = None) -> IO[bytes]:
        try:
            return self.retrying(lambda: self.fs.open(self.path, "rb", compression=compression))
        except FileNotFoundError:
            raise InputError(f"{self} does not exist. Check the path.") from None
        except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"Cannot read {self}: {error.strerror}.") from None

    def read_bytes(self) -> bytes:
        def read() -> bytes:
            with self.open() as file:
                return file.read()

        return self.retrying(read)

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
        self.retrying(lambda: self.fs.mv(self.path, target.path))

    def write_bytes(self, content: bytes) -> None:
        """Readers see the old file or the new one, never a part."""
        if self.fs.async_impl:  # a bucket shows an object only when it is whole
            self.retrying(lambda: self.fs.pipe_file(self.path, content))
            return
        with self.draft() as draft:
            self.fs.pipe_file(draft.path, content)
            draft.move_to(self)

    def write_json(self, content: Any) -> None:
        self.write_bytes(json.dumps(content, indent=1, allow_nan=False).encode() + b"\n")
