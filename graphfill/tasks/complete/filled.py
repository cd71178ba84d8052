"""The user's node table, with its blanks filled. No known cell is touched."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from graphfill.errors import InputError
from graphfill.sampler.codecs import Codec
from graphfill.sampler.view import View
from graphfill.store.columns import NGRAM_MARK
from graphfill.store.sparse import offsets
from graphfill.store.stored import StoredGraph
from graphfill.store.user_table import BATCH_ROWS, UserTable
from graphfill.tasks.complete.calibration import LONGEST_SET, chosen, numbers, rank
from graphfill.tasks.complete.estimates import taken
from graphfill.tasks.complete.problem import Completer
from graphfill.tasks.requests import Query


def check_fillable(graph: StoredGraph, places: Sequence[int]) -> None:
    columns = graph.manifest.columns
    names = UserTable(graph, textual=True).names
    if taken := {f"{columns[place].name}__filled" for place in places} & set(names):
        raise InputError(
            f"The table already has {', '.join(map(repr, sorted(taken)))}. If it was filled "
            "before, give the table with its blanks; otherwise rename those columns."
        )
    for place in places:
        name, kind = columns[place].name, columns[place].kind
        if kind == "text" and all(
            word[0].isdigit() or word[0] == NGRAM_MARK for word in graph.vocabulary(place)
        ):
            raise InputError(
                f"Column {name!r} holds dates or codes, and a text is filled with loose words. "
                f"To fill it with whole values, import it with --kind '{name}=category'."
            )


def filled_table(
    completer: Completer, fits: np.ndarray, view: View, query: Query
) -> Iterator[pa.Table]:
    """This worker's run of its rows."""
    graph, codecs = view.graph, [completer.codecs[target] for target in completer.targets]
    user = UserTable(graph, query.textual)
    nodes = graph.topology.by_stable_id
    places = [view.places[target] for target in completer.targets]
    check_fillable(graph, places)

    rows = completer.team.share(range(len(nodes)), BATCH_ROWS)
    for first, table in user.batches(rows):
        own = nodes[first : first + len(table)]
        blanks = np.stack([~graph.known(place)[own] for place in places])
        wanted, done = np.flatnonzero(blanks.any(0)), 0
        found = [
            [_cells(codec, fit, _nothing(codec), wanted[:0], query)]
            for codec, fit in zip(codecs, fits)
        ]
        for chunk, estimates in completer.estimate(view, own[wanted]):
            at, done = wanted[done : done + len(chunk)], done + len(chunk)
            columns = zip(codecs, fits, blanks[:, at], estimates)
            for pieces, (codec, fit, blank, estimate) in zip(found, columns):
                pieces.append(_cells(codec, fit, taken(estimate, blank), at[blank], query))
        for place, pieces in zip(places, found):
            filled, values = zip(*pieces)
            table = user.fill(table, place, np.concatenate(filled), pa.concat_arrays(values))
        yield user.typed(table)


def _nothing(codec: Codec) -> Tensor:
    return Tensor(0, codec.column.width)


def _cells(
    codec: Codec, fit: np.ndarray, estimate: Any, rows: np.ndarray, query: Query
) -> tuple[np.ndarray, pa.Array]:
    """The rows that are likely enough to fill, and their values."""
    kind = codec.column.kind
    if kind == "number":
        return rows, pa.array(numbers(estimate.numpy(), codec, fit)[0])
    if kind == "vector":
        flat = codec.decode(estimate.numpy()).astype(np.float32).ravel()
        return rows, pa.FixedSizeListArray.from_arrays(flat, codec.column.width)

    values, chances = rank(estimate, 1 if kind == "category" else LONGEST_SET, codec, fit)
    kept, written = chosen(estimate, chances, codec, query.min_score)
    names = codec.names.take(values.numpy()[kept])
    if kind == "category":
        return rows[written], names
    return rows[written], pa.LargeListArray.from_arrays(offsets(kept.sum(1)[written]), names)
