"""The kinds of column. Each is a `ColumnType` in a file of its own, registered here."""

from __future__ import annotations

from graphfill.errors import InputError
from graphfill.features.types.base import ColumnType
from graphfill.features.types.category import Category
from graphfill.features.types.number import Number
from graphfill.features.types.sets import Set
from graphfill.features.types.source import SourceColumn
from graphfill.features.types.text import Text
from graphfill.features.types.timestamp import Timestamp
from graphfill.features.types.vector import Vector

COLUMN_TYPES: dict[str, type[ColumnType]] = {}


def register(column_type: type[ColumnType]) -> None:
    """A type that is registered later gets the first look at a column."""
    COLUMN_TYPES[column_type.kind] = column_type


register(Category)
register(Text)
register(Number)
register(Timestamp)
register(Set)
register(Vector)


def column_type(kind: str) -> type[ColumnType]:
    if kind not in COLUMN_TYPES:
        raise InputError(f"--kind takes one of {', '.join(COLUMN_TYPES)}, not {kind!r}.")
    return COLUMN_TYPES[kind]


def infer_type(source: SourceColumn) -> type[ColumnType]:
    if source.is_blank or (source.categorical and source.lists is None):
        return Category
    return next(found for found in reversed(COLUMN_TYPES.values()) if found.recognizes(source))
