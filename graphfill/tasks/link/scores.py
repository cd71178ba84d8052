"""Scores of link prediction. Ties count as half."""

from __future__ import annotations

import numpy as np

HITS = (1, 3, 10)


def pair_scores(edges: np.ndarray, non_edges: np.ndarray) -> dict[str, float]:
    """The area under the ROC curve, and the average precision."""
    if not (len(edges) and len(non_edges)):
        return {}
    edges, non_edges = np.sort(edges), np.sort(non_edges)
    below, not_above = (non_edges.searchsorted(edges, side) for side in ("left", "right"))
    right = len(edges) - edges.searchsorted(edges)
    wrong = len(non_edges) - below
    auc = np.mean(below + not_above) / 2 / len(non_edges)
    return {"auc": float(auc), "ap": float(np.mean(right / (right + wrong)))}


def ranks(edges: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Each edge's rank, from 1, by its score [edges] among its negatives' [edges, negatives]."""
    return 1 + ((negatives > edges[:, None]).sum(1) + (negatives >= edges[:, None]).sum(1)) / 2


def rank_scores(edge_ranks: np.ndarray) -> dict[str, float]:
    if not len(edge_ranks):
        return {}
    return {
        "mrr": float(np.mean(1 / edge_ranks)),
        **{f"hits@{k}": float(np.mean(edge_ranks <= k)) for k in HITS},
    }
