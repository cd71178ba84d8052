"""What samplers return: structure only. `sampler.fetch` adds the features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from torch import Tensor

from graphfill.ops.padding import pad, pad_indptr, padded_length


class Sample(Protocol):
    """What the fetch stage needs to know of any sampler's output."""

    @property
    def nodes(self) -> Tensor:
        """[nodes] int32: the nodes whose features the model reads."""

    @property
    def prefixes(self) -> Sequence[int]:
        """Each n for which the model slices the features of the first n nodes."""

    @property
    def edges(self) -> int:
        """How many edges the model aggregates over."""

    def padded(self) -> Self:
        """With nodes and edges added that no seed's output depends on: see `ops.padding`."""


@dataclass(frozen=True)
class Block:
    """One layer's edges, as CSR by destination. The destinations are the first of the sources."""

    indptr: Tensor  # [destinations + 1] int64
    sources: Tensor  # [edges] int32: indices into the subgraph's nodes
    # On a graph with weights, each edge's factor in an aggregation. They average 1 for each node.
    weights: Tensor | None = None  # [edges] float32

    @property
    def destinations(self) -> int:
        return len(self.indptr) - 1

    def padded(self, destinations: int) -> Block:
        return Block(pad_indptr(self.indptr, destinations), pad(self.sources), pad(self.weights))


@dataclass(frozen=True)
class Subgraph:
    """The seeds, and the nodes and edges that their outputs depend on."""

    nodes: Tensor  # [nodes] int32, the seeds first
    seeds: int  # how many there are
    blocks: list[Block]  # in the order of the layers, so the outermost hop comes first
    degrees: Tensor | None = None  # [nodes] float, in the whole graph, if the model needs them
    stable_ids: Tensor | None = None  # [nodes], for a model that learns an embedding per node
    # One more hop, for the fetch stage to aggregate. Its sources are ids in the whole graph.
    outer_hop: Block | None = None
    # If the subgraph is unrolled into a tree per seed, its one block joins tree nodes, and this
    # gives each tree node's index into `nodes`. The seeds are then the first tree nodes.
    tree_nodes: Tensor | None = None  # [tree nodes] int32

    @property
    def prefixes(self) -> list[int]:
        return [block.destinations for block in self.blocks] if self.tree_nodes is None else []

    @property
    def edges(self) -> int:
        return sum(len(block.sources) for block in (*self.blocks, self.outer_hop) if block)

    def padded(self) -> Subgraph:
        def rows(count: int) -> int:
            return count if count == self.seeds else padded_length(count)

        assert self.tree_nodes is None
        count, outer_hop = rows(len(self.nodes)), self.outer_hop
        return Subgraph(
            pad(self.nodes, count),
            self.seeds,
            [block.padded(rows(block.destinations)) for block in self.blocks],
            pad(self.degrees, count),
            pad(self.stable_ids, count),
            outer_hop and replace(outer_hop, indptr=pad_indptr(outer_hop.indptr, count)),
        )


@dataclass(frozen=True)
class WalkContexts:
    """For each of n seeds, its *context*: the K nodes that random walks from it visit most."""

    nodes: Tensor  # [nodes] int32: those of all the contexts
    index: Tensor  # [n, K] int32: each entry's index into `nodes`
    visits: Tensor  # [n, K, BANDS] int16: by range of step numbers. An unused entry has none.
    walks: int  # from each seed
    seed_degrees: Tensor  # [n] float
    degrees: Tensor  # [nodes] float
    edges: int = field(compare=False)  # the entries in use
    prefixes: Sequence[int] = ()

    def padded(self) -> WalkContexts:
        return replace(self, nodes=pad(self.nodes), degrees=pad(self.degrees))
