"""Writing a graph. The manifest goes last, so a half-written graph is never opened."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphfill.config import Layout
from graphfill.errors import InputError
from graphfill.runtime.files.location import Location
from graphfill.runtime.files.moves import inherit_access
from graphfill.runtime.files.publish import Publication, publishing_in, recover
from graphfill.runtime.pool import Pool
from graphfill.runtime.progress import begin_stage
from graphfill.store import disk_space
from graphfill.store.arrays import ArrayChunks, open_parquet, table_to_bytes, write_array
from graphfill.store.contents import GraphData
from graphfill.store.manifest import FILE_NAME, Manifest, generations, is_sealed
from graphfill.store.partition import partition
from graphfill.store.provenance import sources_table
from graphfill.store.quantize import quantize
from graphfill.store.stored import StoredGraph

COMPARED_ROWS = 1 << 14


def store(
    root: Location,
    read: Callable[..., GraphData],
    sources: Sequence[Location],
    layout: Layout,
    workers: AbstractContextManager[Pool],
    overwrite: bool,
    keep_old: bool = False,
) -> StoredGraph:
    """Store what `read(pool=...)` makes of the files `sources`, or find it already stored.

    With `keep_old`, the generations of a replaced graph stay for their runs, until `prune`.
    """

    def contents_from(pool: Pool) -> GraphData:
        contents = read(pool=pool)
        attributes = [quantize(each, layout.dtype, pool.budget) for each in contents.attributes]
        return replace(contents, attributes=attributes)

    recover(root)
    if overwrite or not _manifest_in(root):
        with publishing_in(root, sources) as publication:
            if overwrite or not _manifest_in(root):  # another command may just have finished
                publication.check([FILE_NAME], _graph_files(root))
                with workers as pool, disk_space.writing_to(root):
                    graph = _stage_import(publication, contents_from(pool), sources, layout, pool)
                replaced = _manifest_in(root) + ([] if keep_old else _superseded(graph))
                publication.commit([FILE_NAME], replaced)
                return graph
    with workers as pool:
        graph = StoredGraph(root, Manifest.read(root), pool.budget)
        _check_same(graph, contents_from(pool), layout.parts)
        return graph


def repartition(
    graph: StoredGraph, parts: int, workers: AbstractContextManager[Pool]
) -> StoredGraph:
    """Write a new generation. The old ones stay, for the runs that use them."""
    root, manifest = graph.root, graph.manifest
    recover(root)
    if parts == manifest.parts:
        return graph
    with publishing_in(root) as publication:
        current = Manifest.read(root)
        if current.digest != manifest.digest or not (root / manifest.generation).exists():
            raise InputError(f"{root} was replaced by another graph meanwhile. Repeat the command.")
        with workers as pool:
            graph = graph.within(pool.budget)
            disk_space.check_graph_fits(root, manifest.size(""))
            tables = (
                (name, ArrayChunks.of(array.whole()))
                for name, array in graph.arrays.items()
                if name.endswith(".parquet")
            )
            written = _stage_generation(
                publication,
                graph.contents(),
                tables,
                lambda: manifest.digest,
                parts,
                manifest.imported_parts,
                pool,
            )
        publication.commit([FILE_NAME], _manifest_in(root))
        return written


def prune(graph: StoredGraph) -> None:
    """Remove the generations of the graphs that this one replaced."""
    with publishing_in(graph.root) as publication:
        if Manifest.read(graph.root).generation == graph.manifest.generation:
            publication.commit([], _superseded(graph))


def _stage_import(
    publication: Publication,
    contents: GraphData,
    sources: Sequence[Location],
    layout: Layout,
    pool: Pool,
) -> StoredGraph:
    root, budget, parts = publication.folder, pool.budget, layout.parts
    tables: Iterable[tuple[str, ArrayChunks]] = contents.tables(budget)
    if sources:
        listed = table_to_bytes(sources_table(sources, root), budget)
        tables = chain(tables, [("sources.parquet", ArrayChunks.of(listed))])
    with ThreadPoolExecutor(1) as executor:
        digest = executor.submit(contents.digest, budget).result
        return _stage_generation(publication, contents, tables, digest, parts, parts, pool)


def _superseded(graph: StoredGraph) -> list[Location]:
    """The files of the other generations in its folder."""
    kept = graph.root, graph.root / graph.manifest.generation
    return [file for file in _graph_files(graph.root) if file.parent not in kept]


def _manifest_in(folder: Location) -> list[Location]:
    """The folder's manifest, or nothing if it has none that graphfill wrote."""
    return [folder / FILE_NAME] if is_sealed(folder / FILE_NAME, "generation") else []


