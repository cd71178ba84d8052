"""A whole graph on its way into the store. Its large arrays may be mapped from scratch files."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.runtime.budget import Budget
from graphfill.runtime.pool import Threads
from graphfill.runtime.sparse import Sparse, offsets, spans, take_ragged
from graphfill.store.arrays import Pieces, table_to_bytes
from graphfill.store.columns import Attribute
from graphfill.store.relation import Relation, inverse


@dataclass(frozen=True)
class Tally:
    """What import merged, left out or added."""

    self_loops: int = 0
    duplicate_edges: int = 0
    edge_only_nodes: int = 0


@dataclass(frozen=True)
class Contents:
    """Everything about a graph. Attributes have their nodes in the topology's order."""

    topology: Relation
    attributes: Sequence[Attribute]
    label: Attribute | None = None
    ids: pa.Array | None = None  # the user's ids as text, by stable id; by default the same
    table: pa.Table | None = None  # the user's node table, as it came
    tally: Tally = Tally()
    node_stages: np.ndarray | None = None  # official split: 0, 1 or 2 by stable id, or -1
    held_out_edges: np.ndarray | None = None  # official split: [n, 3] two stable ids, and 1 or 2
    weights: np.ndarray | None = None  # for each arc: of the edge from that neighbour, or else 0
    times: np.ndarray | None = None  # for each arc
    tickets: Relation | None = None  # the lists to sample from, if weights or direction count
    directed_edges: int | None = None

    @property
    def edges(self) -> int:
        return self.directed_edges or self.topology.edges

    def arrays(self, order: np.ndarray, budget: Budget) -> Iterator[tuple[str, Pieces]]:
        """The raw files of the stored graph by name, with the nodes put in `order`."""
        topology, mover = self.topology, _Mover(order, budget)
        indptr = mover.offsets(topology.indptr)
        yield "indptr", Pieces.of(indptr)
        yield "neighbors", mover.lists(topology.indptr, topology.neighbors, indptr, renumber=True)
        yield "stable_ids", mover.rows(topology.stable_ids)
        for name, values in (("weights", self.weights), ("times", self.times)):
            if values is not None:
                yield name, mover.lists(topology.indptr, values, indptr)
        if tickets := self.tickets:
            yield "tickets.indptr", Pieces.of(indptr := mover.offsets(tickets.indptr))
            yield "tickets", mover.lists(tickets.indptr, tickets.neighbors, indptr, renumber=True)
        if self.node_stages is not None:
            yield "node_stages", Pieces.of(self.node_stages)
        if self.held_out_edges is not None:
            yield "held_out_edges", Pieces.of(self.held_out_edges)
        for stem, attribute in self._stems().items():
            yield f"{stem}.known", mover.rows(attribute.cells.known)
            if isinstance(matrix := attribute.cells.matrix, Sparse):
                indptr = mover.offsets(matrix.indptr)
                yield f"{stem}.indptr", Pieces.of(indptr)
                yield f"{stem}.indices", mover.lists(matrix.indptr, matrix.indices, indptr)
                yield f"{stem}.values", mover.lists(matrix.indptr, matrix.values, indptr)
            else:
                yield f"{stem}.values", mover.rows(matrix)

    def tables(self, budget: Budget) -> Iterator[tuple[str, Pieces]]:
        """The Parquet files of the stored graph by name."""
        tables = {"ids": self.ids and pa.table({"id": self.ids}), "table": self.table}
        for stem, attribute in self._stems().items():
            if attribute.vocabulary:
                names = pa.array(attribute.vocabulary, pa.large_string())
                tables[f"{stem}.vocabulary"] = pa.table({"value": names})
        for name, table in tables.items():
            if table is not None:
                yield f"{name}.parquet", Pieces.of(table_to_bytes(table, budget))

    def _stems(self) -> dict[str, Attribute]:
        stems = {f"column{index}": attribute for index, attribute in enumerate(self.attributes)}
        return stems | ({"label": self.label} if self.label else {})

    def digest(self, budget: Budget) -> str:
        """Equal for equal graphs, whatever their partitions and their files' format."""
        digest = hashlib.sha256()
        for attribute in self._stems().values():
            column = asdict(attribute.column)
            del column["tokenizer"]  # its work shows in the vocabulary
            del column["spelling"]
            digest.update(json.dumps([column, attribute.vocabulary]).encode())
        if self.ids is not None:
            digest.update(pc.binary_length(self.ids).to_numpy().data)
            whole = pa.LargeListArray.from_arrays([0, len(self.ids)], self.ids)
            digest.update(pc.binary_join(whole, pa.scalar("", self.ids.type))[0].as_buffer())
        for name, pieces in self.arrays(self.topology.by_stable_id, budget):
            digest.update(f"{name}{pieces.like.shape}".encode())
            for raw in pieces.raw():
                digest.update(raw.data)
        return digest.hexdigest()


class _Mover:
    """Puts arrays in a new order of the nodes, a chunk at a time."""

    def __init__(self, order: np.ndarray, budget: Budget) -> None:
        self.order = order
        self.chunk = budget.chunk // 4
        self.map = Threads(budget).map
        self.still = bool((order[1:] > order[:-1]).all())

    def offsets(self, indptr: np.ndarray) -> np.ndarray:
        return indptr if self.still else offsets(np.diff(indptr)[self.order])

    def rows(self, array: np.ndarray) -> Pieces:
        if self.still:
            return Pieces.of(array)
        step = max(1, self.chunk // array[:1].nbytes)
        calls = [(self.order[start : start + step], 0) for start in range(0, len(array), step)]
        return Pieces(array, partial(self.map, array.take, calls))

    def lists(
        self, indptr: np.ndarray, items: np.ndarray, moved: np.ndarray, renumber: bool = False
    ) -> Pieces:
        if self.still:
            return Pieces.of(items)
        numbers = inverse(self.order) if renumber else None

        def take(start: int, stop: int) -> np.ndarray:
            own = moved[start : stop + 1] - moved[start]
            taken = take_ragged(indptr, items, self.order[start:stop], own)
            return taken if numbers is None else numbers.take(taken)

        return Pieces(items, partial(self.map, take, spans(moved, self.chunk // 4)))
