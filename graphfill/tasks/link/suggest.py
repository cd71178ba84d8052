"""A link run's predictions: scores of given pairs, or each node's best new neighbours."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.features.view import View
from graphfill.runtime.random import key, shuffle
from graphfill.runtime.sparse import sorted_pairs
from graphfill.sampler.neighbors import sample_hop
from graphfill.sampler.walks import Walker
from graphfill.tasks.link.network import PairReader
from graphfill.tasks.requests import Query, chunks, ids_of
from graphfill.tasks.supervised import PIECE_ROWS, Trained

LANDMARKS = 4096  # every node is compared with this many, by embedding
LEAST_CANDIDATES = 24  # of each kind
WALKS = 512


def tables(trained: Trained, query: Query) -> Iterator[pa.Table]:
    graph = trained.view.graph
    view = trained.view
    reader = PairReader(trained.embedder)

    def table(pairs: np.ndarray, log_odds: np.ndarray) -> pa.Table:
        assert trained.trained_model.link_calibration
        scores = trained.trained_model.link_calibration(log_odds.astype(np.float64))
        kept = scores >= query.min_score
        source, target = (ids_of(graph, ends[kept]) for ends in pairs)
        return pa.table({"source": source, "target": target, "score": scores[kept]})

    def blend(parts: Tensor) -> np.ndarray:
        return (parts[0] + float(trained.network.blend_weight) * parts[1]).numpy()

    if query.pairs is not None:
        pairs = trained.embedder.process_group.shard(query.pairs.T, PIECE_ROWS).T
        yield table(pairs, blend(reader.log_odds(trained.network, view, pairs, trained.embed)))
        return

    embeddings = trained.embed(np.arange(view.topology.nodes))
    candidates = _Candidates(view, embeddings, max(LEAST_CANDIDATES, query.top))
    for nodes in chunks(trained.share(query), 1024) or [np.empty(0, np.int32)]:
        rows, targets = candidates.of(nodes)
        pairs = np.stack([nodes[rows], targets])
        log_odds = blend(reader.log_odds(trained.network, view, pairs, embeddings.__getitem__))
        order = np.lexsort((view.topology.stable_ids[targets], -log_odds, rows))
        best = order[np.arange(len(order)) - rows.searchsorted(rows) < query.top]
        yield table(pairs[:, best], log_odds[best])


class _Candidates:
    """Strangers worth scoring: those that walks reach most, and the nearest among the landmarks.

    The second kind serves a node that has no edges yet. Neither grows with the graph.
    """

    def __init__(self, view: View, embeddings: Tensor, count: int) -> None:
        topology = view.topology
        self.topology = topology
        self.count = min(count, topology.nodes, LANDMARKS)
        self.walker = Walker(
            topology,
            np.ones(topology.nodes, bool),
            WALKS,
            self.count,
            key("new"),
            view.graph.budget,
            negatives=True,
        )
        self.embeddings, self.centre = embeddings, embeddings.mean(0)
        shuffled = shuffle(topology.by_stable_id, topology.stable_ids, key("landmarks"))
        self.landmarks = shuffled[:LANDMARKS]
        self.toward_landmarks = self._directions(self.landmarks).T
        self.places = np.full(topology.nodes, len(self.landmarks))  # others get a spare column
        self.places[self.landmarks] = np.arange(len(self.landmarks))

    def _directions(self, nodes: np.ndarray) -> Tensor:
        return F.normalize(self.embeddings[nodes] - self.centre, dim=1)

    def of(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Distinct pairs of a place in `nodes` and a stranger to that node, by place."""
        each = np.arange(len(nodes))
        similarity = F.pad((self._directions(nodes) @ self.toward_landmarks).cpu(), (0, 1))
        indptr, around = sample_hop(self.topology, nodes, -1, key())
        similarity[np.repeat(each, np.diff(indptr)), self.places[around]] = -torch.inf
        similarity[each, self.places[nodes]] = -torch.inf
        best, places = similarity[:, :-1].topk(self.count)
        nearest = np.where(best.isfinite().numpy(), self.landmarks[places.numpy()], nodes[:, None])

        found = np.concatenate([self.walker.contexts(nodes)[0], nearest], axis=1)
        rows, columns = np.nonzero(found != nodes[:, None])
        return sorted_pairs(rows, found[rows, columns])
