"""The report's charts, each as SVG. Users' text stays text in them."""

from __future__ import annotations

import io
import warnings
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "graphfill",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
COLOURS = 9  # values or columns that a legend names


def chart(height: float) -> Callable[[Callable[..., None]], Callable[..., str]]:
    def wrap(draw: Callable[..., None]) -> Callable[..., str]:
        @wraps(draw)
        def as_svg(*arguments: Any) -> str:
            with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
                warnings.filterwarnings("ignore", "Glyph")  # the browser has the fonts
                draw(figure := Figure((9.5, height), layout="constrained"), *arguments)
                nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
                figure.savefig(text := io.StringIO(), format="svg", metadata=nothing)
            return "<svg" + text.getvalue().partition("<svg")[2]

        return as_svg

    return wrap


def _short(name: str) -> str:
    """A legend would leave out a name that starts with an underscore."""
    plain = "".join(c if c.isprintable() else " " for c in name)
    return "\u200b" * plain.startswith("_") + (plain if len(plain) <= 28 else plain[:27] + "…")


@chart(3.2)
def curves(figure: Figure, history: list[dict[str, Any]], best_step: int) -> None:
    training, validation = figure.subplots(1, 2)
    steps = [entry["step"] for entry in history]
    for term in history[0]["loss"]:
        training.plot(steps, [entry["loss"][term] for entry in history], ".-", label=term)
    training.set(xlabel="step", title="terms of the training loss")
    training.legend(fontsize="small", **BESIDE)
    validation.plot(steps, [entry["validation"].get("cost", np.nan) for entry in history], ".-")
    validation.axvline(best_step, color="grey", linestyle=":", label="weights kept")
    validation.set(xlabel="step", title="validation cost")
    validation.legend()


@chart(3.6)
def reliability(figure: Figure, columns: dict[str, np.ndarray]) -> None:
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for name, (counts, stated, hits) in list(columns.items())[: 2 * COLOURS]:
        seen = counts >= min(10, counts.max())
        axes.plot(stated[seen] / counts[seen], hits[seen] / counts[seen], "o-", label=_short(name))
    axes.set(xlabel="score", ylabel="fraction that is right", aspect=1)
    axes.legend(ncols=1 + (len(columns) > COLOURS), **BESIDE)


@chart(2.4)
def stages(figure: Figure, seconds: dict[str, float]) -> None:
    axes = figure.subplots()
    names = ["waiting for data" if name == "data" else name for name in seconds]
    axes.bar_label(axes.barh(names[::-1], [*seconds.values()][::-1]), fmt="%.1f", padding=3)
    axes.set(xlabel="seconds")


@chart(2.2)
def balance(figure: Figure, nodes: np.ndarray, edges: np.ndarray) -> None:
    axes, positions = figure.subplots(), np.arange(len(nodes))
    for shift, name, sizes in ((-0.2, "nodes", nodes), (0.2, "edges", edges)):
        axes.bar(positions + shift, sizes / sizes.mean(), 0.4, label=name)
    axes.axhline(1, color="grey", linestyle=":")
    axes.set(
        xlabel="partition",
        ylabel="over the mean",
        xticks=positions[:: -(-len(positions) // 16)],
        xlim=(-0.6, max(8, len(positions))),
    )
    axes.legend(**BESIDE)


@chart(5)
def embedding(figure: Figure, vectors: np.ndarray, groups: list[str]) -> None:
    from sklearn.manifold import TSNE

    axes, names = figure.subplots(), np.array(groups, object)
    start = "pca" if vectors.shape[1] > 1 and np.ptp(vectors, axis=0).any() else "random"
    points = TSNE(
        perplexity=min(30, len(vectors) / 4), init=start, max_iter=500, random_state=0
    ).fit_transform(vectors)
    named = [name for name, _ in Counter(groups).most_common(COLOURS) if name != "(blank)"]
    if (rest := ~np.isin(names, named)).any():
        axes.scatter(
            points[rest, 0], points[rest, 1], s=8, color="lightgrey", label="other, or blank"
        )
    for name in named:
        axes.scatter(points[names == name, 0], points[names == name, 1], s=8, label=_short(name))
    axes.set_axis_off()
    axes.legend(markerscale=2, **BESIDE)


@chart(4.5)
def attention(figure: Figure, rows: list[dict[str, Any]]) -> None:
    axes, groups = figure.subplots(), [*rows[0]["group_attention"]][:40]
    weights = [
        [row["attribute_attention"] * row["group_attention"][name] for name in groups]
        for row in rows
    ]
    figure.colorbar(axes.pcolormesh(weights, cmap="Blues", vmin=0), label="attention")
    axes.set_xticks(np.arange(len(groups)) + 0.5, map(_short, groups), rotation=30, ha="right")
    axes.set_yticks(np.arange(len(rows)) + 0.5, [_short(row["neighbor"]) for row in rows])
    axes.set(ylabel="neighbour")
