"""The files in a folder or a glob, as Spark and pyarrow find them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

import pyarrow as pa

from graphfill.errors import InputError
from graphfill.runtime.files.location import Location

DELTA_LOG = "_delta_log"
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


@dataclass(frozen=True)
class File:
    location: Location
    size: int
    # Columns that have one value in all its rows, such as `region` under `region=north/`.
    constants: dict[str, pa.Scalar] = field(default_factory=dict)


def list_files(location: Location) -> list[File]:
    """In the order of their paths. A file that several links lead to comes once."""
    details = location.details()
    # In a bucket, an empty object may be a folder's marker.
    if details and details["type"] != "directory" and (details["size"] or location.is_local):
        return [File(location, details["size"])]
    if details:
        root, matches = location.path, [location]
    else:
        root, matches = re.split(r"[*?[]", location.path)[0].rpartition("/")[0], _glob(location)
    seen: set[str] = set()
    found = dict(pair for match in matches for pair in _walk(match, root, seen))
    if not found:
        cause = "is empty" if details else "does not exist, or holds no files"
        raise InputError(f"{location} {cause}. Check the path.")
    files = sorted(found, key=lambda file: file.path)
    _check_outside_delta(files)
    columns = _hive_columns([file.path.removeprefix(root) for file in files])
    return [
        File(file, found[file], {name: values[at] for name, values in columns.items()})
        for at, file in enumerate(files)
    ]


def _glob(pattern: Location) -> list[Location]:
    if pattern.is_local:  # fsspec's own does not follow links
        paths = glob.glob(pattern.path, recursive=True)
    else:
        paths = pattern.retrying(lambda: pattern.fs.glob(pattern.path))
    return [Location(pattern.fs, path.rstrip("/")) for path in sorted(paths)]


def _walk(top: Location, root: str, seen: set[str]) -> Iterator[tuple[Location, int]]:
    """The files at or under `top`, with their sizes. Empty and hidden files are skipped."""
    real = os.path.realpath(top.path) if top.is_local else top.path
    if real in seen or _is_hidden(top.path.removeprefix(root)):
        return
    seen.add(real)
    if not top.is_local:
        found = top.retrying(lambda: top.fs.find(top.path, detail=True))
        for path, details in found.items():
            # A bucket marks a folder with an empty object.
            if details["size"] and not _is_hidden(path.removeprefix(root)):
                yield Location(top.fs, path), details["size"]
    elif not os.path.exists(real):
        raise InputError(f"{top} is a link to {real}, which does not exist.")
    elif os.path.isdir(real):
        for child in top.children():
            yield from _walk(child, root, seen)
    elif size := os.path.getsize(real):
        yield top, size


def _is_hidden(path: str) -> bool:
    return any(name.startswith(("_", ".")) for name in path.split("/"))


def _check_outside_delta(files: list[Location]) -> None:
    """Refuse files within a Delta table, whose folder also holds those of earlier versions."""
    table_roots = {re.sub(r"(/[^/]+=[^/]*)+$", "", file.parent.path) for file in files}
    for top in (Location(files[0].fs, path) for path in sorted(table_roots)):
        if (top / DELTA_LOG).is_folder():
            raise InputError(
                f"{top} is a Delta table, and only its log tells which of its files count. "
                "Name that folder itself."
            )


def _hive_columns(paths: list[str]) -> dict[str, pa.Array]:
    """From folders named `column=value`, a value for each path. Integers get their type."""
    rows = [
        {unquote(name): unquote(value) for name, value in re.findall(r"([^/=]+)=([^/]*)/", path)}
        for path in paths
    ]
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [None if row.get(name) == HIVE_NULL else row.get(name) for row in rows]
        whole = all(value is None or INTEGER.fullmatch(value) for value in values)
        columns[name] = pa.array(values, pa.string()).cast(pa.int64() if whole else pa.string())
    return columns
