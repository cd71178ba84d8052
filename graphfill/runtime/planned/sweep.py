"""A sweep: one pass in order over each source, which serves many requests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from typing import Any

import numpy as np

from graphfill.runtime.planned.packs import Request, Source
from graphfill.runtime.prefetch import prefetch
from graphfill.runtime.sparse import offsets

# A source is read a *span* at a time. Spans are long, since a block may be read for two.
SPAN_BYTES = (16 << 20, 256 << 20)
SPANS_AT_ONCE = 2
Piece = tuple[Request, Source, Any]


def sweep(requests: Sequence[Request], answer_bytes: int) -> Iterator[Piece]:
    """The requests' pieces. About `answer_bytes` of them come from each span."""
    with closing(prefetch(_read_span, _spans(requests, answer_bytes), SPANS_AT_ONCE)) as spans:
        for pieces in spans:
            yield from pieces


def _spans(
    requests: Sequence[Request], answer_bytes: int
) -> Iterator[tuple[Source, dict[Request, np.ndarray]]]:
    """For each span that any request needs, the ids that each one wants from it."""
    readers: dict[Source, list[Request]] = {}
    for request in requests:
        for source in request.sources:
            readers.setdefault(source, []).append(request)
    for source, asking in readers.items():
        density = sum(len(request.sorted_ids) for request in asking) / source.length
        rows = np.clip(answer_bytes / density, *SPAN_BYTES) / max(source.row_bytes, 1)
        step = 1 << max(0, round(np.log2(rows)))  # so that rows of 2ⁿ bytes end with a block
        bounds = np.arange(0, source.length, step)
        cuts = [
            [*ids.searchsorted(bounds.astype(ids.dtype)).tolist(), len(ids)]
            for ids in (request.sorted_ids for request in asking)
        ]
        for span in range(len(bounds)):
            if wanted := {
                request: request.sorted_ids[at[span] : at[span + 1]]
                for request, at in zip(asking, cuts)
                if at[span] < at[span + 1]
            }:
                yield source, wanted


def _read_span(span: tuple[Source, dict[Request, np.ndarray]]) -> list[Piece]:
    source, wanted = span
    rows = source.take(np.concatenate(list(wanted.values())))
    bounds = offsets(np.array([len(ids) for ids in wanted.values()])).tolist()
    return [(request, source, rows[a:b]) for request, (a, b) in zip(wanted, pairwise(bounds))]
