"""`--sampler pyg`: neighbours from pyg-lib or torch-sparse, found at run time."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import torch

from graphfill.errors import InputError
from graphfill.runtime.random import Key
from graphfill.runtime.sparse import offsets, take_ragged
from graphfill.sampler.labor import sample_labor
from graphfill.sampler.neighbors import HopSampler, sample_hop
from graphfill.store.relation import Relation

LIBRARIES = ("pyg_lib", "torch_sparse")


def hop_sampler(name: str) -> HopSampler:
    if name == "native":
        return sample_hop
    if name == "labor":
        return sample_labor
    for library in LIBRARIES:
        if find_spec(library):
            return PygSampler(library)
    raise InputError(
        "--sampler pyg needs pyg-lib or torch-sparse, and neither is installed. Get one from "
        "conda-forge (`micromamba install -c conda-forge pyg-lib`), or use --sampler native."
    )


class PygSampler:
    """Both libraries draw from torch's generator, and so ignore the key. They draw uniformly, so a
    relation with weights is left to `sample_hop`."""

    def __init__(self, library: str) -> None:
        import_module(library)  # which registers its operators
        self.library = library
        self._graph: tuple[Relation, torch.Tensor, torch.Tensor] | None = None

    def __call__(
        self, relation: Relation, nodes: np.ndarray, fanout: int, key: Key
    ) -> tuple[np.ndarray, np.ndarray]:
        if relation.cumulative_weights is not None:
            return sample_hop(relation, nodes, fanout, key)
        if (graph := self._graph) is None or graph[0] is not relation:
            graph = self._graph = (
                relation,
                torch.tensor(relation.indptr),
                torch.tensor(relation.neighbors).long(),
            )
        distinct, index = np.unique(nodes, return_inverse=True)  # they expect no repeats
        arguments = *graph[1:], torch.from_numpy(distinct).long()
        if self.library == "pyg_lib":
            sample = import_module("pyg_lib.sampler").neighbor_sample
            rows, sources, found = sample(*arguments, [fanout], return_edge_id=False)[:3]
            indptr = offsets(np.bincount(rows.numpy(), minlength=len(distinct)))
        else:
            pointers, sources, found, _ = torch.ops.torch_sparse.sample_adj(
                *arguments, fanout, False
            )
            indptr = pointers.numpy()
        out = offsets(np.diff(indptr)[index])
        return out, take_ragged(indptr, found[sources].int().numpy(), index, out)
