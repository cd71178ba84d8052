"""Writing a graph. The manifest goes last, so a half-written graph is never opened."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphfill.config import Layout
from graphfill.errors import GraphfillError, InputError
from graphfill.store.arrays import Pieces, open_parquet, table_to_bytes, write_array
from graphfill.store.contents import Contents
from graphfill.store.location import Location, Url
from graphfill.store.manifest import FILE_NAME, Manifest
from graphfill.store.narrow import narrowed
from graphfill.store.partition import partition
from graphfill.store.pool import Pool
from graphfill.store.stored import StoredGraph

GENERATION = re.compile(r"generation-[0-9a-f]{12}")
COMPARED_ROWS = 1 << 14


def store(url: Url, contents: Contents, layout: Layout, pool: Pool, overwrite: bool) -> StoredGraph:
    """Store a graph, or find it already stored."""
    root, budget, parts = Location.of(url), pool.budget, layout.parts
    attributes = [narrowed(attribute, layout.dtype, budget) for attribute in contents.attributes]
    contents = replace(contents, attributes=attributes)
    if (root / FILE_NAME).exists() and not overwrite:
        graph = StoredGraph.open(url).within(budget)
        same = graph.manifest.digest == contents.digest(budget)
        if not (same and _has_table(graph, contents.table)):
            raise InputError(
                f"{root} holds another graph, with {_difference(graph.manifest, contents)}. "
                "Use a new folder, or --overwrite."
            )
        if parts not in (graph.manifest.imported_parts, graph.manifest.parts):
            raise InputError(
                f"{root} holds this graph with --parts {graph.manifest.parts}. "
                f"Run `graphfill partition --parts {parts}` on it, or add --overwrite."
            )
        graph.verify()
        return graph

    with ThreadPoolExecutor(1) as aside:
        digest = aside.submit(contents.digest, budget).result
        graph = _write_generation(
            root, contents, contents.tables(budget), digest, parts, parts, pool
        )
    for child in root.children():
        if GENERATION.fullmatch(child.name) and child.name != graph.manifest.generation:
            child.remove()
    return graph


def repartition(graph: StoredGraph, parts: int, pool: Pool) -> StoredGraph:
    """Write a new generation. The old ones stay, for the runs that use them."""
    manifest, graph = graph.manifest, graph.within(pool.budget)
    if parts == manifest.parts:
        return graph
    tables = (
        (name, Pieces.of(array.whole()))
        for name, array in graph.arrays.items()
        if name.endswith(".parquet")
    )
    return _write_generation(
        graph.root,
        graph.contents(),
        tables,
        lambda: manifest.digest,
        parts,
        manifest.imported_parts,
        pool,
    )


def _difference(stored: Manifest, new: Contents) -> str:
    if (stored.nodes, stored.edges) != (new.topology.nodes, new.edges):
        return (
            f"{stored.nodes:,} nodes and {stored.edges:,} edges, "
            f"not {new.topology.nodes:,} and {new.edges:,}"
        )
    if stored.columns != [attribute.column for attribute in new.attributes]:
        return "columns of other names, kinds or widths"
    return "other cells, ids or edges"


def _has_table(graph: StoredGraph, table: pa.Table | None) -> bool:
    """The digest leaves out what only the user's table holds, such as ignored columns."""
    stored, budget = graph.parquet("table"), graph.budget
    if stored is None or table is None:
        return stored is table
    # As bytes, where NaN equals NaN; and after the same trip, which renames the items of lists.
    files = stored, open_parquet(table_to_bytes(table, budget))

    def pieces(file: pq.ParquetFile) -> Iterator[bytes]:
        for batch in file.iter_batches(COMPARED_ROWS):
            yield table_to_bytes(pa.table(batch).replace_schema_metadata(), budget).tobytes()

    return all(old == new for old, new in zip_longest(*map(pieces, files)))


def _write_generation(
    root: Location,
    contents: Contents,
    tables: Iterable[tuple[str, Pieces]],
    digest: Callable[[], str],
    parts: int,
    imported_parts: int,
    pool: Pool,
) -> StoredGraph:
    topology = contents.topology
    cut = partition(topology, parts, pool)
    folder = root / f"generation-{uuid.uuid4().hex[:12]}"
    folder.make_folder()
    try:
        manifest = Manifest(
            arrays={
                name: write_array(folder / name, pieces)
                for name, pieces in chain(contents.arrays(cut.order, pool.budget), tables)
            },
            generation=folder.name,
            digest=digest(),
            imported_parts=imported_parts,
            nodes=topology.nodes,
            edges=contents.edges,
            directed=contents.directed_edges is not None,
            isolated_nodes=int(np.count_nonzero(np.diff(topology.indptr) == 0)),
            tally=contents.tally,
            bounds=cut.bounds,
            edge_cut=cut.edge_cut,
            balance=cut.balance,
            columns=[attribute.column for attribute in contents.attributes],
            missing=[int((~attribute.cells.known).sum()) for attribute in contents.attributes],
            label=contents.label.column if contents.label else None,
        )
        manifest.write(folder)
    except BaseException:
        with suppress(GraphfillError, OSError):  # the first failure is the one to tell of
            folder.remove()
        raise
    manifest.write(root)
    return StoredGraph(root, manifest, pool.budget)
