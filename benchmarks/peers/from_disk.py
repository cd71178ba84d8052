"""API-GNN's batches, with features that stay on the disk: from GraphBolt's `DiskBasedFeature`, or
else from pyg-lib and a memory map. No model is trained, so the rate is an upper bound."""

import json
import mmap
import sys
import time
from importlib.util import find_spec

import numpy as np
import torch

BATCH, FANOUTS, STEPS = 1024, [15, 10], 4


def with_graphbolt(indptr, neighbors, features):
    from dgl import graphbolt

    graph = graphbolt.fused_csc_sampling_graph(indptr, neighbors)
    rows = graphbolt.DiskBasedFeature(features)

    def batch(nodes):
        for fanout in FANOUTS:
            sampled = graph.sample_neighbors(nodes, torch.tensor([fanout])).sampled_csc.indices
            nodes = torch.cat([nodes, sampled]).unique()
        return rows.read(nodes.long())

    return batch


def with_pyg(indptr, neighbors, features):
    from pyg_lib.sampler import neighbor_sample

    rows = np.load(features, mmap_mode="c")
    rows.base.madvise(mmap.MADV_RANDOM)  # or each row would bring its neighbouring pages
    rows = torch.from_numpy(rows)
    return lambda seeds: rows[
        neighbor_sample(indptr, neighbors, seeds, FANOUTS, csc=True)[2].long()
    ]


def main(generation, features):
    indptr = torch.from_numpy(np.fromfile(f"{generation}/indptr", np.int64).astype(np.int32))
    neighbors = torch.from_numpy(np.fromfile(f"{generation}/neighbors", np.int32))
    batch = (with_graphbolt if find_spec("dgl") else with_pyg)(indptr, neighbors, features)
    seeds = torch.randperm(len(indptr) - 1, dtype=torch.int32)[: BATCH * (STEPS + 1)].split(BATCH)
    batch(seeds[0])
    started = time.perf_counter()
    for each in seeds[1:]:
        batch(each)
    print(json.dumps({"rate": BATCH * STEPS / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
