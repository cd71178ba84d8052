"""The graphs that several benchmarks use."""

import gzip
from dataclasses import replace
from functools import cache
from itertools import chain, combinations
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphfill import Graph
from graphfill.runtime.pool import Threads
from graphfill.runtime.sparse import Sparse
from graphfill.sampler.seeds import Split
from graphfill.store.columns import Attribute
from graphfill.store.partition import partition


@cache
def actors(data: Path) -> Graph:
    """Each line lists one film's actors, and all of them are linked."""
    with gzip.open(data / "raw/actors/actor.dat.gz", "rt") as lines:
        films = [[int(actor) for actor in line.split()] for line in lines]
    pairs = np.fromiter(chain(*(combinations(film, 2) for film in films)), (np.int32, 2))
    names = pa.table({"id": np.unique(np.fromiter(chain(*films), np.int32))})
    return Graph.from_tables(pa.table({"a": pairs[:, 0], "b": pairs[:, 1]}), names)


def edge_table(graph: Graph) -> pa.Table:
    """Each edge once, by stable ids, in a random order."""
    topology = graph.stored.topology
    sources = topology.stable_ids.repeat(np.diff(topology.indptr))
    targets = topology.stable_ids[topology.neighbors]
    once = np.random.default_rng(0).permutation(np.flatnonzero(sources < targets))
    return pa.table({"source": sources[once], "target": targets[once]})


def with_features(graph: Graph, width: int, **settings: object) -> Graph:
    """The same edges, with random vectors and labels."""
    rng, count = np.random.default_rng(0), graph.info()["nodes"]
    vectors = pa.FixedSizeListArray.from_arrays(
        rng.standard_normal(count * width, np.float32), width
    )
    nodes = pa.table({"id": np.arange(count), "x": vectors, "y": rng.integers(16, size=count)})
    return Graph.from_tables(edge_table(graph), nodes, label="y", **settings)


def with_communities(graph: Graph, count: int = 8) -> Graph:
    """The same graph, labelled by a cut into partitions."""
    pool, stored = Threads(), graph.stored
    cut = partition(stored.topology, count, pool)
    codes = np.repeat(range(count), np.diff(cut.bounds))[np.argsort(cut.order)]
    label = Attribute.from_codes("community", codes, [*map(str, range(count))])
    return Graph._store(lambda pool: replace(stored.contents(), label=label))


def save_for_peers(graph: Graph, file: Path, shares: list[float]) -> None:
    """A graph of one partition, with the split that graphfill draws for classification."""
    contents = graph.stored.contents()
    topology, labels = contents.topology, contents.label.cells.matrix.indices
    split = Split.draw(topology.stable_ids, topology.stable_ids, shares, seed=0)
    columns = [attribute.cells for attribute in contents.attributes]
    widths = [attribute.column.width for attribute in contents.attributes]
    features = {"x": columns[0].matrix}
    if isinstance(features["x"], Sparse):
        entries = [
            [topology.stable_ids.repeat(cells.matrix.sizes), cells.matrix.indices + first]
            for cells, first in zip(columns, np.cumsum([0, *widths]))
        ]
        features = {"entries": np.concatenate(entries, 1)}
    np.savez(
        file,
        indptr=topology.indptr,
        neighbors=topology.neighbors,
        y=labels.astype(np.int64),
        widths=widths,
        known=np.stack([cells.known for cells in columns], 1),
        train=split.train.astype(np.int64),
        validation=split.validation.astype(np.int64),
        **features,
    )
