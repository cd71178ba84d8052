"""A link run's predictions: scores of given pairs, or each node's best new neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import starmap

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.features.view import View
from graphfill.models.predictor import Predictor
from graphfill.models.supervised.link import LinkPredictor, LinkProblem
from graphfill.ops.platt import Platt
from graphfill.runtime.random import key, shuffle
from graphfill.runtime.sparse import sorted_pairs
from graphfill.sampler.neighbors import sample_hop
from graphfill.sampler.seeds import chunks
from graphfill.sampler.walks import Walker
from graphfill.tasks.requests import Query, ids_of

LANDMARKS = 4096  # every node is compared with this many, by embedding
LEAST_CANDIDATES = 24  # of each kind
WALKS = 512


def tables(
    predictor: Predictor[LinkProblem, np.ndarray], view: View, calibration: Platt, query: Query
) -> Iterator[pa.Table]:
    graph, process_group = view.graph, predictor.process_group

    def table(pairs: np.ndarray, log_odds: np.ndarray) -> pa.Table:
        scores = calibration(log_odds.astype(np.float64))
        kept = scores >= query.min_score
        source, target = (ids_of(graph, ends[kept]) for ends in pairs)
        return pa.table({"source": source, "target": target, "score": scores[kept]})

    if query.pairs is not None:
        pairs = process_group.shard(query.pairs.T, predictor.chunk_size).T
        yield from starmap(table, predictor.predict(view, pairs))
        return

    assert isinstance(predictor, LinkPredictor)  # candidates are found by their embeddings
    embeddings = predictor.embeddings(view, np.arange(view.topology.nodes))
    local = process_group.shard(query.asked(graph), predictor.chunk_size)
    candidates = _Candidates(view, embeddings, max(LEAST_CANDIDATES, query.top))
    for nodes in chunks(local, 1024) or [np.empty(0, np.int32)]:
        rows, targets = candidates.of(nodes)
        pairs = np.stack([nodes[rows], targets])
        log_odds = predictor.log_odds(view, pairs, embeddings.__getitem__)
        order = np.lexsort((view.topology.stable_ids[targets], -log_odds, rows))
        best = order[np.arange(len(order)) - rows.searchsorted(rows) < query.top]
        yield table(pairs[:, best], log_odds[best])


class _Candidates:
    """Non-neighbours worth scoring: those that walks reach most, and the nearest by embedding
    among a random sample of nodes, the *landmarks*.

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
        # Each node's column in the similarity matrix. All but the landmarks get one spare column.
        self.columns = np.full(topology.nodes, len(self.landmarks))
        self.columns[self.landmarks] = np.arange(len(self.landmarks))

    def _directions(self, nodes: np.ndarray) -> Tensor:
        return F.normalize(self.embeddings[nodes] - self.centre, dim=1)

    def of(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Distinct pairs of an index into `nodes` and a candidate for that node, sorted."""
        each = np.arange(len(nodes))
        similarity = F.pad((self._directions(nodes) @ self.toward_landmarks).cpu(), (0, 1))
        indptr, neighbors = sample_hop(self.topology, nodes, -1, key())
        similarity[np.repeat(each, np.diff(indptr)), self.columns[neighbors]] = -torch.inf
        similarity[each, self.columns[nodes]] = -torch.inf
        best, nearest_columns = similarity[:, :-1].topk(self.count)
        nearest = np.where(
            best.isfinite().numpy(), self.landmarks[nearest_columns.numpy()], nodes[:, None]
        )

        found = np.concatenate([self.walker.contexts(nodes)[0], nearest], axis=1)
        rows, columns = np.nonzero(found != nodes[:, None])
        return sorted_pairs(rows, found[rows, columns])
