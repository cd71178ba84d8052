"""How many nodes SAT can take at once. Long rows and many columns call for fewer."""

from __future__ import annotations

from dataclasses import dataclass

SMALL_GRAPH = 30_000  # nodes; up to here, long contexts cost seconds at most
FEW_COLUMNS = 2  # with more, the work for each column is most of a step
# These do not follow --memory, since a batch's size changes the result and a budget must not.
CONTEXT_BYTES = 96 << 20  # for the rows of a batch's contexts
ACTIVATION_BYTES = {"training": 768 << 20, "evaluation": 160 << 20}
LEAST_NODES = 8


@dataclass(frozen=True)
class MemoryEstimate:
    context: int  # nodes in a walk context; 0 for a GNN encoder
    hidden: int
    columns: int
    row_bytes: float  # of one node's cells
    nodes: int  # in the graph

    def fitting_batch_size(self, wanted: int, training: bool) -> int:
        """`wanted`, halved until so many nodes fit."""
        context, hidden = self.context, self.hidden
        # Floats for each node and column. Training keeps the attention over the context, the MLP
        # over the other columns, and the mask of those columns.
        floats = 50 * context + 16 * hidden + self.columns if training else 2 * context + 3 * hidden
        activations = 4 * floats * self.columns
        room = ACTIVATION_BYTES["training" if training else "evaluation"]
        while wanted // 2 >= LEAST_NODES and (
            wanted * activations > room
            or min(wanted * context, self.nodes) * self.row_bytes > CONTEXT_BYTES
        ):
            wanted //= 2
        return wanted
