"""Making, opening and describing stored graphs."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from graphfill.config import TableOptions, divide
from graphfill.errors import InputError
from graphfill.store import writer
from graphfill.store.contents import Contents
from graphfill.store.location import Url
from graphfill.store.partition import check_parts
from graphfill.store.stored import StoredGraph


class Graph:
    """A stored graph.

    The calls that make one take `out`, its folder; `parts`, how many partitions; and `overwrite`.
    Without `out` it lives in a temporary folder until Python exits.
    """

    def __init__(self, stored: StoredGraph) -> None:
        self.stored = stored

    @classmethod
    def open(cls, url: Url) -> Graph:
        return cls(StoredGraph.open(url))

    @classmethod
    def from_tables(
        cls,
        edges: Any,
        nodes: Any = (),
        *,
        out: Url | None = None,
        parts: int = 1,
        overwrite: bool = False,
        **options: Any,
    ) -> Graph:
        """From a table of edges, and a table of nodes or a list of them.

        A table is a path or URL, or an Arrow, pandas or polars table. The options are the fields
        of `graphfill.config.TableOptions`.
        """
        from graphfill.store.sources.tables import read_tables

        check_parts(parts)
        (table_options,) = divide(options, TableOptions)
        nodes = nodes if isinstance(nodes, list | tuple) else [] if nodes is None else [nodes]
        contents = read_tables(
            as_source(edges), [as_source(table) for table in nodes], table_options
        )
        return cls._store(contents, out, parts, overwrite)

    @classmethod
    def from_npz(
        cls, file: Url, *, out: Url | None = None, parts: int = 1, overwrite: bool = False
    ) -> Graph:
        """From an `.npz` in the layout of gnn-benchmark."""
        from graphfill.store.sources.npz import read_npz

        check_parts(parts)
        return cls._store(read_npz(file), out, parts, overwrite)

    @classmethod
    def from_pyg(
        cls, data: Any, *, out: Url | None = None, parts: int = 1, overwrite: bool = False
    ) -> Graph:
        """From a PyG `Data` with `edge_index` or `adj_t`, and perhaps `x`, `y` and masks."""
        from graphfill.store.sources.pyg import read_data

        check_parts(parts)
        return cls._store(read_data(data), out, parts, overwrite)

    @classmethod
    def from_dataset(
        cls,
        name: str,
        *,
        cache_dir: Url | None = None,
        out: Url | None = None,
        parts: int = 1,
        overwrite: bool = False,
    ) -> Graph:
        """From `pyg:NAME` or `ogb:NAME`, downloaded into `cache_dir`, with its official split."""
        from graphfill.store.sources.pyg import read_ogb, read_pyg

        check_parts(parts)
        library, _, member = name.partition(":")
        if library not in ("pyg", "ogb"):
            raise InputError(f"A data set is named pyg:NAME or ogb:NAME, not {name!r}.")
        folder = Path(cache_dir or "~/.cache/graphfill").expanduser() / library
        return cls._store(
            (read_pyg if library == "pyg" else read_ogb)(member, folder), out, parts, overwrite
        )

    @classmethod
    def generate(
        cls,
        nodes: int,
        edges: int,
        attributes: int,
        *,
        sparse: bool = False,
        missing: float = 0.0,
        seed: int = 0,
        out: Url | None = None,
        parts: int = 1,
        overwrite: bool = False,
    ) -> Graph:
        """A seeded graph whose attributes and labels follow its communities."""
        from graphfill.store.sources.synthetic import generate

        check_parts(parts)
        contents = generate(nodes, edges, attributes, sparse=sparse, missing=missing, seed=seed)
        return cls._store(contents, out, parts, overwrite)

    @property
    def url(self) -> str:
        return str(self.stored.root)

    def partition(self, parts: int) -> Graph:
        """Partition it anew, in its own folder. Runs on the old partitions go on working."""
        check_parts(parts)
        return Graph(writer.repartition(self.stored, parts))

    def verify(self) -> None:
        """Check every stored byte, and raise `InputError` if one is damaged."""
        self.stored.verify()

    def info(self) -> dict[str, Any]:
        """What `graphfill info --json` prints."""
        manifest = self.stored.manifest
        label = manifest.label
        return {
            "nodes": manifest.nodes,
            "edges": manifest.edges,
            **asdict(manifest.tally),
            "isolated_nodes": manifest.isolated_nodes,
            "parts": manifest.parts,
            "edge_cut": manifest.edge_cut,
            "balance": manifest.balance,
            "columns": [
                {
                    "name": column.name,
                    "kind": column.kind,
                    "width": column.width,
                    "missing": missing,
                }
                for column, missing in zip(manifest.columns, manifest.missing)
            ],
            "label": label and {"name": label.name, "kind": label.kind, "width": label.width},
        }

    def __repr__(self) -> str:
        manifest = self.stored.manifest
        return f"Graph({self.url!r}, nodes={manifest.nodes}, edges={manifest.edges})"

    @classmethod
    def _store(cls, contents: Contents, out: Url | None, parts: int, overwrite: bool) -> Graph:
        if out is None:
            out = tempfile.mkdtemp(prefix="graphfill-")
            atexit.register(shutil.rmtree, out, ignore_errors=True)
        return cls(writer.store(out, contents, parts, overwrite))


def as_source(table: Any) -> Url | pa.Table:
    try:
        return table if isinstance(table, str | PathLike) else pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"Expected a path, or an Arrow, pandas or polars table: {error}") from None
