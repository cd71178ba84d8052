"""The files that a command reads, which none of its results may replace."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
from fsspec.utils import glob_translate

from graphfill.errors import InputError
from graphfill.store.location import EXTRAS, Location
from graphfill.store.manifest import FILE_NAME, generations
from graphfill.store.sources.files import files_of
from graphfill.store.stored import StoredGraph

SOURCES = pa.schema({"url": pa.binary(), "relative": pa.binary()})  # a path need not be UTF-8


def named(tables: Iterable[Any]) -> list[Location]:
    """The files, globs and folders among some tables, of which others may be in memory."""
    return [Location.of(table) for table in tables if isinstance(table, str | os.PathLike)]


def files_in(tables: Iterable[Location]) -> list[Location]:
    """The files that they really read."""
    files = []
    for table in tables:
        with suppress(InputError):  # the reader will tell what is wrong with it
            files += [file.resolved() for file in files_of(table)]
    return files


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


def sources_table(files: Sequence[Location], root: Location) -> pa.Table:
    """What a graph records of its inputs. The relative path finds one that has moved with it."""
    base, rows = root.resolved().path, []
    for file in files:
        # Nothing is written to a web address, and its query may be a credential.
        if not str(file).startswith(("http://", "https://")):
            local = file.is_local and root.is_local
            relative = os.fsencode(os.path.relpath(file.path, base)) if local else None
            rows.append({"url": os.fsencode(str(file)), "relative": relative})
    return pa.Table.from_pylist(rows, SOURCES)


def files_of_graph(graph: StoredGraph, beside: Location) -> list[Location]:
    """Its own files and those that it was imported from, in the kind of store that `beside` is."""
    root, recorded = graph.root, graph.parquet("sources")
    files = [root / FILE_NAME, *generations(root)]
    for row in recorded.read().to_pylist() if recorded else []:
        if is_in_store_of(url := os.fsdecode(row["url"]), beside):
            files.append(Location.of(url))
        if row["relative"] and root.is_local:
            files.append(root.resolved() / os.fsdecode(row["relative"]))
    return files


def is_in_store_of(url: str, location: Location) -> bool:
    """Told without opening the URL, whose library or credentials may be missing here."""

    def kind(text: str) -> str:
        scheme, separator, _ = text.partition("://")
        return EXTRAS.get(scheme, scheme) if separator else "file"

    return kind(url) == kind(str(location))


def _store(location: Location) -> tuple[type, str | None]:
    """The same for each spelling of a URL, such as `az://` and `abfs://` with its account."""
    return type(location.fs), getattr(location.fs, "account_name", None)


def _names(location: Location) -> set[Hashable]:
    """Its path, and its inode: that also knows a hard link, a second mount or another case."""
    names: set[Hashable] = {(_store(location), location.path)}
    if location.is_local:
        with suppress(OSError):
            status = os.stat(location.path)
            names.add((status.st_dev, status.st_ino))
    return names


def _folders(location: Location) -> set[Hashable]:
    """The paths of all that it lies in."""
    return {(_store(location), str(folder)) for folder in PurePosixPath(location.path).parents}


def _collision(source: Location) -> InputError:
    return InputError(f"The output would replace or add to the input {source}. Name another.")
