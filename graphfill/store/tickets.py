"""Weights and direction, as lists that any sampler can draw from evenly.

A node's *tickets* are its neighbours, each repeated in proportion to the weight of its edge to the
node. So every sampler, near or far, follows the weights without knowing of them.
"""

from __future__ import annotations

from itertools import starmap

import numpy as np

from graphfill.runtime.budget import Spill
from graphfill.runtime.jit import kernel
from graphfill.runtime.pool import Pool
from graphfill.runtime.sparse import offsets, spans
from graphfill.store.relation import Relation

TICKETS = 4  # for each edge, on average, if the edges have weights


def deal(topology: Relation, weights: np.ndarray, weighted: bool, pool: Pool) -> Relation:
    """Unless `weighted`, a weight tells only whether the edge leads to the node. A node to which
    no edge has any weight keeps all its neighbours alike."""
    indptr, spill, counts = topology.indptr, Spill(pool.budget), []

    def call(start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        own, arcs = indptr[start : stop + 1], slice(indptr[start], indptr[stop])
        return own - own[0], topology.neighbors[arcs], weights[arcs], weighted

    calls = starmap(call, spans(indptr, pool.budget.chunk // 16))
    for own, tickets in pool.map(_deal, calls):
        counts.append(own)
        spill.append(tickets)
    return Relation(offsets(np.concatenate(counts)), spill.array(np.int32), topology.stable_ids)


@kernel
def _deal(
    indptr: np.ndarray, neighbors: np.ndarray, weights: np.ndarray, weighted: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Systematic sampling: a neighbour's tickets are within one of its exact share."""
    each = TICKETS if weighted else 1
    counts = np.zeros(len(indptr) - 1, np.int64)
    tickets = np.empty(each * len(neighbors), np.int32)
    dealt = 0
    for node in range(len(counts)):
        own = weights[indptr[node] : indptr[node + 1]].astype(np.float64)
        own = own if weighted else np.sign(own)
        own = own if own.sum() > 0 else np.ones(len(own))
        counts[node], reached = each * np.count_nonzero(own), np.cumsum(own)
        place = 0
        for ticket in range(counts[node]):
            while reached[place] < (ticket + 0.5) / counts[node] * reached[-1]:
                place += 1
            tickets[dealt] = neighbors[indptr[node] + place]
            dealt += 1
    return counts, tickets[:dealt]
