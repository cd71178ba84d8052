"""Graphs from a PyG `Data`, and from PyG's and OGB's data sets, with their official splits."""

from __future__ import annotations

import inspect
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp

from graphfill.errors import InputError
from graphfill.store.contents import Contents
from graphfill.store.pool import Pool
from graphfill.store.sources.npz import contents_of
from graphfill.store.sparse import pair_codes, sorted_pairs

# PyG names its families of data sets, and users name the members.
FAMILIES = {
    "Planetoid": ("cora", "citeseer", "pubmed"),
    "Amazon": ("computers", "photo"),
    "Coauthor": ("cs", "physics"),
}
SPARSE_BELOW = 0.15


def read_data(data: Any, pool: Pool) -> Contents:
    if not hasattr(data, "num_nodes") or hasattr(data, "node_types"):
        raise InputError("Expected a PyG Data with one type of node and one of edge.")
    forms = (getattr(data, name, None) for name in ("edge_index", "adj_t", "adj"))
    links = next((form for form in forms if form is not None), None)
    if links is None:
        raise InputError("The Data has neither edge_index nor adj_t.")
    stages = [
        members_of(getattr(data, f"{stage}_mask", None), data.num_nodes)
        for stage in ("train", "val", "test")
    ]
    x, y = (None if (part := getattr(data, name, None)) is None else _array(part) for name in "xy")
    links = _array(links)
    if not sp.issparse(links) and (links.ndim != 2 or len(links) != 2):
        raise InputError(f"edge_index must have the shape [2, edges], not {list(links.shape)}.")
    return _contents(
        "The Data",
        links.tocoo().coords if sp.issparse(links) else links,
        data.num_nodes,
        x,
        y,
        stages,
        pool,
    )


def members_of(mask: Any, nodes: int) -> np.ndarray:
    """The nodes of a mask or of a list. Of several masks side by side, the first."""
    members = np.empty(0, int) if mask is None else _array(mask)
    if len(members) == nodes and np.isin(members, (0, 1)).all():
        return np.flatnonzero(members.reshape(nodes, -1)[:, 0])
    if members.dtype.kind not in "iu" or ((members < 0) | (members >= nodes)).any():
        raise InputError(f"A mask must have an entry for each of the {nodes} nodes, or list nodes.")
    return members


def read_pyg(name: str, cache: Path, pool: Pool) -> Contents:
    """`Cora`, a class such as `Flickr`, or a class and a member such as `WebKB/Texas`."""
    datasets = _library("torch_geometric.datasets", "pyg")
    family, _, member = name.partition("/")
    for candidate, members in FAMILIES.items():
        if name.lower() in members:
            family, member = candidate, name
    if not inspect.isclass(kind := getattr(datasets, family, None)):
        raise InputError(f"PyG has no data set {family!r}. Give a class, or Class/Name.")
    offered = {"root": str(cache / family)} if "root" in inspect.signature(kind).parameters else {}
    try:
        with redirect_stdout(sys.stderr):
            graphs: Any = kind(**offered, **({"name": member} if member else {}))
    except (OSError, TypeError, AssertionError, ValueError) as error:
        raise InputError(f"PyG cannot load {name} into {cache / family}: {error}") from None
    if len(graphs) != 1:
        raise InputError(f"pyg:{name} holds {len(graphs)} graphs, and graphfill takes one.")
    return read_data(graphs[0], pool)


def read_ogb(name: str, cache: Path, pool: Pool) -> Contents:
    """OGB downloads the raw files and reads them. Its own cache is a pickle, and is not used."""
    with patch.dict(sys.modules, outdated=None):  # or importing it asks PyPI for a newer version
        raw = _library("ogb.io.read_graph_raw", "ogb")
    links = name.startswith("ogbl-")
    folder = cache / name.replace("-", "_")
    try:
        with redirect_stdout(sys.stderr):
            if not (folder / "raw").exists():
                module = import_module("ogb.linkproppred" if links else "ogb.nodeproppred")
                (module.LinkPropPredDataset if links else module.NodePropPredDataset)(name, cache)
            binary = (folder / "raw/data.npz").exists()
            read = raw.read_binary_graph_raw if binary else raw.read_csv_graph_raw
            graph = read(str(folder / "raw"))[0]
        split = min(path for path in (folder / "split").iterdir() if path.is_dir())
        edges, nodes, x = graph["edge_index"], graph["num_nodes"], graph["node_feat"]
        if links:
            return _with_held_out(
                name,
                edges,
                nodes,
                x,
                [_ogb_edges(split / f"{s}.pt") for s in ("valid", "test")],
                pool,
            )
        y = (
            np.load(folder / "raw/node-label.npz")["node_label"]
            if binary
            else _ogb_table(folder / "raw/node-label")
        )
        stages = [
            _ogb_table(split / stage)[:, 0].astype(int) for stage in ("train", "valid", "test")
        ]
        return _contents(name, edges, nodes, x, y, stages, pool)
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot load {name} from {folder}, as a graph of one node type: {error}"
        ) from None


