"""Graphs from a PyG `Data`, and from PyG's and OGB's data sets, with their official splits."""

from __future__ import annotations

import inspect
import logging
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from graphfill.errors import InputError
from graphfill.io.npz import contents_of, name_left_out, usable_weights
from graphfill.runtime.environment import unimportable
from graphfill.runtime.pool import Pool
from graphfill.runtime.pyg_import import pyg_importable
from graphfill.runtime.sparse import pair_codes, sorted_pairs
from graphfill.schema import Column
from graphfill.store.columns import Attribute, Cells
from graphfill.store.contents import GraphData

log = logging.getLogger("graphfill")
# PyG names its families of data sets, and users name the members.
FAMILIES = {
    "Planetoid": ("cora", "citeseer", "pubmed"),
    "Amazon": ("computers", "photo"),
    "Coauthor": ("cs", "physics"),
}
SPARSE_BELOW = 0.15
MASKS = ("train_mask", "val_mask", "test_mask")


@dataclass(frozen=True)
class EdgeList:
    ends: np.ndarray  # [2, edges]
    weights: np.ndarray | None = None  # [edges]


def read_data(data: Any, pool: Pool) -> GraphData:
    if not hasattr(data, "num_nodes") or hasattr(data, "node_types"):
        raise InputError("Expected a PyG Data with one type of node and one of edge.")
    edges, edge_fields = _edges_of(data)
    masks = [getattr(data, name, None) for name in MASKS]
    stages = [members_of(mask, data.num_nodes) for mask in masks]
    x, y = (None if (part := getattr(data, name, None)) is None else _array(part) for name in "xy")
    contents = _contents("The Data", edges, data.num_nodes, x, y, stages, pool)

    fields = set(data.keys()) if hasattr(data, "keys") else set()
    left_out = fields - {"num_nodes", "x", "y", *MASKS, *edge_fields}
    if any(mask is not None and mask.shape[1:].numel() > 1 for mask in masks):
        left_out.add("every split but the first")
    name_left_out("The Data", left_out)
    if "edge_attr" in left_out and edges.weights is None and _one_each(data.edge_attr, edges.ends):
        log.warning(
            "edge_attr has one column, which may hold weights, or else types or distances. "
            "To keep it as weights, set data.edge_weight = data.edge_attr."
        )
    return contents


def _edges_of(data: Any) -> tuple[EdgeList, list[str]]:
    """The edges, and the names of the fields that they come from."""
    forms = ("edge_index", "adj_t", "adj")
    form = next((name for name in forms if getattr(data, name, None) is not None), None)
    if form is None:
        raise InputError("The Data has neither edge_index nor adj_t.")
    edges = _array(getattr(data, form))
    if sp.issparse(edges):
        return EdgeList(np.stack(edges.coords), usable_weights(form, edges.data)), [form]
    if edges.ndim != 2 or len(edges) != 2:
        raise InputError(f"edge_index must have the shape [2, edges], not {list(edges.shape)}.")
    if not _one_each(getattr(data, "edge_weight", None), edges):
        return EdgeList(edges), [form]
    weights = usable_weights("edge_weight", _array(data.edge_weight))
    return EdgeList(edges, weights), [form, "edge_weight"]


def _one_each(tensor: Any, ends: np.ndarray) -> bool:
    """Whether it is a tensor with one number for each edge."""
    count = ends.shape[1]
    return hasattr(tensor, "detach") and tensor.shape in ((count,), (count, 1))


def members_of(mask: Any, nodes: int) -> np.ndarray:
    """The nodes of a mask or of a list. Of several masks side by side, the first."""
    members = np.empty(0, int) if mask is None else _array(mask)
    if len(members) == nodes and np.isin(members, (0, 1)).all():
        return np.flatnonzero(members.reshape(nodes, -1)[:, 0])
    if members.dtype.kind not in "iu" or ((members < 0) | (members >= nodes)).any():
        raise InputError(f"A mask must have an entry for each of the {nodes} nodes, or list nodes.")
    return members


