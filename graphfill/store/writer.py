"""Writing a graph. The manifest goes last, so a half-written graph is never opened."""

from __future__ import annotations

import re
import uuid
from itertools import chain

import numpy as np
import pyarrow as pa

from graphfill.errors import InputError
from graphfill.store.arrays import table_from_bytes, table_to_bytes, write_array
from graphfill.store.contents import Contents
from graphfill.store.location import Location, Url
from graphfill.store.manifest import FILE_NAME, Manifest
from graphfill.store.partition import assign_parts, balance, edge_cut
from graphfill.store.sparse import offsets
from graphfill.store.stored import StoredGraph

GENERATION = re.compile(r"generation-[0-9a-f]{12}")


def store(url: Url, contents: Contents, parts: int, overwrite: bool = False) -> StoredGraph:
    """Store a graph, or find it already stored."""
    root, digest = Location.of(url), contents.digest()
    if (root / FILE_NAME).exists() and not overwrite:
        graph = StoredGraph.open(url)
        if graph.manifest.digest != digest or not _same_table(graph.table, contents.table):
            raise InputError(f"{root} holds another graph. Use a new folder, or --overwrite.")
        if parts not in (graph.manifest.imported_parts, graph.manifest.parts):
            raise InputError(
                f"{root} holds this graph in {graph.manifest.parts} partitions. "
                f"Run `graphfill partition --parts {parts}` on it, or add --overwrite."
            )
        graph.verify()
        return graph

    graph = _write_generation(root, contents, digest, parts, imported_parts=parts)
    for child in root.children():
        if GENERATION.fullmatch(child.name) and child.name != graph.manifest.generation:
            child.remove()
    return graph


def repartition(graph: StoredGraph, parts: int) -> StoredGraph:
    """Write a new generation. The old ones stay, for the runs that use them."""
    manifest = graph.manifest
    if parts == manifest.parts:
        return graph
    return _write_generation(
        graph.root, graph.contents(), manifest.digest, parts, manifest.imported_parts
    )


def _same_table(stored: pa.Table | None, fresh: pa.Table | None) -> bool:
    """The digest leaves out what only the user's table holds, such as ignored columns."""
    if stored is None or fresh is None:
        return stored is fresh
    # As bytes, where NaN equals NaN; and after the same trip, which renames the items of lists.
    fresh = table_from_bytes(table_to_bytes(fresh))
    return np.array_equal(table_to_bytes(stored), table_to_bytes(fresh))


def _write_generation(
    root: Location, contents: Contents, digest: str, parts: int, imported_parts: int
) -> StoredGraph:
    topology = contents.topology
    owners = assign_parts(topology, parts)
    order = np.argsort(owners, kind="stable") if parts > 1 else None
    folder = root / f"generation-{uuid.uuid4().hex[:12]}"
    root.make_folder()
    folder.make_folder()
    try:
        manifest = Manifest(
            generation=folder.name,
            digest=digest,
            imported_parts=imported_parts,
            nodes=topology.nodes,
            edges=topology.edges,
            isolated_nodes=int(np.count_nonzero(np.diff(topology.indptr) == 0)),
            tally=contents.tally,
            bounds=offsets(np.bincount(owners, minlength=parts)).tolist(),
            edge_cut=edge_cut(topology, owners) if parts > 1 else 0.0,
            balance=balance(topology, owners, parts),
            columns=[attribute.column for attribute in contents.attributes],
            missing=[int((~attribute.cells.known).sum()) for attribute in contents.attributes],
            label=contents.label.column if contents.label else None,
            arrays={
                name: write_array(folder / name, array)
                for name, array in chain(contents.arrays(order), contents.tables())
            },
        )
        manifest.write(folder)
    except BaseException:
        folder.remove()
        raise
    manifest.write(root)
    return StoredGraph(root, manifest)
