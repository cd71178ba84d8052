"""A run as one page. Charts are inline SVG, and the page has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from html import escape
from typing import Any

import numpy as np
import pyarrow as pa

from graphfill.checks import flag
from graphfill.features.types import column_type
from graphfill.models.registry import model_type
from graphfill.report import charts
from graphfill.runtime.sparse import Sparse
from graphfill.store.stored import StoredGraph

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
Section = tuple[str, ...]  # a title, and then pieces of HTML


def page(run: Any, graph: Any, settings: dict[str, Any]) -> str:
    metrics, info = run.metrics, graph.info()
    summary = (
        f"{run.config.model}, trained to {run.config.task} on {info['nodes']:,} nodes and "
        f"{info['edges']:,} edges: {metrics['steps']:,} steps in {metrics['seconds']:,.0f} s, "
        f"on {metrics['device']}. Workers: {metrics['workers']}."
    )
    sections = _sections(run, graph, settings)
    body = "".join(f"<h2>{title}</h2>{''.join(parts)}" for title, *parts in sections)
    return f"{HEAD}<h1>graphfill report</h1>{_text(summary)}{body}</html>\n"


def _sections(run: Any, graph: Any, settings: dict[str, Any]) -> Iterator[Section]:
    metrics, columns = run.metrics, run.metrics["columns"]
    yield _scores(run.config.model, columns)
    if run.history:
        yield "Learning curves", charts.curves(run.history, metrics["best_step"])
    bins = {name: np.array(column.get("reliability", 0)) for name, column in columns.items()}
    if bins := {name: counts for name, counts in bins.items() if counts.any()}:
        note = _text("On test cells. On the diagonal, a score is the true chance.")
        yield "Calibration", note, charts.reliability(bins)
    if metrics["steps"] and "stage_seconds" in metrics:
        note = _text("Summed over the workers. Sampling runs beside the rest.")
        yield "Time by stage", note, charts.stages(metrics["stage_seconds"])
    yield _partitions(graph.stored)
    model = model_type(run.config)
    if model.has_embeddings and graph.stored.manifest.nodes > 3:
        yield _embeddings(run, graph, settings)
    if model.has_attention:
        yield _attention(run, graph, settings.get("device", "auto"))
    given = {flag(name): v for name, v in asdict(run.config).items() if v not in (None, [])}
    yield "Settings", _table(["flag", "value"], given.items())


def _scores(model: str, columns: dict[str, Any]) -> Section:
    names = [name for name in MAIN_SCORES if any(name in c["test"] for c in columns.values())]
    if not names:
        return "Test scores", _text("There is no test data.")

    def formatted(scores: dict[str, float]) -> list[str]:
        return [f"{scores[name]:.4g}" if name in scores else "" for name in names]

    rows, notes = [], []
    for name, column in columns.items():
        rows.append([name, model, *formatted(column["test"])])
        rows.append(["", column["baseline"]["model"], *formatted(column["baseline"]["test"])])
        if column.get("predictable") is False:
            notes.append(f"{name} is not predicted better than by its commonest value or its mean.")
    return "Test scores", _table(["column", "model", *names], rows), *map(_text, notes)


def _partitions(graph: StoredGraph) -> Section:
    manifest = graph.manifest
    note = _text(f"Edge cut {manifest.edge_cut:.1%}, balance {manifest.balance:.2f}.")
    nodes, arcs = np.diff(manifest.bounds), np.diff(graph.topology.indptr[manifest.bounds])
    return "Partitions", note, charts.balance(nodes, arcs)


def _embeddings(run: Any, graph: Any, settings: dict[str, Any]) -> Section:
    stored, count = graph.stored, graph.stored.manifest.nodes
    nodes = np.sort(np.random.default_rng(0).choice(count, min(EMBEDDED, count), replace=False))
    ids = pa.table({"id": stored.ids.take(nodes)})
    found = run.predict(graph=graph, embeddings=True, ids=ids, **settings)
    vectors = found["embedding"].combine_chunks().values.to_numpy().reshape(len(nodes), -1)
    title, groups = _groups(stored, stored.topology.by_stable_id[nodes])
    note = _text(f"A t-SNE of {len(nodes):,} nodes, by {title}.")
    return "Embeddings", note, charts.embedding(vectors, groups)


def _attention(run: Any, graph: Any, device: str) -> Section:
    degrees = np.diff(graph.stored.sampled.indptr)[graph.stored.topology.by_stable_id]
    distance = np.abs(degrees - ATTENDED) + ATTENDED * (degrees == 0)
    node = graph.stored.ids[int(distance.argmin())].as_py()
    rows = [row for row in run.attention(node, device, graph).to_pylist() if row["layer"] == 1]
    note = f"Node {node}'s attention to its neighbours' attributes, in the first layer."
    if (smv := run.metrics.get("smv")) is not None:
        note += f" The embeddings' SMV is {smv:.3f}, where 0 would mean that all are alike."
    return "Attention", _text(note), charts.attention(rows[:ATTENDED])


def _groups(graph: StoredGraph, nodes: np.ndarray) -> tuple[str, list[str]]:
    """The label's value for each node, or else the first category's, or else its partition."""
    columns = enumerate(graph.manifest.columns)
    categories = (
        graph.attribute(at) for at, c in columns if column_type(c.kind).holds_classes() and c.width
    )
    attribute = graph.label() or next(categories, None)
    if attribute is None or not isinstance(rows := attribute.cells[nodes].matrix, Sparse):
        parts = np.searchsorted(graph.manifest.bounds, nodes, "right") - 1
        return "partition", [str(part) for part in parts]
    names, firsts = attribute.vocabulary, zip(rows.indptr, rows.sizes)
    groups = [names[rows.indices[at]] if size else "(blank)" for at, size in firsts]
    return attribute.column.name, groups


def _text(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def row(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{row('th', header)}{''.join(row('td', cells) for cells in rows)}</table>"