def read_pyg(name: str, cache: Path, pool: Pool) -> GraphData:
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


def read_ogb(name: str, cache: Path, pool: Pool) -> GraphData:
    """OGB downloads the raw files and reads them. Its own cache is a pickle, and is not used."""
    with unimportable("outdated"):  # or importing OGB asks PyPI for a newer version
        raw = _library("ogb.io.read_graph_raw", "ogb")
    is_link = name.startswith("ogbl-")
    folder = cache / name.replace("-", "_")
    try:
        with redirect_stdout(sys.stderr):
            if not (folder / "raw").exists():
                module = _library("ogb.linkproppred" if is_link else "ogb.nodeproppred", "ogb")
                (module.LinkPropPredDataset if is_link else module.NodePropPredDataset)(name, cache)
            binary = (folder / "raw/data.npz").exists()
            read = raw.read_binary_graph_raw if binary else raw.read_csv_graph_raw
            graph = read(str(folder / "raw"))[0]
        split = min(path for path in (folder / "split").iterdir() if path.is_dir())
        nodes, x = graph.pop("num_nodes"), graph.pop("node_feat")
        # The reader passes over a data set's further tables, such as edge_weight and node_year.
        further = {file.name.partition(".")[0] for file in folder.glob("raw/*_*.csv.gz")}
        if "edge_weight" in further:
            graph["edge_weight"] = _ogb_table(folder / "raw/edge_weight")
        edges = EdgeList(graph.pop("edge_index"), graph.pop("edge_weight", None))
        unused = {key for key, value in graph.items() if value is not None}
        name_left_out(name, unused | further - {"edge_weight"})
        if is_link:
            held_out = [_ogb_edges(split / f"{stage}.pt") for stage in ("valid", "test")]
            return _with_held_out(name, edges, nodes, x, held_out, pool)
        y = (
            np.load(folder / "raw/node-label.npz")["node_label"]
            if binary
            else _ogb_table(folder / "raw/node-label")
        )
        stages = [
            _ogb_table(split / stage)[:, 0].astype(int) for stage in ("train", "valid", "test")
        ]
        return _contents(name, _ogb_joined([edges]), nodes, x, y, stages, pool)
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot load {name} from {folder}, as a graph of one node type: {error}"
        ) from None


def _ogb_table(stem: Path) -> np.ndarray:
    return np.loadtxt(f"{stem}.csv.gz", delimiter=",", ndmin=2)


def _ogb_edges(file: Path) -> EdgeList:
    torch = import_module("torch")
    numpy_core = import_module("numpy._core.multiarray")
    rebuild = numpy_core._reconstruct
    allowed = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
    allowed += [
        getattr(np.dtypes, f"{name}DType") for name in ("Int32", "Int64", "Float32", "Float64")
    ]
    with torch.serialization.safe_globals(allowed):
        stage = torch.load(file, weights_only=True)
    ends = (
        np.asarray(stage["edge"]).T
        if "edge" in stage
        else np.stack([stage["source_node"], stage["target_node"]])
    )
    return EdgeList(ends, np.asarray(stage["weight"]) if "weight" in stage else None)


def _with_held_out(
    name: str, edges: EdgeList, nodes: int, x: Any, stages: list[EdgeList], pool: Pool
) -> GraphData:
    """A pair that is in two stages stays in the earlier one."""
    seen, held_out = pair_codes(edges.ends.min(0), edges.ends.max(0)), []
    for stage, ends in enumerate((part.ends for part in stages), 1):
        low, high = sorted_pairs(ends.min(0), ends.max(0))
        codes = pair_codes(low, high)
        new = (low != high) & ~np.isin(codes, seen)
        held_out.append(np.stack([low, high, np.full_like(low, stage)], axis=1)[new])
        seen = np.concatenate([seen, codes])
    contents = _contents(name, _ogb_joined([edges, *stages]), nodes, x, None, [], pool)
    return replace(contents, held_out_edges=np.concatenate(held_out))


