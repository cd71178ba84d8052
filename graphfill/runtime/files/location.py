"""Files and folders, local or remote, through fsspec.

A path is never a pattern. fsspec's `rm`, `mv`, `copy` and `cat` would take `*`, `?` and `[` in it
for a glob, so only the calls that act on one file are used.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from graphfill.errors import InputError
from graphfill.runtime.files.failures import naming_full_disk, retry

Url = str | os.PathLike[str]

EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"} | dict.fromkeys(
    ["az", "abfs", "abfss"], "azure"
)
RETRY_SECONDS = 120  # how long a server may fail before the work does
RESERVED = ".graphfill"  # the names of all temporary files and folders start so
STAGING = re.compile(rf"/{re.escape(RESERVED)}[^/]*/staging-[0-9a-f]{{32}}")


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
        extra = EXTRAS.get(url.partition("://")[0])
        options = _azure_account(url) if extra == "azure" else {}
        try:
            # Other processes write here too, so a remembered listing would soon be wrong.
            fs, path = fsspec.url_to_fs(url, use_listings_cache=False, **options)
        except (ImportError, ValueError) as error:
            missing = extra and isinstance(error, ImportError)
            cause = f"install graphfill with its '{extra}' extra." if missing else error
            raise InputError(f"Cannot open {url}: {cause}") from None
        return cls(fs, path.rstrip("/") or "/")

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, f"{self.path}/{name}")

    def __str__(self) -> str:
        if self.is_local:
            return self.path
        if account := self.fs.storage_options.get("account_name"):  # Azure's paths leave it out
            container, slash, key = self.path.partition("/")
            return f"abfs://{container}@{account}.dfs.core.windows.net{slash}{key}"
        return self.fs.unstrip_protocol(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.fs, self.path.rpartition("/")[0] or "/")

    @property
    def is_link(self) -> bool:
        return self.is_local and os.path.islink(self.path)

    def resolved(self) -> Location:
        """The same location, with every symbolic link followed."""
        if not self.is_local:
            return self
        if os.path.islink(path := os.path.realpath(self.path)):
            raise InputError(f"{self} is a link that leads back to itself.")
        return Location(self.fs, path)

    def retrying[Result](self, action: Callable[[], Result]) -> Result:
        """Do something here. On a server, try again while it fails in a way that may pass."""
        return action() if self.is_local else retry(action, str(self), RETRY_SECONDS)

    def details(self) -> dict[str, Any] | None:
        """Its `type` and `size`, or None. fsspec's `exists` takes any failure for absence."""
        try:
            return self.retrying(lambda: self.fs.info(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self) -> bool:
        return self.details() is not None

    def is_folder(self) -> bool:
        return (self.details() or {}).get("type") == "directory"

    def children(self) -> list[Location]:
        """What a folder holds. Nothing, for a file or for what does not exist."""
        try:
            paths = self.retrying(lambda: self.fs.ls(self.path, detail=False))
        except (FileNotFoundError, NotADirectoryError):
            return []
        # A bucket may list a folder's own marker.
        inside = {path.rstrip("/") for path in paths} - {self.path}
        return [Location(self.fs, path) for path in sorted(inside)]

    def make_folder(self) -> None:
        """A bucket has no folders, and is never created: its name may be mistyped."""
        if not self.fs.async_impl:
            with self.writing():
                self.fs.makedirs(self.path, exist_ok=True)

    def check_writable(self) -> None:
        """Refuse a local folder that cannot be made or written."""
        nearest = next(
            path for path in (Path(self.path), *Path(self.path).parents) if path.exists()
        )
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"Cannot write to {self}: {nearest} is not a writable folder.")

    def check_shared(self) -> None:
        """On a worker: refuse a local path that this machine does not have."""
        if self.is_local and not self.exists():
            folder = STAGING.sub("", self.path) if STAGING.search(self.path) else self.parent
            raise InputError(
                f"A worker on {socket.gethostname()} cannot see {folder}. "
                "Use a bucket, such as s3://BUCKET/PATH, or a folder that every machine mounts."
            )

    def remove(self) -> None:
        """A file, or a folder with all that it holds. A link is not followed."""
        if self.is_link or not self.is_folder():
            self.remove_file()
        elif self.is_local:
            shutil.rmtree(self.path)
        else:
            for child in self.children():
                child.remove()
            self.remove_if_empty()

    def remove_file(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            self.retrying(lambda: self.fs.rm_file(self.path))

    def remove_if_empty(self) -> None:
        """In a bucket there is nothing to do: a folder disappears with its last file."""
        if not self.fs.async_impl:
            with suppress(OSError):
                self.fs.rmdir(self.path)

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

    def read_if_there(self) -> bytes | None:
        try:
            return self.retrying(lambda: self.fs.cat_file(self.path))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        except PermissionError as error:
            raise InputError(f"Cannot read {self}: {error.strerror}.") from None

    def read_range(self, start: int, stop: int) -> bytes:
        return self.retrying(lambda: self.fs.cat_file(self.path, start=start, end=stop))

    def head(self, size: int = 1024) -> bytes:
        """A regular file's first bytes. Nothing, for anything else."""
        details = self.details()
        if not details or details["type"] != "file" or not details["size"]:
            return b""
        return self.read_range(0, min(size, details["size"]))

    def parse_json(self, content: bytes) -> Any:
        try:
            return json.loads(content)
        except ValueError as error:
            raise InputError(f"{self} is damaged: {error}. Restore it, or make it anew.") from None

    def peek_json(self) -> Any:
        """The JSON in a file that graphfill may not have written, or None if it holds none."""
        with suppress(ValueError, RecursionError):
            if self.head(1) in (b"{", b"["):
                return json.loads(self.read_bytes())
        return None

    def writing(self) -> AbstractContextManager[None]:
        """A full disk in this block is reported under the name that this file is to have."""
        if self.name.startswith("."):  # a lock or a journal, which means nothing to the user
            return self.parent.writing()
        return naming_full_disk(STAGING.sub("", str(self)))

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        with self.writing(), self.fs.open(self.path, "wb") as stream:
            yield stream

    def write_bytes(self, content: bytes) -> None:
        """Readers see the old file or the new one, never a part."""
        self.parent.make_folder()
        if not self.is_local:  # a bucket shows an object only when it is whole
            self.retrying(lambda: self.fs.pipe_file(self.path, content))
            return
        draft = self.parent / f"{RESERVED}-{uuid.uuid4().hex}.draft"
        try:
            with self.writing():
                Path(draft.path).write_bytes(content)
                os.replace(draft.path, self.path)
        finally:
            draft.remove_file()

    def write_json(self, content: Any) -> None:
        self.write_bytes(json_bytes(content))

    def remove_drafts(self) -> None:
        """Remove the temporary files that a process killed in `write_bytes` left in this folder."""
        for child in self.children():
            if re.fullmatch(rf"{re.escape(RESERVED)}-[0-9a-f]{{32}}\.draft", child.name):
                child.remove_file()


def json_bytes(content: Any) -> bytes:
    return json.dumps(content, indent=1, allow_nan=False).encode() + b"\n"


def _azure_account(url: str) -> dict[str, str]:
    """adlfs finds the account in `CONTAINER@ACCOUNT.dfs.core.windows.net`, but not in its stem."""
    match = re.match(r"\w+://[^/@]+@(\w+)(/|$)", url)
    return {"account_name": match[1]} if match else {}
