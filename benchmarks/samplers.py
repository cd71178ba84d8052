"""One sampler's edges per second on one core. It runs in the environment that has that sampler.

usage: samplers.py graphfill|pyg-lib|graphbolt FOLDER SECONDS
"""

import os
import sys
import time
from collections.abc import Iterator

import numpy as np

FANOUTS, BATCH, WARM_UP = [15, 10, 5], 1024, 3


def graphfill(indptr: np.ndarray, neighbors: np.ndarray, batches: np.ndarray) -> Iterator[int]:
    from graphfill.sampler.neighbors import sample_neighbors
    from graphfill.sampler.random import key
    from graphfill.store.topology import Topology

    topology = Topology(indptr, neighbors, np.arange(len(indptr) - 1, dtype=np.int32))
    for step, seeds in enumerate(batches):
        blocks = sample_neighbors(topology, seeds, FANOUTS, key(step)).blocks
        yield sum(len(block.sources) for block in blocks)


def pyg_lib(indptr: np.ndarray, neighbors: np.ndarray, batches: np.ndarray) -> Iterator[int]:
    """The kernel under PyG's NeighborLoader, called directly and asked for no edge ids."""
    import torch
    from pyg_lib.sampler import neighbor_sample

    graph = torch.from_numpy(indptr), torch.from_numpy(neighbors).long()
    for seeds in torch.from_numpy(batches):
        yield len(neighbor_sample(*graph, seeds, FANOUTS, csc=True, return_edge_id=False)[0])


def graphbolt(indptr: np.ndarray, neighbors: np.ndarray, batches: np.ndarray) -> Iterator[int]:
    import dgl.graphbolt as gb
    import torch

    graph = gb.fused_csc_sampling_graph(torch.from_numpy(indptr).int(), torch.from_numpy(neighbors))
    items = gb.ItemSet(torch.from_numpy(batches).flatten().int(), names="seeds")
    for batch in gb.ItemSampler(items, BATCH).sample_neighbor(graph, FANOUTS[::-1]):
        yield sum(len(block.sampled_csc.indices) for block in batch.sampled_subgraphs)


def main(name: str, folder: str, seconds: str) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    indptr, neighbors = (np.load(f"{folder}/{stem}.npy") for stem in ("indptr", "neighbors"))
    rng = np.random.default_rng(0)
    batches = np.stack([rng.choice(len(indptr) - 1, BATCH, replace=False) for _ in range(2000)])
    sampler = {"graphfill": graphfill, "pyg-lib": pyg_lib, "graphbolt": graphbolt}[name]
    counts = sampler(indptr, neighbors, batches)
    for _ in range(WARM_UP):
        next(counts)
    started, edges, done = time.perf_counter(), 0, 0
    for count in counts:
        edges, done = edges + count, done + 1
        if (elapsed := time.perf_counter() - started) > float(seconds):
            break
    print(edges / elapsed, done * BATCH / elapsed)


if __name__ == "__main__":
    main(*sys.argv[1:])
