"""The graphs that several benchmarks use."""

import gzip
from functools import cache
from itertools import chain, combinations
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphfill import Graph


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
