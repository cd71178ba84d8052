"""Notices about cells that are kept as they are, though they may be mistakes."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np

from graphfill.store.columns import Attribute
from graphfill.store.outliers import fences
from graphfill.store.sources.cells import DOUBTFUL_NULLS

log = logging.getLogger("graphfill")
BLANK_MARKERS = {*DOUBTFUL_NULLS, "n.a.", "nil", "missing", "unknown", "undefined", "(blank)"}
BLANK_MARKERS |= {"?", "??", "-", "--", "---", "\N{EN DASH}", ".", "tbd", "-1", "-999"}
NAMED = 3  # values in a notice


def warn_of_doubts(attribute: Attribute) -> None:
    name, kind = attribute.column.name, attribute.column.kind
    if kind == "number" and len(wild := wild_values(attribute)):
        log.warning(
            f"Column {name!r} holds {', '.join(wild)}, far from its other values. Such cells are "
            f"kept, but nothing is learned from them. To fill them, add --na={wild[0]}."
        )
    if kind in ("category", "set") and (pair := _differing_in_case(attribute.vocabulary)):
        log.warning(
            f"Column {name!r} has values that differ only in case, such as {pair[0]!r} and "
            f"{pair[1]!r}. They count as different values."
        )


def wild_values(attribute: Attribute) -> list[str]:
    """The commonest of a number's wild values, as `--na` takes them."""
    values = np.asarray(attribute.cells.matrix)[attribute.cells.known, 0]
    low, high = fences(values)
    wild, counts = np.unique(values[(values < low) | (values > high)], return_counts=True)
    commonest = wild[np.argsort(-counts, kind="stable")[:NAMED]]
    return [repr(value).removesuffix(".0") for value in commonest.tolist()]


def blank_markers(attribute: Attribute) -> list[str]:
    """The column's values that people often write for a blank."""
    if attribute.column.kind == "number":
        minus_one = np.unique(np.asarray(attribute.cells.matrix).clip(max=0)).tolist() == [-1, 0]
        return wild_values(attribute) + ["-1"] * minus_one
    if attribute.column.kind == "text":
        return []
    return [value for value in attribute.vocabulary if value.lower() in BLANK_MARKERS][:NAMED]


def _differing_in_case(vocabulary: Sequence[str]) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for value in vocabulary:
        if (other := seen.setdefault(value.casefold(), value)) != value:
            return other, value
    return None