def _ogb_table(stem: Path) -> np.ndarray:
    return np.loadtxt(f"{stem}.csv.gz", delimiter=",", ndmin=2)


def _ogb_edges(file: Path) -> np.ndarray:
    torch = import_module("torch")
    numpy_core = import_module("numpy._core.multiarray")
    rebuild = numpy_core._reconstruct
    allowed = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
    allowed += [
        getattr(np.dtypes, f"{name}DType") for name in ("Int32", "Int64", "Float32", "Float64")
    ]
    with torch.serialization.safe_globals(allowed):
        stage = torch.load(file, weights_only=True)
    return (
        np.asarray(stage["edge"]).T
        if "edge" in stage
        else np.stack([stage["source_node"], stage["target_node"]])
    )


def _with_held_out(
    name: str, edges: np.ndarray, nodes: int, x: Any, stages: list[np.ndarray], pool: Pool
) -> Contents:
    """A pair that is in two stages stays in the earlier one."""
    seen, held_out = pair_codes(edges.min(0), edges.max(0)), []
    for stage, ends in enumerate(stages, 1):
        low, high = sorted_pairs(ends.min(0), ends.max(0))
        codes = pair_codes(low, high)
        fresh = (low != high) & ~np.isin(codes, seen)
        held_out.append(np.stack([low, high, np.full_like(low, stage)], axis=1)[fresh])
        seen = np.concatenate([seen, codes])
    contents = _contents(name, np.concatenate([edges, *stages], axis=1), nodes, x, None, [], pool)
    return replace(contents, held_out_edges=np.concatenate(held_out))


def _contents(
    source: str, edges: Any, nodes: int, x: Any, y: Any, stages: list[Any], pool: Pool
) -> Contents:
    arrays = {}
    if x is not None:
        x = x.reshape(len(x), -1) if isinstance(x, np.ndarray) else x
        thin = isinstance(x, np.ndarray) and np.count_nonzero(x) < SPARSE_BELOW * x.size
        arrays["attr_matrix"] = sp.csr_array(x, dtype=np.float32) if thin or sp.issparse(x) else x
    if y is not None and len(y) == nodes and (np.nan_to_num(y) % 1 == 0).all():
        y = np.nan_to_num(y, nan=-1).astype(np.int64)
        arrays["labels"] = y.ravel() if y.size == nodes else y
    try:
        contents = contents_of(
            sp.coo_array((np.ones(len(edges[0]), bool), tuple(edges)), (nodes, nodes)), arrays, pool
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"{source} is not a graph that graphfill can take: {error}.") from None
    if not any(map(len, stages)):
        return contents
    node_stages = np.full(nodes, -1, np.int8)
    for stage, members in enumerate(stages):
        if (node_stages[members] >= 0).any():
            raise InputError(
                f"{source} has nodes in more than one of training, validation and test."
            )
        node_stages[members] = stage
    return replace(contents, node_stages=node_stages)


def _array(tensor: Any) -> Any:
    """numpy for a dense tensor, and scipy for torch's sparse layouts and torch-sparse's."""
    if hasattr(tensor, "to_scipy"):
        return sp.coo_array(tensor.to_scipy(layout="coo"))
    tensor = tensor.detach().cpu()
    if "sparse" not in str(tensor.layout):
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    tensor = tensor.to_sparse_coo().coalesce()
    return sp.coo_array(
        (tensor.values().numpy(), tuple(tensor.indices().numpy())), tuple(tensor.shape)
    )


def _library(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{error}. Install graphfill with its '{extra}' extra.") from None
