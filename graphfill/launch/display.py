"""Results as text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphfill.terminal import escaped_line

SHOWN_SCORES = (
    *("recall@10", "recall@20", "recall@50", "ndcg@10", "precision", "recall", "accuracy"),
    *("rmse", "mae", "coverage", "f1", "auc", "ap", "mrr", "hits@10"),
)


def describe_graph(info: Mapping[str, Any]) -> str:
    traits = ", ".join(trait for trait in ("directed", "weighted", "timed") if info[trait])
    lines = [f"{info['nodes']:,} nodes, {info['edges']:,} edges" + f" ({traits})" * bool(traits)]
    notes = {
        "isolated_nodes": "Nodes without edges",
        "edge_only_nodes": "Nodes seen only in the edges",
        "duplicate_edges": "Repeated edges merged",
        "self_loops": "Self loops left out",
    }
    lines += [f"{note}: {info[name]:,}" for name, note in notes.items() if info[name]]
    lines.append(
        "Partitions: {parts}, edge cut {edge_cut:.1%}, balance {balance:.2f}".format(**info)
    )
    if label := info["label"]:
        name = escaped_line(label["name"])
        lines.append(f"Label: {name}, a {label['kind']} of {label['width']:,} values")
    if columns := info["columns"]:
        rows = [[c["name"], c["kind"], f"{c['width']:,}", f"{c['missing']:,}"] for c in columns]
        lines += ["", _table(["column", "kind", "width", "missing"], rows, text_columns=2)]
    return "\n".join(lines)


def describe_run(model: str, metrics: Mapping[str, Any]) -> str:
    scores = {}
    for name, column in metrics["columns"].items():
        scores[name, model] = column["test"]
        scores[name, column["baseline"]["model"]] = column["baseline"]["test"]
    summary = f"Trained and scored in {metrics['seconds']:.1f} s"
    if metrics["steps"]:
        summary += "; {steps:,} steps at {throughput[seeds_per_s]:,.0f} seeds/s".format(**metrics)
    return f"{describe_scores(['column', 'model'], scores)}\n\n{summary}"


def describe_scores(titles: list[str], scores: Mapping[Any, Mapping[str, float]]) -> str:
    """Test scores, in a row for each key. A key has one word for each title."""
    names = [name for name in SHOWN_SCORES if any(name in row for row in scores.values())]
    if not names:
        return "There is no test data to score."
    rows = [
        [*key, *(f"{row[n]:.4g}" if n in row else "" for n in names)] for key, row in scores.items()
    ]
    return "Test scores\n" + _table([*titles, *names], rows, text_columns=len(titles))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """The first `text_columns` are aligned left, and the rest right."""
    rows = [[escaped_line(cell) for cell in row] for row in rows]  # before they are measured
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    aligns = [str.ljust if index < text_columns else str.rjust for index in range(len(header))]

    def line(row: Sequence[str]) -> str:
        return "  ".join(align(*cell) for align, cell in zip(aligns, zip(row, widths))).rstrip()

    return "\n".join(map(line, (header, *rows)))
