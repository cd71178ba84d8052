"""One sampler's edges and seeds a second. It runs in the environment that has that sampler."""

import os

import numpy as np
from common import BATCH, FANOUTS, main, timed


def rate(prepare, file, steps, threads=1, **settings):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    arrays, rng = np.load(file), np.random.default_rng(0)
    indptr, neighbors, counts = arrays["indptr"], arrays["neighbors"], []
    batches = np.stack([rng.choice(len(indptr) - 1, BATCH, replace=False) for _ in range(steps)])
    edges = prepare(indptr, neighbors, batches, threads, **settings)
    seeds = timed((counts.append(count) or BATCH for count in edges), steps)
    return {"rate": seeds * np.mean(counts) / BATCH, "seeds": seeds}


def by_graphfill(indptr, neighbors, batches, threads, sampler="native"):
    from graphfill.runtime.prefetch import prefetch
    from graphfill.runtime.random import key
    from graphfill.sampler.backends import hop_sampler
    from graphfill.sampler.samplers import sample_neighbors
    from graphfill.store.relation import Relation

    topology = Relation(indptr, neighbors, np.arange(len(indptr) - 1, dtype=np.int32))

    def count(step):
        sample = sample_neighbors(topology, batches[step], FANOUTS, key(step), hop_sampler(sampler))
        return sum(len(block.sources) for block in sample.blocks)

    return prefetch(count, range(len(batches)), threads * (threads > 1))


def by_pyg_lib(indptr, neighbors, batches, threads):
    """The kernel under PyG's NeighborLoader, called directly and asked for no edge ids."""
    import torch
    from pyg_lib.sampler import neighbor_sample

    graph = torch.from_numpy(indptr), torch.from_numpy(neighbors).long()
    for seeds in torch.from_numpy(batches):
        yield len(neighbor_sample(*graph, seeds, FANOUTS, csc=True, return_edge_id=False)[0])


def by_graphbolt(indptr, neighbors, batches, threads):
    import dgl.graphbolt as gb
    import torch

    graph = gb.fused_csc_sampling_graph(torch.from_numpy(indptr).int(), torch.from_numpy(neighbors))
    items = gb.ItemSet(torch.from_numpy(batches).flatten().int(), names="seeds")
    for batch in gb.ItemSampler(items, BATCH).sample_neighbor(graph, FANOUTS[::-1]):
        yield sum(len(block.sampled_csc.indices) for block in batch.sampled_subgraphs)


def sampling(file, by, **settings):
    samplers = {"graphfill": by_graphfill, "pyg": by_pyg_lib, "dgl": by_graphbolt}
    return rate(samplers[by], file, **settings)


if __name__ == "__main__":
    main(sampling)
