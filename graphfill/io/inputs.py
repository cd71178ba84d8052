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
    """The files, globs and folders among some tables, of which others may be in memory."""
    return [Location.of(table) for table in tables if isinstance(table, str | os.PathLike)]


def files_in(tables: Iterable[Location]) -> list[Location]:
    """The files that they really read."""
    files = []
    for table in tables:
        with suppress(InputError):  # the reader will tell what is wrong with it
            files += [file.resolved() for file in files_of(table)]
    return files
