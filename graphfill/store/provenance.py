"""The files from which a graph was imported, which no later command may replace."""

from __future__ import annotations

import os
from collections.abc import Sequence

import pyarrow as pa

from graphfill.runtime.files.location import EXTRAS, Location
from graphfill.store.manifest import FILE_NAME, generations
from graphfill.store.stored import StoredGraph

SOURCES = pa.schema({"url": pa.binary(), "relative": pa.binary()})  # a path need not be UTF-8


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
