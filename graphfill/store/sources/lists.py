"""Lists inside text cells, as JSON, pandas, numpy, Spark and Postgres write them."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError

Item = str | int | float | None

BRACKETS = r"(?s)^\s*(\[.*\]|(array|WrappedArray|ArraySeq)\(.*\))\s*$"
BRACES = r"(?s)^\s*(\{.*\}|set\(\))\s*$"
TUPLES = r"""(?s)^\s*\((['"].*|[-+\d.e ]+,[-+\d.e, ]*|)\)\s*$"""
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
NUMERAL = r"[-+]?(?:(?:0|[1-9]\d{0,17})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
NULLS = {"NULL", "null", "None", "nan", "NaN", "<NA>"}

_INSIDE = re.compile(r"\s*(?:array\(\[(.*)\](?:, *dtype=.*)?\)|\w*[\[{(](.*)[\]})])\s*", re.DOTALL)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({QUOTED}|[^()]*)\)")
_SPACED_ITEM = re.compile(rf"{QUOTED}|{NUMERAL}(?!\S)|nan|None|\.\.\.", re.DOTALL)
_COMMA_ITEM = re.compile(rf"""\s*({QUOTED}|(?:[^,"\[{{\s][^,]*)?)\s*(?:,|\Z)""", re.DOTALL)
_NEEDS_QUOTES = re.compile(r"""[\s{},"'\\]|^null$""", re.IGNORECASE)


def parse_lists(name: str, cells: pa.Array, declared: bool) -> pa.Array | None:
    """The cells as lists, or None if they are other text. `declared` says that they are lists."""

    def all_match(pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())

    if all_match(BRACKETS):
        try:
            return _as_array(cells)
        except ValueError as error:
            raise InputError(
                f"Column {name!r} has brackets, but not lists such as ['a', 'b'] or [0.5, 1]: "
                f"{error}. Save it as Parquet, or add --kind '{name}=category'."
            ) from None
    # Braces also enclose GUIDs and JSON objects, and parentheses remarks.
    if (all_match(BRACES) or all_match(TUPLES)) and (declared or not all_match(r"^[^,]{30,}$")):
        with suppress(ValueError):
            return _as_array(cells)
    return None


def are_postgres_arrays(cells: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, r"^\s*\{[^']")).as_py())


def as_postgres_arrays(lists: pa.Array) -> pa.Array:
    def spell(item: str) -> str:
        escaped = item.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"' if _NEEDS_QUOTES.search(item) else item

    cells = lists.cast(pa.large_list(pa.string())).to_pylist()
    return pa.array(["{" + ",".join(map(spell, cell)) + "}" for cell in cells], pa.string())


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
