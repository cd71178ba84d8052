"""The peak memory of `fill --memory 300MB` on tables of much text, and of many columns."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks import measure
from benchmarks.reporting import markdown, replace_section

DOCS = Path(__file__).parents[1] / "docs/tables.md"
GROUPS, VOCABULARY, PIECE_ROWS = 8, 50_000, 2000


def texts(rows: int, words: int) -> Iterator[pa.Table]:
    """A category with blanks, and a text whose words follow Zipf's law and the category."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, size=(VOCABULARY, 8), dtype=np.uint8)
    vocabulary = pa.array(letters.view("S8")[:, 0]).cast(pa.string())
    for start in range(0, rows, PIECE_ROWS):
        ids = np.arange(start, min(start + PIECE_ROWS, rows))
        ranks = (VOCABULARY ** rng.random((len(ids), words))).astype(int)
        chosen = vocabulary.take(((ranks + ids[:, None] % GROUPS) % VOCABULARY).ravel())
        text = pc.binary_join(
            pa.ListArray.from_arrays(np.arange(len(ids) + 1) * words, chosen), " "
        )
        topic = pa.array([f"t{n}" for n in ids % GROUPS], mask=rng.random(len(ids)) < 0.3)
        yield pa.table({"id": ids, "topic": topic, "text": text})


def columns(rows: int, count: int) -> Iterator[pa.Table]:
    """Numbers and categories in turn, each with blanks, that follow a node's group."""
    rng, ids = np.random.default_rng(0), np.arange(rows)
    table = {"id": ids}
    for column in range(count):
        values = rng.normal(size=GROUPS)[ids % GROUPS] + rng.normal(size=rows)
        cells = np.char.add("v", np.rint(values).astype(int).astype(str)) if column % 2 else values
        table[f"c{column}"] = pa.array(cells, mask=rng.random(rows) < 0.2)
    yield pa.table(table)


TABLES = {
    "text": (100_000, partial(texts, words=500)),
    "longer text": (100_000, partial(texts, words=5000)),
    "more text": (1_000_000, partial(texts, words=500)),
    "300 columns": (2000, partial(columns, count=300)),
    "1,500 columns": (2000, partial(columns, count=1500)),
}


def write(name: str, folder: Path) -> None:
    rows, make = TABLES[name]
    sources = np.arange(rows).repeat(5)
    targets = (sources + GROUPS * np.random.default_rng(0).integers(rows, size=5 * rows)) % rows
    pyarrow.csv.write_csv(pa.table({"source": sources, "target": targets}), folder / "edges.csv")
    with (folder / "nodes.csv").open("wb") as file:
        for piece in make(rows):
            pyarrow.csv.write_csv(
                piece, file, pyarrow.csv.WriteOptions(include_header=not file.tell())
            )


def peak(name: str, steps: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        write(name, folder := Path(scratch))
        files = [f"--{table}={folder / table}.csv" for table in ("edges", "nodes", "out")]
        cost = measure.graphfill("fill", *files, "--memory=300MB", f"--max-steps={steps}")
        size = (folder / "nodes.csv").stat().st_size
    figures = f"{size / 1e9:.2f}", f"{cost.peak / 1e9:.2f}"
    print(row := [name, f"{TABLES[name][0]:,}", *figures], flush=True)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[*TABLES])
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    found = [peak(name, arguments.steps) for name in arguments.only]
    if len(found) == len(TABLES):
        titles = ["table", "rows", "file, GB", "peak, GB"]
        replace_section(DOCS, "memory", markdown(titles, found, words=1))
