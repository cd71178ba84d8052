"""Making, opening and describing stored graphs."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from os import PathLike
from typing import Any

import pyarrow as pa

from graphfill.checks import divide
from graphfill.config import Layout, Machines, TableOptions
from graphfill.errors import InputError
from graphfill.io.inputs import files_in, named
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location, Url
from graphfill.runtime.pool import Pool, Threads
from graphfill.runtime.progress import showing_stages
from graphfill.store import writer
from graphfill.store.contents import GraphData
from graphfill.store.stored import StoredGraph


class Graph:
    """A stored graph.

    The calls that make one take `out`, its folder; `overwrite`; `progress`; and the fields of
    `Layout` and `Machines` in `graphfill.config`, such as `parts`, `workers` and `memory`. Without
    `out` it lives in a temporary folder until Python exits.
    """

    def __init__(self, stored: StoredGraph) -> None:
        self.stored = stored

    @classmethod
    def open(cls, url: Url) -> Graph:
        return cls(StoredGraph.open(url))

    @classmethod
    def from_tables(cls, edges: Any, nodes: Any = (), **settings: Any) -> Graph:
        """From a table of edges, and a table of nodes or a list of them.

        A table is a path or URL, or an Arrow, pandas or polars table. This also takes the fields
        of `graphfill.config.TableOptions`.
        """
        from graphfill.io.tables.graph import read_tables

        read = partial(read_tables, as_source(edges), list(map(as_source, _listed(nodes))))
        tables = input_tables(edges, nodes, settings.get("node_values"))
        return cls._store(read, TableOptions, sources=files_in(tables), **settings)

    @classmethod
    def from_npz(cls, file: Url, **settings: Any) -> Graph:
        """From an `.npz` in the layout of gnn-benchmark."""
        from graphfill.io.npz import read_npz

        sources = [Location.of(file).resolved()]
        return cls._store(partial(read_npz, file), sources=sources, **settings)

    @classmethod
    def from_pyg(cls, data: Any, **settings: Any) -> Graph:
        """From a PyG `Data` with `edge_index` or `adj_t`, and perhaps `x`, `y` and masks."""
        from graphfill.io.pyg import read_data

        return cls._store(partial(read_data, data), **settings)

    @classmethod
    def from_dataset(cls, name: str, **settings: Any) -> Graph:
        """From `pyg:NAME` or `ogb:NAME`, downloaded into `cache_dir`, with its official split."""
        from graphfill.io.pyg import read_ogb, read_pyg

        library, _, member = name.partition(":")
        if library not in ("pyg", "ogb"):
            raise InputError(f"A data set is named pyg:NAME or ogb:NAME, not {name!r}.")
        read = read_pyg if library == "pyg" else read_ogb
        return cls._store(lambda pool: read(member, pool.budget.folder / library, pool), **settings)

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
        **settings: Any,
    ) -> Graph:
        """A seeded graph whose attributes and labels follow its communities."""
        from graphfill.io.synthetic import generate

        dtype = settings.get("dtype", Layout.dtype)
        draw = partial(
            generate,
            nodes,
            edges,
            attributes,
            sparse=sparse,
            missing=missing,
            seed=seed,
            dtype=dtype,
        )
        return cls._store(draw, title="generate", **settings)

    @property
    def url(self) -> str:
        return str(self.stored.root)

    def partition(self, parts: int, progress: bool = True, **settings: Any) -> Graph:
        """Partition it anew, in its own folder. Runs on the old partitions go on working."""
        layout = Layout(parts=parts)
        (machines,) = divide(settings, Machines)
        with showing_stages("partition", progress):
            return Graph(writer.repartition(self.stored, layout.parts, _pool(machines)))

    def verify(self) -> None:
        """Check every stored byte, and raise `InputError` if one is damaged."""
        self.stored.verify()

    def info(self) -> dict[str, Any]:
        """What `graphfill info --json` prints."""
        manifest = self.stored.manifest
        label, relation = manifest.label, manifest.schema.relation
        return {
            "nodes": manifest.nodes,
            "edges": manifest.edges,
            "directed": relation.directed,
            "weighted": relation.weighted,
            "timed": relation.timed,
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
    def _store(
        cls,
        read: Callable[..., GraphData],
        *groups: type,
        sources: Sequence[Location] = (),
        out: Url | None = None,
        overwrite: bool = False,
        keep_old: bool = False,
        progress: bool = True,
        title: str = "import",
        **settings: Any,
    ) -> Graph:
        """`read` takes the settings of each of `groups`, and `pool`. It reads `sources`."""
        layout, machines, *options = divide(settings, Layout, Machines, *groups)
        if out is None:
            out = tempfile.mkdtemp(prefix="graphfill-")
            atexit.register(shutil.rmtree, out, ignore_errors=True)
        root, reader = Location.of(out), partial(read, *options)
        with showing_stages(title, progress):
            return cls(
                writer.store(root, reader, sources, layout, _pool(machines), overwrite, keep_old)
            )


@contextmanager
def _pool(machines: Machines) -> Iterator[Pool]:
    if machines.most_workers == 1:
        yield Threads(Budget.of(machines))
        return
    from graphfill.cluster.pool import actor_pool

    with actor_pool(machines) as pool:
        yield pool


def _listed(items: Any) -> Sequence[Any]:
    return items if isinstance(items, list | tuple) else [] if items is None else [items]


def input_tables(edges: Any, nodes: Any, node_values: Any) -> list[Location]:
    """The files, globs and folders that an import is given."""
    values = [str(pair).partition("=")[2] for pair in _listed(node_values)]
    return named([edges, *_listed(nodes), *filter(None, values)])


def as_source(table: Any) -> Url | pa.Table:
    try:
        return table if isinstance(table, str | PathLike) else pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        if hasattr(table, "columns"):  # such as one with numbers and text in one column
            raise InputError(f"The frame cannot be made into an Arrow table: {error}") from None
        raise InputError(f"Expected a path, or an Arrow, pandas or polars table: {error}") from None
