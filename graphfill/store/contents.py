"""A whole graph on its way into the store. Its large arrays may be mapped from scratch files."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.runtime.budget import Budget
from graphfill.runtime.sparse import Sparse
from graphfill.schema import RelationType, Schema
from graphfill.store import incoming
from graphfill.store.arrays import ArrayChunks, table_to_bytes
from graphfill.store.columns import Attribute
from graphfill.store.relation import Relation
from graphfill.store.reorder import Reordering


@dataclass(frozen=True)
class ImportCounts:
    """What import merged, left out or added."""

    self_loops: int = 0
    duplicate_edges: int = 0
    edge_only_nodes: int = 0


@dataclass(frozen=True)
class GraphData:
    """Everything about a graph. Attributes have their nodes in the topology's order."""

    topology: Relation
    attributes: Sequence[Attribute]
    label: Attribute | None = None
    ids: pa.Array | None = None  # the user's ids as text, by stable id; by default the same
    table: pa.Table | None = None  # the user's node table, as it came
    tally: ImportCounts = ImportCounts()
    node_stages: np.ndarray | None = None  # official split: 0, 1 or 2 by stable id, or -1
    held_out_edges: np.ndarray | None = None  # official split: [n, 3] two stable ids, and 1 or 2
    weights: np.ndarray | None = None  # [entries]: of the edge from that neighbour, or else 0
    times: np.ndarray | None = None  # [entries]
    sampled: Relation | None = None  # if it is weighted or directed: see `store.incoming`
    directed_edges: int | None = None  # their number, if it is directed

    @property
    def schema(self) -> Schema:
        relation = RelationType(
            directed=self.directed_edges is not None,
            weighted=self.weights is not None,
            timed=self.times is not None,
        )
        columns = [attribute.column for attribute in self.attributes]
        label = self.label.column if self.label else None
        return Schema.plain(self.topology.nodes, columns, label, relation)

    @property
    def edges(self) -> int:
        return self.directed_edges or self.topology.edges

    def arrays(
        self, order: np.ndarray, budget: Budget, consuming: bool = False
    ) -> Iterator[tuple[str, ArrayChunks]]:
        """The raw files of the stored graph by name, with the nodes put in `order`.

        If `consuming`, the arrays that lie in scratch files are freed as they are read.
        """
        topology, reordering = self.topology, Reordering(order, budget, consuming)
        indptr = reordering.offsets(topology.indptr)
        yield "indptr", ArrayChunks.of(indptr)
        yield "neighbors", reordering.lists(topology.indptr, topology.neighbors, indptr, nodes=True)
        yield "stable_ids", ArrayChunks.of(topology.stable_ids[order])
        for name, values in (("weights", self.weights), ("times", self.times)):
            if values is not None:
                yield name, reordering.lists(topology.indptr, values, indptr)
        if sampled := self.sampled:
            indptr = reordering.offsets(sampled.indptr)
            for name, array in incoming.arrays_of(sampled, topology).items():
                if name == incoming.INDPTR:
                    yield name, ArrayChunks.of(indptr)
                else:
                    nodes = name == incoming.NEIGHBORS
                    yield name, reordering.lists(sampled.indptr, array, indptr, nodes)
        if self.node_stages is not None:
            yield "node_stages", ArrayChunks.of(self.node_stages)
        if self.held_out_edges is not None:
            yield "held_out_edges", ArrayChunks.of(self.held_out_edges)
        for stem, attribute in self._stems().items():
            yield f"{stem}.known", ArrayChunks.of(attribute.cells.known[order])
            if isinstance(matrix := attribute.cells.matrix, Sparse):
                indptr = reordering.offsets(matrix.indptr)
                yield f"{stem}.indptr", ArrayChunks.of(indptr)
                yield f"{stem}.indices", reordering.lists(matrix.indptr, matrix.indices, indptr)
                yield f"{stem}.values", reordering.lists(matrix.indptr, matrix.values, indptr)
            else:
                yield f"{stem}.values", reordering.rows(matrix)

    def tables(self, budget: Budget) -> Iterator[tuple[str, ArrayChunks]]:
        """The Parquet files of the stored graph by name."""
        tables = {"ids": self.ids and pa.table({"id": self.ids}), "table": self.table}
        for stem, attribute in self._stems().items():
            if attribute.vocabulary:
                names = pa.array(attribute.vocabulary, pa.large_string())
                tables[f"{stem}.vocabulary"] = pa.table({"value": names})
        for name, table in tables.items():
            if table is not None:
                yield f"{name}.parquet", ArrayChunks.of(table_to_bytes(table, budget))

    def _stems(self) -> dict[str, Attribute]:
        """The columns and the label, by the start of their files' names."""
        stems = {f"column{index}": attribute for index, attribute in enumerate(self.attributes)}
        return stems | ({"label": self.label} if self.label else {})

    def digest(self, budget: Budget) -> str:
        """Equal for equal graphs, whatever their partitions and their tables' encoding."""
        digest = hashlib.sha256()
        for attribute in self._stems().values():
            column = asdict(attribute.column)
            del column["tokenizer"]  # the vocabulary already reflects it
            del column["spelling"]
            digest.update(json.dumps([column, attribute.vocabulary]).encode())
        if self.ids is not None:
            digest.update(pc.binary_length(self.ids).to_numpy().data)
            whole = pa.LargeListArray.from_arrays([0, len(self.ids)], self.ids)
            digest.update(pc.binary_join(whole, pa.scalar("", self.ids.type))[0].as_buffer())
        for name, chunks in self.arrays(self.topology.by_stable_id, budget):
            digest.update(f"{name}{chunks.like.shape}".encode())
            for raw in chunks.raw():
                digest.update(raw.data)
        return digest.hexdigest()
