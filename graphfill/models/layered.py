"""Encoders that take one block of a subgraph in each layer."""

from __future__ import annotations

from abc import abstractmethod

from torch import Tensor

from graphfill.features.view import View
from graphfill.models.encoder import Encoder
from graphfill.models.layerwise import LayerwiseInference, evaluation_hops
from graphfill.models.objective import Losses
from graphfill.ops.matrix import Matrix
from graphfill.sampler.fetch import Batch
from graphfill.sampler.loader import Loader
from graphfill.sampler.seeds import Seeds
from graphfill.sampler.subgraph import Block, Subgraph


class LayeredEncoder(Encoder[Subgraph]):
    """A layer needs only the nodes' hidden states from the layer before, and their features. So
    inference can go layer by layer. Its sampler is a `NeighborSampler`."""

    reads_features_again = False  # whether layers after the first read the features too
    aggregates_by_mean = False  # whether it has `pooled_layer`

    @abstractmethod
    def layer(
        self,
        depth: int,
        state: Tensor | None,
        columns: list[Matrix],
        block: Block,
        degrees: Tensor | None,
    ) -> Tensor:
        """The destinations' states, from the sources'. In the first layer `state` is None.

        `columns` are the sources' features, which later layers get if the encoder
        `reads_features_again`. `degrees` are the sources' in the whole graph.
        """

    def pooled_layer(self, depth: int, pooled: Tensor) -> Tensor:
        """`layer`, from [destinations, 2 × width]: the neighbours' mean input, then the node's."""
        raise NotImplementedError

    def embedding(self, state: Tensor) -> Tensor:
        return state

    def losses(self, seed_columns: list[Matrix], seed_weight: float) -> Losses:
        """The encoder's loss terms. It gets the seeds' features if it `reads_features_again`."""
        return {}

    def forward(self, batch: Batch[Subgraph]) -> tuple[Tensor, Losses]:
        state = None if batch.pooled is None else self.pooled_layer(0, batch.pooled)
        columns = batch.columns
        for depth, block in enumerate(batch.sample.blocks, state is not None):
            state = self.layer(depth, state, columns, block, batch.sample.degrees)
            columns = [column.head(len(state)) for column in columns if self.reads_features_again]
        assert state is not None
        return self.embedding(state), self.losses(columns, batch.seed_weight)

    def inference(self, loader: Loader[Subgraph], view: View, seeds: Seeds, quick: bool) -> Tensor:
        hops = evaluation_hops(loader.sampler, seeds, quick)
        states = LayerwiseInference(self, view, loader.process_group).run(seeds.nodes, hops)
        return self.embedding(states)
