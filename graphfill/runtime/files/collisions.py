"""Refusing an output that would replace, or add to, one of a command's inputs."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from fsspec.utils import glob_translate

from graphfill.errors import InputError
from graphfill.runtime.files.location import Location


def check_spared(outputs: Iterable[Location], inputs: Sequence[Location]) -> None:
    """Refuse an output that is an input under any name, or that holds one or lies in one."""
    real = [output.resolved() for output in outputs]
    names = {name for output in real for name in _names(output)}
    folders = {folder for output in real for folder in _folders(output)}
    for source in map(Location.resolved, inputs if real else []):
        if _names(source) & (names | folders) or _folders(source) & names:
            raise _collision(source)


def check_unmatched(output: Location, tables: Iterable[Location]) -> None:
    """Refuse an output that a folder or glob would read as one of its parts the next time."""
    spellings = output, output.parent.resolved() / output.name, output.resolved()
    for table in tables:
        for pattern in (table, table.resolved()):
            glob = re.compile(glob_translate(pattern.path))
            for spelling in spellings:
                matches = _store(spelling) == _store(pattern) and glob.match(spelling.path)
                if matches or _names(pattern) & _folders(spelling):
                    raise _collision(table)


def _store(location: Location) -> tuple[type, str | None]:
    """The same for each spelling of a URL, such as `az://` and `abfs://` with its account."""
    return type(location.fs), getattr(location.fs, "account_name", None)


def _names(location: Location) -> set[Hashable]:
    """Its path, and its inode, which also matches a hard link, a second mount or another case."""
    names: set[Hashable] = {(_store(location), location.path)}
    if location.is_local:
        with suppress(OSError):
            status = os.stat(location.path)
            names.add((status.st_dev, status.st_ino))
    return names


def _folders(location: Location) -> set[Hashable]:
    """The paths of its ancestors."""
    return {(_store(location), str(folder)) for folder in PurePosixPath(location.path).parents}


def _collision(source: Location) -> InputError:
    return InputError(f"The output would replace or add to the input {source}. Name another.")
