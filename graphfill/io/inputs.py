"""The files that a command reads, which none of its results may replace."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from graphfill.errors import InputError
from graphfill.io.tables.files import files_of
from graphfill.runtime.files.location import Location


def named(tables: Iterable[Any]) -> list[Location]:
    """The tables that are files, globs or folders, and not frames in memory."""
    return [Location.of(table) for table in tables if isinstance(table, str | os.PathLike)]


def files_in(tables: Iterable[Location]) -> list[Location]:
    """Every file of these tables, with globs, folders and links resolved."""
    files = []
    for table in tables:
        with suppress(InputError):  # the reader will tell what is wrong with it
            files += [file.resolved() for file in files_of(table)]
    return files
