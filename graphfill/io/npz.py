"""Graphs in the `.npz` layout of gnn-benchmark (Shchur et al. 2018)."""

from __future__ import annotations

import logging
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from graphfill.errors import InputError
from graphfill.runtime.files.location import Location, Url
from graphfill.runtime.pool import Pool
from graphfill.runtime.sparse import Sparse, pair_codes
from graphfill.schema import Column
from graphfill.store.columns import Attribute, Cells
from graphfill.store.contents import GraphData, ImportCounts
from graphfill.store.csr import EdgeChunk, build_csr
from graphfill.store.incoming import incoming_edges

log = logging.getLogger("graphfill")
Arrays = Mapping[str, np.ndarray]
CSR_PARTS = ("data", "indices", "indptr", "shape")
KNOWN_ARRAYS = {
    *(f"{stem}_{part}" for stem in ("adj", "attr") for part in CSR_PARTS),
    *("attr_matrix", "attr_names", "attr_groups", "attr_group_names", "labels"),
}


def read_npz(url: Url, pool: Pool) -> GraphData:
    file = Location.of(url)
    with file.open() as stream:
        try:
            arrays = np.lib.npyio.NpzFile(stream, allow_pickle=False)
            adjacency = _csr(arrays, "adj").tocoo()
            # Repeated entries have been summed, and that alone makes no weights.
            weighted = not np.isin(arrays["adj_data"], (0, 1)).all()
            weights = usable_weights("adj_data", adjacency.data) if weighted else None
            contents = contents_of(adjacency, weights, arrays, pool)
        except (KeyError, ValueError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{file} is not a graph in gnn-benchmark's .npz layout: {error.args[0]}. "
                "For tables, use --edges and --nodes."
            ) from None
    name_left_out(str(file), set(arrays) - KNOWN_ARRAYS)
    return contents


def name_left_out(source: str, names: Iterable[str]) -> None:
    if listed := ", ".join(sorted(names)):
        log.warning(f"{source} holds more than graphfill keeps. Left out: {listed}.")


def usable_weights(name: str, values: np.ndarray) -> np.ndarray | None:
    """The values as [edges] float64. None if they are all 1, or if sampling cannot follow them."""
    weights = values.astype(np.float64).ravel()
    if not (np.isfinite(weights) & (weights >= 0)).all():
        log.warning(
            f"The weights in {name} are left out, and all edges count alike: "
            "a weight must be finite, and 0 or more."
        )
        return None
    return None if (weights == 1).all() else weights


def contents_of(
    adjacency: sp.coo_array, weights: np.ndarray | None, arrays: Arrays, pool: Pool
) -> GraphData:
    """An edge for each entry of `adjacency`, with the attributes and labels among `arrays`.
    Raises ValueError if they do not fit."""
    nodes = adjacency.shape[0]
    if adjacency.shape != (nodes, nodes):
        raise ValueError(f"adj_shape is {adjacency.shape}, which is not square")
    ends = np.stack(adjacency.coords, dtype=np.int32)
    pairs = EdgeChunk(ends) if weights is None else _weighted_pairs(ends, weights, nodes)
    csr = build_csr([pairs], nodes, pool)
    if not csr.edges:
        raise ValueError("it has no edges")
    # A symmetric matrix states each edge twice, and neither is a repeat.
    counts = ImportCounts(self_loops=csr.self_loops)
    label = _label(arrays["labels"], nodes) if "labels" in arrays else None
    contents = GraphData(csr.topology, list(_attributes(arrays, nodes)), label, tally=counts)
    if weights is None:
        return contents
    sampled = incoming_edges(csr.topology, csr.weights, directed=False, weighted=True, pool=pool)
    return replace(contents, weights=csr.weights, sampled=sampled)


def _weighted_pairs(ends: np.ndarray, weights: np.ndarray, nodes: int) -> EdgeChunk:
    """`build_csr` sums a pair's weights. Those of a pair that is given in both directions are
    halved first, so that it gets the mean of the two, and a symmetric matrix keeps its
    values."""
    sources, targets = ends
    both_ways = np.isin(pair_codes(targets, sources), pair_codes(sources, targets))
    mutual = sp.csr_array((weights[both_ways], tuple(ends[:, both_ways])), (nodes, nodes))
    if (abs(mutual - mutual.T) > 1e-5 * mutual).nnz:
        log.warning(
            "Some edges have another weight in each direction, and get the mean of the two."
        )
    no_times = np.zeros(len(weights))
    return EdgeChunk(ends, np.stack([np.where(both_ways, weights / 2, weights), no_times], axis=1))


def _csr(arrays: Arrays, stem: str) -> sp.csr_array:
    data, indices, indptr, shape = (arrays[f"{stem}_{part}"] for part in CSR_PARTS)
    matrix = sp.csr_array((data.astype(np.float32), indices, indptr), shape=tuple(shape))
    matrix.check_format(full_check=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _label(labels: np.ndarray, nodes: int) -> Attribute | None:
    if len(labels) != nodes:
        raise ValueError(f"labels has {len(labels)} rows for {nodes} nodes")
    if labels.ndim == 2:
        return _attribute("label", labels, np.arange(labels.shape[1]))
    names, codes = np.unique(labels, return_inverse=True)
    blanks = int(np.count_nonzero(names < 0)) if labels.dtype.kind in "if" else 0
    vocabulary = [str(name) for name in names[blanks:]]
    return Attribute.from_codes("label", codes - blanks, vocabulary) if vocabulary else None


def _attributes(arrays: Arrays, nodes: int) -> Iterator[Attribute]:
    if "attr_matrix" not in arrays and "attr_data" not in arrays:
        return
    matrix = arrays["attr_matrix"] if "attr_matrix" in arrays else _csr(arrays, "attr")
    rows, width = matrix.shape
    if rows != nodes:
        raise ValueError(f"the attributes have {rows} rows for {nodes} nodes")
    names = arrays.get("attr_names", np.arange(width))
    groups = arrays.get("attr_groups", np.zeros(width, int))
    if len(names) != width or len(groups) != width:
        raise ValueError(f"attr_names and attr_groups must each have {width} entries")

    titles = dict(enumerate(arrays.get("attr_group_names", ())))
    for group in np.unique(groups):
        title = titles.get(group, f"group{group}" if "attr_groups" in arrays else "attributes")
        members = np.flatnonzero(groups == group)
        chosen = matrix if len(members) == width else matrix[:, members]
        yield _attribute(str(title), chosen, names[members])


def _attribute(name: str, matrix: np.ndarray | sp.csr_array, names: np.ndarray) -> Attribute:
    """A set if every value is 0 or 1, otherwise a vector. A row with nothing in it is blank."""
    if dense := isinstance(matrix, np.ndarray):
        matrix = np.where(np.isnan(matrix).all(axis=1, keepdims=True), 0, matrix).astype(np.float32)
    values = np.asarray(matrix if dense else matrix.data)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or infinite values")
    binary = bool(((values == 0) | (values == 1)).all())
    if dense and not binary:
        return Attribute(
            Column(name, "vector", len(names), False),
            Cells(np.count_nonzero(values, axis=1) > 0, values),
        )

    csr = sp.csr_array(matrix)
    csr.sort_indices()
    sparse = Sparse(csr.indptr.astype(np.int64), csr.indices.astype(np.int32), csr.data)
    cells = Cells(sparse.sizes > 0, sparse)
    if not binary:
        return Attribute(Column(name, "vector", len(names), True), cells)
    if len(set(names)) < len(names):
        raise ValueError(f"attr_names repeats a name within {name}")
    return Attribute.of(name, "set", cells, [str(value) for value in names])
