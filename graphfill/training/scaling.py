"""From timed runs to speed-ups, a model of a step's cost, and a plot."""

from __future__ import annotations

import io
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import scipy

Row = dict[str, Any]
PROJECTED = (2, 4, 8, 16, 32, 64)
# A step's seconds are a sum of these, each times its fitted cost. The middle two are a ring
# all-reduce's. With few counts of workers, only the first terms can be told apart.
COST_TERMS = {
    "for each seed of a worker": lambda workers, batch: batch / workers,
    # In an all-reduce, each worker sends this fraction of the gradients.
    "times the share of data exchanged": lambda workers, batch: (workers - 1) / workers,
    "for each other worker": lambda workers, batch: workers - 1,
    "fixed": lambda workers, batch: 1,
}
STAGES = ("data", "forward", "backward", "optimize")


def summarize(runs: list[Row]) -> list[Row]:
    """Medians over the repeats."""
    rows: list[Row] = []
    for workers, group in groupby(sorted(runs, key=itemgetter("workers")), itemgetter("workers")):
        repeats = list(group)
        rates = [run["seeds_per_s"] for run in repeats]
        stages = [run["stage_seconds_per_step"] for run in repeats]
        row = _row(workers, float(np.median(rates)), rows[0] if rows else None)
        seconds = {stage: float(np.median([each[stage] for each in stages])) for stage in stages[0]}
        row.update(
            batch_size=repeats[0]["batch_size"], repeats=rates, stage_seconds_per_step=seconds
        )
        rows.append(row)
    return rows


def project(measured: list[Row], weak: bool) -> dict[str, Any]:
    """The fitted costs, and the rows that they give for more workers than were measured."""
    names, first = list(COST_TERMS)[: len(measured)], measured[0]
    if len(names) < 2:
        return {"seconds": {}, "rows": []}

    def terms(workers: int) -> tuple[float, np.ndarray]:
        batch = first["batch_size"] * (workers / first["workers"] if weak else 1)
        return batch, np.array([COST_TERMS[name](workers, batch) for name in names], float)

    # Each row is divided by its step time, so that the errors are relative.
    rows = [
        values * row["seeds_per_s"] / batch
        for row in measured
        for batch, values in [terms(row["workers"])]
    ]
    costs, _ = scipy.optimize.nnls(np.array(rows), np.ones(len(rows)))
    beyond = [(count, *terms(count)) for count in PROJECTED if count > measured[-1]["workers"]]
    return {
        "seconds": dict(zip(names, costs.tolist())),
        "rows": [
            _row(count, float(batch / (values @ costs)), first) | {"projected": True}
            for count, batch, values in beyond
        ],
    }


def _row(workers: int, rate: float, first: Row | None) -> Row:
    speedup, ideal_speedup = (
        (rate / first["seeds_per_s"], workers / first["workers"]) if first else (1.0, 1)
    )
    return {
        "workers": workers,
        "seeds_per_s": rate,
        "speedup": speedup,
        "efficiency": speedup / ideal_speedup,
    }


def table(measured: list[Row], projected: list[Row]) -> str:
    titles = ["workers", "seeds/s", "range", "speed-up", "efficiency"]
    lines = [titles + [f"{stage} ms" for stage in STAGES]]
    for row in measured + projected:
        stages, rates = row.get("stage_seconds_per_step"), row.get("repeats")
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}" if rates else "a projection"
        figures = [
            f"{row['seeds_per_s']:,.0f}",
            spread,
            f"{row['speedup']:.2f}",
            f"{row['efficiency']:.0%}",
        ]
        times = [f"{1000 * stages[stage]:.1f}" if stages else "" for stage in STAGES]
        lines.append([str(row["workers"]), *figures, *times])
    widths = [max(3, *map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * (width - 1) + ":" for width in widths])
    return "".join(f"| {' | '.join(map(str.rjust, line, widths))} |\n" for line in lines)


def plot(measured: list[Row], projected: list[Row], mode: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure((10, 4), layout="constrained")
    rate, stages = figure.subplots(1, 2)
    first = measured[0]
    counts = [row["workers"] for row in measured + projected]
    rate.plot(
        counts,
        [first["seeds_per_s"] * count / first["workers"] for count in counts],
        ":",
        color="grey",
        label="ideal",
    )
    rate.plot(
        counts[: len(measured)], [row["seeds_per_s"] for row in measured], "o-", label="measured"
    )
    if projected:
        rows = [measured[-1], *projected]
        rate.plot(
            counts[-len(rows) :],
            [row["seeds_per_s"] for row in rows],
            "--",
            label="projection, not measured",
        )
    rate.set(
        xscale="log",
        yscale="log",
        xlabel="workers",
        ylabel="seeds a second",
        title=f"{mode} scaling",
    )
    rate.set_xticks(counts, map(str, counts))
    rate.set_xticks([], minor=True)

    bottom = np.zeros(len(measured))
    for stage in STAGES:
        heights = [1000 * row["stage_seconds_per_step"][stage] for row in measured]
        stages.bar([str(row["workers"]) for row in measured], heights, bottom=bottom, label=stage)
        bottom += heights
    stages.set(xlabel="workers", ylabel="ms", title="a step, by stage")
    rate.legend()
    stages.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    return image.getvalue()