def _ogb_joined(parts: list[EdgeList]) -> EdgeList:
    """OGB states a weighted edge once, either way round, so `a b` and `b a` are repeats whose
    weights add up. They do once each has its reverse, as OGB's own loader gives it."""
    ends = np.concatenate([part.ends for part in parts], axis=1)
    if all(part.weights is None for part in parts):
        return EdgeList(ends)
    weights = [np.ones(p.ends.shape[1]) if p.weights is None else p.weights for p in parts]
    usable = usable_weights("edge_weight", np.concatenate(weights, axis=None))
    if usable is None:
        return EdgeList(ends)
    reversible = ends[0] != ends[1]
    return EdgeList(
        np.hstack([ends, ends[::-1, reversible]]), np.append(usable, usable[reversible])
    )


def _contents(
    source: str, edges: EdgeList, nodes: int, x: Any, y: Any, stages: list[Any], pool: Pool
) -> GraphData:
    arrays, real_label = {}, None
    if x is not None:
        x = x.reshape(len(x), -1) if isinstance(x, np.ndarray) else x
        mostly_zero = isinstance(x, np.ndarray) and np.count_nonzero(x) < SPARSE_BELOW * x.size
        arrays["attr_matrix"] = (
            sp.csr_array(x, dtype=np.float32) if mostly_zero or sp.issparse(x) else x
        )
    if y is not None and y.shape[:1] != (nodes,):
        log.warning(f"y is left out: its shape is {list(y.shape)}, and there are {nodes} nodes.")
    elif y is not None and (np.nan_to_num(y) % 1 == 0).all():
        arrays["labels"] = _whole_labels(y)
    elif y is not None:
        real_label = _real_label(y)
    try:
        entries = np.ones(edges.ends.shape[1], bool)
        adjacency = sp.coo_array((entries, tuple(edges.ends)), (nodes, nodes))
        contents = contents_of(adjacency, edges.weights, arrays, pool)
    except (ValueError, TypeError) as error:
        raise InputError(f"{source} is not a graph that graphfill can take: {error}.") from None
    contents = replace(contents, label=contents.label or real_label)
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


def _whole_labels(y: np.ndarray) -> np.ndarray:
    """A class for each node, negative where there is none, or else a row for each."""
    y = np.nan_to_num(y, nan=-1).astype(np.int64)
    if y.size != len(y):
        return y
    if below := np.count_nonzero(y < -1):
        log.warning(f"y is left out for {below:,} nodes, where it is a whole number below -1.")
    return y.ravel()


def _real_label(y: np.ndarray) -> Attribute:
    """A number from `y` of [nodes], and otherwise a vector. NaN is a blank, and 0 is a value."""
    rows = y.reshape(len(y), -1)
    known = np.isfinite(rows).all(axis=1)
    if invalid := np.count_nonzero(~known & ~np.isnan(rows).all(axis=1)):
        log.warning(f"y is left out for {invalid:,} nodes, where it is infinite or partly NaN.")
    values = np.where(known[:, None], rows, 0)
    if y.ndim == 1:
        column, dtype = Column("label", "number", 1, sparse=False), "float64"
    else:
        column, dtype = Column("label", "vector", rows.shape[1], sparse=False), "float32"
    return Attribute(column, Cells(known, values.astype(dtype)))


def _array(tensor: Any) -> Any:
    """numpy for a dense tensor, and scipy for torch's sparse layouts and torch-sparse's."""
    if hasattr(tensor, "to_scipy"):
        return sp.coo_array(tensor.to_scipy(layout="coo"))
    tensor = tensor.detach().cpu()
    if "sparse" not in str(tensor.layout):
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    tensor = tensor.to_sparse_coo()  # not coalesced, or a repeated edge would seem to weigh 2
    return sp.coo_array(
        (_array(tensor._values()), tuple(tensor._indices().numpy())), tuple(tensor.shape)
    )


def _library(module: str, extra: str) -> Any:
    try:
        with pyg_importable():  # OGB imports PyG too, if it is installed
            return import_module(module)
    except ImportError as error:
        raise InputError(f"{error}. Install graphfill with its '{extra}' extra.") from None