def _graph_files(root: Location) -> list[Location]:
    """The manifests, and the files that they list."""
    files = _manifest_in(root)
    for folder in (root, *generations(root)):
        with suppress(InputError):  # it is missing, damaged or not graphfill's
            manifest = Manifest.read(folder)
            generation = root / manifest.generation
            if folder in (root, generation) and not generation.is_link:
                files += _manifest_in(generation) + [generation / name for name in manifest.arrays]
    return list(dict.fromkeys(files))


def _check_same(graph: StoredGraph, contents: GraphData, parts: int) -> None:
    root, manifest = graph.root, graph.manifest
    if not (_has_contents(graph, contents) and _has_table(graph, contents.table)):
        raise InputError(
            f"{root} holds another graph, with {_difference(manifest, contents)}. "
            "Use a new folder, or --overwrite."
        )
    if parts not in (manifest.imported_parts, manifest.parts):
        raise InputError(
            f"{root} holds this graph with --parts {manifest.parts}. "
            f"Run `graphfill partition --parts {parts}` on it, or add --overwrite."
        )
    graph.verify()


def _has_contents(graph: StoredGraph, contents: GraphData) -> bool:
    """A graph keeps the digest of the release that imported it, which may have hashed other
    arrays. So one that differs is computed again."""
    manifest, digest = graph.manifest, contents.digest(graph.budget)
    if manifest.schema.relation != contents.schema.relation or manifest.edges != contents.edges:
        return False
    return manifest.digest == digest or graph.contents().digest(graph.budget) == digest


def _difference(stored: Manifest, new: GraphData) -> str:
    if (stored.nodes, stored.edges) != (new.topology.nodes, new.edges):
        return (
            f"{stored.nodes:,} nodes and {stored.edges:,} edges, "
            f"not {new.topology.nodes:,} and {new.edges:,}"
        )
    if stored.schema.relation != new.schema.relation:
        return "edges of another direction, weighting or timing"
    if stored.columns != new.schema.columns:
        return "columns of other names, kinds or widths"
    return "other cells, ids or edges"


def _has_table(graph: StoredGraph, table: pa.Table | None) -> bool:
    """The digest leaves out what only the user's table holds, such as ignored columns."""
    stored, budget = graph.parquet("table"), graph.budget
    if stored is None or table is None:
        return stored is table
    # As bytes, where NaN equals NaN; and both after a round trip through Parquet, which
    # renames the items of lists.
    files = stored, open_parquet(table_to_bytes(table, budget))

    def chunks(file: pq.ParquetFile) -> Iterator[bytes]:
        for batch in file.iter_batches(COMPARED_ROWS):
            yield table_to_bytes(pa.table(batch).replace_schema_metadata(), budget).tobytes()

    return all(old == new for old, new in zip_longest(*map(chunks, files)))


def _stage_generation(
    publication: Publication,
    contents: GraphData,
    tables: Iterable[tuple[str, ArrayChunks]],
    digest: Callable[[], str],
    parts: int,
    imported_parts: int,
    pool: Pool,
) -> StoredGraph:
    root, topology = publication.folder, contents.topology
    partitioning = partition(topology, parts, pool)
    begin_stage("hashing")
    graph_digest = digest()  # it reads the arrays that writing frees
    folder = publication.reserve(f"generation-{uuid.uuid4().hex[:12]}")
    # An upload that fails starts over, so it must find its array whole.
    arrays = contents.arrays(partitioning.order, pool.budget, consuming=root.is_local)
    manifest = Manifest(
        arrays={name: write_array(folder / name, chunks) for name, chunks in chain(arrays, tables)},
        generation=folder.name,
        digest=graph_digest,
        imported_parts=imported_parts,
        schema=contents.schema,
        edges=contents.edges,
        isolated_nodes=int(np.count_nonzero(np.diff(topology.indptr) == 0)),
        tally=contents.tally,
        bounds=partitioning.bounds,
        edge_cut=partitioning.edge_cut,
        balance=partitioning.balance,
        missing=[int((~attribute.cells.known).sum()) for attribute in contents.attributes],
    )
    manifest.write(folder)
    with suppress(InputError):  # there may be no graph yet
        inherit_access(folder, root / Manifest.read(root).generation)
    manifest.write(publication.staging)
    return StoredGraph(root, manifest, pool.budget)
