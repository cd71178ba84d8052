"""Filling tables in which 35% of the cells are hidden, beside three baselines.

`large` times tables of up to 1M nodes. The tables go into docs/tables.md.
"""

import argparse
import gzip
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import scipy.sparse as sp
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import graphfill
from benchmarks import graphs, measure
from benchmarks.reporting import markdown, replace_section
from graphfill.io.user_table import UserTable
from graphfill.runtime.sparse import Sparse
from tests.tables import catalogue, sellers, with_blanks

HIDDEN, LEAST_CELLS = 0.35, 200
COMMON = 60  # of a discrete column's values, boosting reads and predicts this many
DOCS = Path(__file__).parents[1] / "docs/tables.md"


def facebook(data: Path, seed: int) -> tuple[pa.Table, pa.Table, None]:
    """Each of its groups of attributes as a category: a node's first value in it."""
    graph = graphfill.Graph.from_npz(data / "facebook.npz")
    table = pa.concat_tables(
        batch for _, batch in UserTable(graph.stored, False).batches(range(4039))
    )
    firsts = [table["id"], *(pc.list_element(cells, 0) for cells in table.columns[1:])]
    named = [firsts[0], *(pc.binary_join_element_wise("v", cells, "") for cells in firsts[1:])]
    return graphs.edge_table(graph), pa.table(named, table.column_names), None


def musae(data: Path, seed: int) -> tuple[pa.Table, pa.Table, list[str]]:
    folder = data / "raw/musae_facebook"
    nodes = pyarrow.csv.read_csv(folder / "facebook_target.csv").drop_columns("facebook_id")
    words = json.loads(gzip.decompress((folder / "facebook.json.gz").read_bytes()))
    nodes = nodes.append_column(
        "words", pa.array([words[str(id)] for id in nodes["id"].to_pylist()])
    )
    return pyarrow.csv.read_csv(folder / "facebook_edges.csv.gz"), nodes, ["page_type"]


def generated(data: Path, seed: int) -> tuple[pa.Table, pa.Table, list[str]]:
    edges, nodes = catalogue(8000, seed + 100)
    return edges, nodes, None


def matrix_of(attribute) -> np.ndarray:
    """As boosting takes it: NaN where blank, and of a discrete column its commonest values."""
    matrix, column = attribute.cells.matrix, attribute.column
    if isinstance(matrix, Sparse):
        csr = sp.csr_array(
            (matrix.values, matrix.indices, matrix.indptr), (len(matrix), column.width)
        )
        matrix = csr[
            :, np.argsort(-csr.sum(0))[: COMMON * (1 if column.kind == "category" else 8)]
        ].toarray()
    return np.where(attribute.cells.known[:, None], matrix, np.nan)


def baselines(graph: graphfill.Graph, place: int, rows: np.ndarray) -> dict[str, np.ndarray]:
    contents = graph.stored.contents()
    topology, target = contents.topology, contents.attributes[place]
    known, matrix, count = target.cells.known, target.cells.matrix, topology.nodes
    links = sp.csr_array(
        (np.ones(len(topology.neighbors)), topology.neighbors, topology.indptr), (count, count)
    )[rows]
    x = np.hstack([matrix_of(other) for other in contents.attributes if other is not target])
    x = x[:, np.isfinite(x[known]).sum(0) > 0.02 * known.sum() + 20]
    if target.column.kind == "number":
        y, mean = matrix[:, 0], matrix[known].mean()
        boosted = HistGradientBoostingRegressor(early_stopping=True, random_state=0).fit(
            x[known], y[known]
        )
        vote = (links @ y + 1e-3 * mean) / (links @ known + 1e-3)
        return {
            "commonest": np.full(len(rows), mean),
            "vote": vote,
            "boosting": boosted.predict(x[rows]),
        }
    ones = sp.csr_array(
        (matrix.values, matrix.indices, matrix.indptr), (count, target.column.width)
    )
    counts = ones.sum(0)
    names = np.array(target.vocabulary, object)
    common = np.isin(matrix.indices, np.argsort(-counts)[:COMMON]) & (counts[matrix.indices] >= 10)
    boosted = HistGradientBoostingClassifier(
        early_stopping=True, n_iter_no_change=5, random_state=0
    )
    boosted.fit(x[known][common], matrix.indices[common])
    votes = (links @ ones).toarray() + counts / (2 * count)
    codes = {
        "commonest": [counts.argmax()] * len(rows),
        "vote": votes.argmax(1),
        "boosting": boosted.predict(x[rows]),
    }
    return {name: names[found] for name, found in codes.items()}


