"""A run as one page. Charts are inline SVG, and the page has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from html import escape
from typing import Any

import numpy as np
import pyarrow as pa

from graphfill.config import BASELINES, flag
from graphfill.store.sparse import Sparse
from graphfill.store.stored import StoredGraph
from graphfill.training import charts

EMBEDDED = 1500  # nodes
ATTENDED = 20  # neighbours
MAIN_SCORES = (
    "accuracy",
    "f1",
    "recall@10",
    "ndcg@10",
    "rmse",
    "mae",
    "coverage",
    "auc",
    "ap",
    "mrr",
    "ece",
)
HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>graphfill report</title><style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 1rem }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd } svg { max-width: 100%; height: auto }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: .25rem .8rem; text-align: left; border-bottom: 1px solid #eee }
</style>"""


def page(run: Any, graph: Any, settings: dict[str, Any]) -> str:
    sections = (
        f"<h2>{title}</h2>{''.join(parts)}" for title, *parts in _sections(run, graph, settings)
    )
    metrics, info = run.metrics, graph.info()
    summary = (
        f"{run.config.model}, trained to {run.config.task} on {info['nodes']:,} nodes and "
        f"{info['edges']:,} edges: "
        f"{metrics['steps']:,} steps in {metrics['seconds']:,.0f} s, on {metrics['device']}. "
        f"Workers: {metrics['workers']}."
    )
    return f"{HEAD}<h1>graphfill report</h1>{_text(summary)}{''.join(sections)}</html>\n"


def _sections(run: Any, graph: Any, settings: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    metrics, columns, stored = run.metrics, run.metrics["columns"], graph.stored
    yield "Test scores", *_scores(run.config.model, columns)
    if run.history:
        yield "Learning curves", charts.curves(run.history, metrics["best_step"])
    if bins := {
        name: np.array(c["reliability"])
        for name, c in columns.items()
        if np.any(c.get("reliability", 0))
    }:
        yield (
            "Calibration",
            _text("On test cells. On the diagonal, a score is the true chance."),
            charts.reliability(bins),
        )
    if metrics["steps"] and "stage_seconds" in metrics:
        yield (
            "Time by stage",
            _text("Summed over the workers. Sampling runs beside the rest."),
            charts.stages(metrics["stage_seconds"]),
        )

    manifest = stored.manifest
    shape = f"Edge cut {manifest.edge_cut:.1%}, balance {manifest.balance:.2f}."
    yield (
        "Partitions",
        _text(shape),
        charts.balance(np.diff(manifest.bounds), np.diff(stored.topology.indptr[manifest.bounds])),
    )

    if run.config.model not in BASELINES and manifest.nodes > 3:
        nodes = np.sort(
            np.random.default_rng(0).choice(
                manifest.nodes, min(EMBEDDED, manifest.nodes), replace=False
            )
        )
        found = run.predict(
            graph=graph, embeddings=True, ids=pa.table({"id": stored.ids.take(nodes)}), **settings
        )
        vectors = found["embedding"].combine_chunks().values.to_numpy().reshape(len(nodes), -1)
        title, groups = _groups(stored, stored.topology.by_stable_id[nodes])
        yield (
            "Embeddings",
            _text(f"A t-SNE of {len(nodes):,} nodes, by {title}."),
            charts.embedding(vectors, groups),
        )

    if run.config.model == "api-gnn":
        degrees = np.diff(stored.sampled.indptr)[stored.topology.by_stable_id]
        node = stored.ids[
            int(np.argmin(np.abs(degrees - ATTENDED) + ATTENDED * (degrees == 0)))
        ].as_py()
        rows = run.attention(node, settings.get("device", "auto"), graph).to_pylist()
        said = [f"Node {node}'s attention to its neighbours' attributes, in the first layer."]
        if "smv" in metrics:
            said.append(
                f"The embeddings' SMV is {metrics['smv']:.3f}, where 0 would mean that all are "
                "alike."
            )
        yield (
            "Attention",
            _text(" ".join(said)),
            charts.attention([row for row in rows if row["layer"] == 1][:ATTENDED]),
        )
    given = [
        (flag(name), value) for name, value in asdict(run.config).items() if value not in (None, [])
    ]
    yield "Settings", _table(["flag", "value"], given)


def _scores(model: str, columns: dict[str, Any]) -> list[str]:
    names = [
        name for name in MAIN_SCORES if any(name in column["test"] for column in columns.values())
    ]
    rows = [
        [title, by, *(f"{scores[name]:.4g}" if name in scores else "" for name in names)]
        for name, column in columns.items()
        for title, by, scores in (
            (name, model, column["test"]),
            ("", column["baseline"]["model"], column["baseline"]["test"]),
        )
    ]
    notes = [
        _text(f"{name} is not predicted better than by its commonest value or its mean.")
        for name, column in columns.items()
        if column.get("predictable") is False
    ]
    return (
        [_table(["column", "model", *names], rows), *notes]
        if names
        else [_text("There is no test data.")]
    )


def _groups(graph: StoredGraph, nodes: np.ndarray) -> tuple[str, list[str]]:
    """The label's value for each node, or else the first category's, or else its partition."""
    categories = (
        graph.attribute(place)
        for place, c in enumerate(graph.manifest.columns)
        if c.kind == "category" and c.width
    )
    attribute = graph.label() or next(categories, None)
    if attribute is None or not isinstance(rows := attribute.cells[nodes].matrix, Sparse):
        return "partition", [
            str(part - 1) for part in np.searchsorted(graph.manifest.bounds, nodes, "right")
        ]
    firsts = zip(rows.indptr, rows.sizes)
    return attribute.column.name, [
        attribute.vocabulary[rows.indices[at]] if size else "(blank)" for at, size in firsts
    ]


def _text(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def row(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{row('th', header)}{''.join(row('td', cells) for cells in rows)}</table>"
