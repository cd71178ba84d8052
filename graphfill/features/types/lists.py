"""Lists inside text cells, as JSON, pandas, numpy, Spark and Postgres write them."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.runtime.arrow import (
    all_match,
    any_match,
    is_list,
    is_number,
    is_text,
    lists_as_json,
    pieces,
)
from graphfill.runtime.budget import Budget

Item = str | int | float | None

BRACKETS = r"(?s)^\s*(\[.*\]|(array|WrappedArray|ArraySeq)\(.*\))\s*$"
BRACES = r"(?s)^\s*(\{.*\}|set\(\))\s*$"
TUPLES = r"""(?s)^\s*\((['"].*|[-+\d.e ]+,[-+\d.e, ]*|)\)\s*$"""
ONE_BRACKETED = r"""^\s*\[[^,'"\[\]]+\]\s*$"""  # labels such as [deleted] or [18-25]
NUMERALS = r"(?i)^\s*\[\s*(([-+]?([\d.]+(e[-+]?\d+)?|inf)|nan)(\s+|\]\s*$))*\]?\s*$"  # as numpy's
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
NUMERAL = r"[-+]?(?:(?:0|[1-9]\d{0,17})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
NULLS = {"NULL", "null", "None", "nan", "NaN", "<NA>"}

_INSIDE = re.compile(r"\s*(?:array\(\[(.*)\](?:, *dtype=.*)?\)|\w*[\[{(](.*)[\]})])\s*", re.DOTALL)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({QUOTED}|[^()]*)\)")
_SPACED_ITEM = re.compile(rf"{QUOTED}|{NUMERAL}(?!\S)|nan|None|\.\.\.", re.DOTALL)
_COMMA_ITEM = re.compile(rf"""\s*({QUOTED}|(?:[^,"\[{{\s][^,]*)?)\s*(?:,|\Z)""", re.DOTALL)
_NEEDS_QUOTES = re.compile(r"""[\s{},"'\\]|^null$""", re.IGNORECASE)


def parse_lists(
    name: str, texts: pa.ChunkedArray, separator: str, declared: bool, budget: Budget
) -> pa.ChunkedArray | None:
    """The cells as lists, or None if they are other text. `declared` says that they are lists."""
    if not declared and all_match(texts, ONE_BRACKETED) and not all_match(texts, NUMERALS):
        return None
    if all_match(texts, BRACKETS):
        try:
            return _converted(_as_array, texts, budget)
        except ValueError as error:
            raise InputError(
                f"Column {name!r} has brackets, but not lists such as ['a', 'b'] or [0.5, 1]: "
                f"{error}. Save it as Parquet, or add --kind '{name}=category'."
            ) from None
    # Braces also enclose GUIDs and JSON objects, and parentheses remarks.
    enclosed = all_match(texts, BRACES) or all_match(texts, TUPLES)
    if enclosed and (declared or not all_match(texts, r"^[^,]{30,}$")):
        with suppress(ValueError):
            return _converted(_as_array, texts, budget)
    if separator and pc.any(pc.match_substring(texts, separator)).as_py():
        return _converted(lambda run: pc.split_pattern(run, separator), texts, budget)
    return None


def list_spelling(known: pa.ChunkedArray, separator: str, hint: str) -> str:
    """How these cells write lists: `[]` as JSON, `{}` as Postgres, or empty without brackets.
    If they are all blank, it is the `hint`."""
    if known.null_count == len(known):
        return hint or ("" if separator else "[]")
    if is_text(known.type) and all_match(known, f"{BRACKETS}|{BRACES}|{TUPLES}"):
        return "{}" if any_match(known, r"^\s*\{[^']") else "[]"
    return ""


def list_writer(
    known: pa.ChunkedArray, separator: str, hint: str
) -> Callable[[pa.Array], pa.Array]:
    """A function that writes lists as these cells are written."""
    spellers = {"[]": lists_as_json, "{}": as_postgres_arrays}
    dtype = known.type
    spell = spellers.get(list_spelling(known, separator, hint)) if is_text(dtype) else None

    def write(lists: pa.Array) -> pa.Array:
        if spell:
            lists = spell(lists)
        elif not is_list(dtype):
            items = lists.cast(pa.list_(pa.string()))
            lists = pc.binary_join(items, separator) if separator else pc.list_element(items, 0)
        return lists.cast(dtype)

    return write


def as_postgres_arrays(lists: pa.Array) -> pa.Array:
    def spell(item: str) -> str:
        escaped = item.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"' if _NEEDS_QUOTES.search(item) else item

    cells = lists.cast(pa.large_list(pa.string())).to_pylist()
    return pa.array(["{" + ",".join(map(spell, cell)) + "}" for cell in cells], pa.string())


def _converted(
    convert: Callable[[pa.Array], pa.Array], texts: pa.ChunkedArray, budget: Budget
) -> pa.ChunkedArray:
    """Piece by piece. Past the budget, the result is mapped from scratch files."""
    held, pending = [], []
    for run in pieces(texts):
        pending.append(convert(run))
        if sum(lists.nbytes for lists in pending) > budget.largest:
            held += budget.hold(pa.table([_unified(pending)], ["lists"]))["lists"].chunks
            pending = []
    return _unified(held + pending)


def _unified(runs: list[pa.Array]) -> pa.ChunkedArray:
    """With one type of item: text, unless they are all numbers."""
    found = {run.type.value_type for run in runs if is_list(run.type)} - {pa.null()}
    if len(found) != 1:
        found = {pa.float64() if found and all(map(is_number, found)) else pa.string()}
    dtype = pa.list_(found.pop())
    return pa.chunked_array([run.cast(dtype, safe=False) for run in runs])


def _as_array(cells: pa.Array) -> pa.Array:
    lists = [cell and _parse(cell) for cell in cells.to_pylist()]
    # numpy writes a missing embedding as a row of NaN.
    lists = [None if items and all(item is None for item in items) else items for items in lists]
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(lists)
    return pa.array(  # numbers among words
        [items and [None if item is None else str(item) for item in items] for items in lists]
    )


def _parse(cell: str) -> list[Item]:
    with suppress(ValueError, RecursionError):  # JSON is ten times as fast
        items = json.loads(cell, parse_constant=lambda _: None)
        if isinstance(items, list) and not {list, dict} & set(map(type, items)):
            return items
    found = _INSIDE.fullmatch(cell)
    assert found
    inside = _NUMPY_SCALAR.sub(r"\1", found[1] or found[2] or "").strip()
    if not _SPACED_ITEM.sub("", inside).strip():  # numpy puts no commas between items
        words = _SPACED_ITEM.findall(inside)
    else:
        words, at = [], 0
        while at < len(inside):
            if not (item := _COMMA_ITEM.match(inside, at)):
                raise ValueError(f"it holds {cell[:40]!r}")
            words.append(item[1].rstrip())
            at = item.end()
    if "..." in words:
        raise ValueError("numpy has left out the middle of a list, and written ... for it")
    return [_item(word) for word in words]


def _item(word: str) -> Item:
    if re.fullmatch(QUOTED, word, re.DOTALL):
        try:
            return ast.literal_eval(word.replace("\n", "\\n").replace("\r", "\\r"))
        except SyntaxError:
            raise ValueError(f"it holds {word[:40]}") from None
    if re.fullmatch(NUMERAL, word):
        return int(word) if word.lstrip("+-").isdecimal() else float(word)
    return None if word in NULLS else word