def trial(data: Path, source, seed: int) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """For each column, a figure for each hidden cell: by model 1 if right, or for a number 1 less
    its squared error over the variance; and whether its interval or its high score held."""
    edges, truth, targets = source(data, seed)
    nodes = with_blanks(truth, HIDDEN, seed)
    graph = graphfill.Graph.from_tables(edges, nodes)
    run = graphfill.train(graph, seed=seed, fill=targets or [], progress=False)
    found = run.predict(top=1)
    for place, column in enumerate(graph.stored.manifest.columns):
        rows = np.flatnonzero(
            np.asarray(nodes[column.name].is_null()) & np.asarray(truth[column.name].is_valid())
        )
        if (
            column.name not in run.metrics["columns"]
            or column.kind == "set"
            or len(rows) < LEAST_CELLS
        ):
            continue
        own = found.filter(pc.equal(found["column"], column.name))
        own = own.take(pc.index_in(truth["id"].cast(pa.string()).take(rows), own["id"]))
        guesses = baselines(graph, place, rows)
        true = truth[column.name].take(rows)
        if column.kind == "number":
            true = true.to_numpy()
            guesses["graphfill"] = own["value"].cast(pa.float64()).to_numpy()
            figures = {
                name: 1 - (guess - true) ** 2 / true.var() for name, guess in guesses.items()
            }
            yield (
                column.name,
                figures
                | {"covered": (own["low"].to_numpy() <= true) & (true <= own["high"].to_numpy())},
            )
        else:
            true = true.cast(pa.string()).to_numpy()
            guesses["graphfill"] = own["value"].to_numpy()
            figures = {name: (guess == true) * 1.0 for name, guess in guesses.items()}
            yield (
                column.name,
                figures | {"confident": figures["graphfill"][own["score"].to_numpy() >= 0.9]},
            )


def quality(data: Path, seeds: int, sources: list[str]) -> str:
    rows = []
    models = ["commonest", "vote", "boosting", "graphfill"]
    for source in (s for s in (facebook, musae, generated) if s.__name__ in sources):
        found = [pair for seed in range(seeds) for pair in trial(data, source, seed)]
        means, held = [], {}
        for name in dict(found):
            cells = {
                k: np.concatenate([f[k] for n, f in found if n == name]) for k in dict(found)[name]
            }
            best = max(models[:-1], key=lambda model: cells[model].mean())
            lead = cells["graphfill"] - cells[best]
            error = max(lead.std(), 1e-9) / len(lead) ** 0.5
            means.append([cells[model].mean() for model in models])
            (check,) = cells.keys() - {*models}
            held.setdefault(check, []).append(cells[check])
            rows.append(
                [
                    source.__name__,
                    name,
                    f"{len(lead):,}",
                    *(f"{m:.3f}" for m in means[-1]),
                    f"{lead.mean() / error:+.1f}",
                    "",
                ]
            )
        checks = "; ".join(
            f"{k} {np.concatenate(v).mean():.1%} of {len(np.concatenate(v)):,}"
            for k, v in held.items()
        )
        rows.append(
            [
                source.__name__,
                "**mean**",
                "",
                *(f"**{m:.3f}**" for m in np.mean(means, 0)),
                "",
                checks,
            ]
        )
    return markdown(
        ["table", "column", "cells", *models, "lead (standard errors)", "calibration"],
        rows,
        words=2,
    )


def large() -> str:
    tables = [
        partial(sellers, 500_000, values=150_000),
        partial(catalogue, 100_000, degree=20),
        partial(catalogue, 1_000_000, degree=20),
    ]
    rows = []
    for make in tables:
        with tempfile.TemporaryDirectory() as scratch:
            (edges, nodes), folder = make(), Path(scratch)
            pq.write_table(edges, folder / "edges.parquet")
            pq.write_table(with_blanks(nodes, HIDDEN), folder / "nodes.parquet")
            files = [f"--{name}={folder / name}.parquet" for name in ("edges", "nodes", "out")]
            cost = measure.graphfill("fill", *files, "--run", folder / "run", "--memory=4GB")
            run = graphfill.Run.open(folder / "run")
        columns = run.metrics["columns"]
        values, widest = max((len(run.vocabulary(column)), column) for column in columns)
        scores = columns[widest]["test"], columns[widest]["baseline"]["test"]
        counts = len(nodes), len(edges), values, run.metrics["steps"], round(cost.seconds)
        figures = [*(f"{count:,}" for count in counts), f"{cost.peak / 1e9:.2f}"]
        rows.append([make.func.__name__, *figures, *(f"{s['accuracy']:.3f}" for s in scores)])
        print(rows[-1], run.metrics["stage_seconds"], flush=True)
    titles = ["table", "nodes", "edges", "values", "steps", "seconds", "peak GB"]
    return markdown([*titles, "accuracy", "baseline's"], rows, words=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real graphs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=["facebook", "musae", "generated", "large"])
    arguments = parser.parse_args()
    if set(arguments.only) - {"large"}:
        print(table := quality(arguments.data, arguments.seeds, arguments.only), flush=True)
        replace_section(DOCS, "quality", table)
    if "large" in arguments.only:
        print(table := large())
        replace_section(DOCS, "large", table)
