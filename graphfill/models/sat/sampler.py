"""What SAT samples for a step: the structure around the seeds, and triplets for its link losses.

A *triplet* is an anchor, one of its neighbours (the positive) and a non-neighbour (the negative).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from graphfill.models.sat.attributes import LATENT
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import Key, choose, draw_each, key, normal, uniform
from graphfill.sampler.graph import SamplingGraph
from graphfill.sampler.pairs import NONE
from graphfill.sampler.samplers import Sampler, at_least, sample_blocks, sample_contexts
from graphfill.sampler.seeds import Seeds
from graphfill.sampler.subgraph import Subgraph, WalkContexts

if TYPE_CHECKING:
    from graphfill.models.sat.config import SatConfig

# Triplets drawn from the whole graph for each seed. Node embeddings are learned mostly from them,
# while for the walk encoder they are an auxiliary task.
WALK_TRIPLETS, GNN_TRIPLETS = 1 / 16, 4
EVALUATION_FANOUT = 32
MASK_KEY = "luck"  # names the mask draws' random key; another name would change every result


@dataclass(frozen=True)
class TrainingDraws:
    """The rest of a training step's randomness, for one worker's B seeds and P triplets."""

    # Each positive and negative pair's weight in the loss, which is 0 where none was found.
    structure_pairs: Tensor  # [2, P]
    attribute_pairs: Tensor  # [2, B]
    prior_samples: Tensor  # [B, LATENT] standard normal, for the discriminator
    mask_draw: Tensor  # [B]: see `RowFeatures`


@dataclass(frozen=True)
class SatSample:
    """In evaluation there are no triplets, so the seeds stand alone."""

    seeds: int  # B
    structure: WalkContexts | Subgraph  # around the seeds, then P triplets: B + 3P nodes
    # First those for the attribute encoder: B triplets of visible nodes, anchored at the seeds.
    # Then the others in the walk contexts.
    nodes: Tensor  # [nodes] int32
    attribute_rows: int  # how many of `nodes` are for the attribute encoder
    # See `SampledSoftmax.for_batch`. It is the same on all workers.
    softmax_offset: float = field(compare=False)
    draws: TrainingDraws | None = None

    @property
    def prefixes(self) -> list[int]:
        return [self.attribute_rows, min(self.seeds, self.attribute_rows)]

    @property
    def edges(self) -> int:
        return self.structure.edges

    def padded(self) -> SatSample:
        structure = self.structure.padded()
        nodes = structure.nodes if isinstance(structure, WalkContexts) else self.nodes
        return replace(self, structure=structure, nodes=nodes)


@dataclass(frozen=True)
class SatSampler(Sampler[SatSample]):
    """The workers' samples add up to the same step for any number of workers."""

    config: SatConfig
    process_group: ProcessGroup

    def sample(self, graph: SamplingGraph, seeds: Seeds) -> SatSample:
        if seeds.step is None:
            nodes = graph.tensor(seeds.nodes)
            # Completion estimates the seeds' cells, so its attribute encoder gets none.
            return self._around(graph, seeds, nodes, nodes[:0] if self._completes else nodes)
        ids = graph.topology.stable_ids[seeds.nodes]
        visible, visible_found = _triplets(graph, seeds.nodes, True, seeds.key("known"), ids)

        count = math.ceil(seeds.total * (WALK_TRIPLETS if self.config.uses_walks else GNN_TRIPLETS))
        local = self.process_group.shard(np.arange(count))
        anchors = choose(graph.topology.by_stable_id, seeds.key("anchors"), local)
        triplets, found = _triplets(graph, anchors, False, seeds.key("pairs"), local)

        draws = TrainingDraws(
            structure_pairs=found / count,
            attribute_pairs=visible_found / seeds.total,
            prior_samples=torch.from_numpy(normal(seeds.key("prior"), ids, LATENT)),
            # Half are negative, and so show all their other columns, as a newer graph's blanks may.
            mask_draw=torch.from_numpy(2 * uniform(seeds.key(MASK_KEY), ids) - 1),
        )
        roots = torch.cat([visible[: len(ids)], triplets])
        return replace(self._around(graph, seeds, roots, visible), draws=draws)

    @property
    def _completes(self) -> bool:
        return self.config.task == "complete"

    def _around(
        self, graph: SamplingGraph, seeds: Seeds, roots: Tensor, encoded: Tensor
    ) -> SatSample:
        """The structure around `roots`. The attribute encoder gets the nodes `encoded`."""
        config = self.config
        structure: WalkContexts | Subgraph
        if config.uses_walks:
            walk_key = key(config.seed, "walks")
            structure = sample_contexts(
                graph, roots, config.walks, config.context, walk_key, encoded
            )
            fetched = structure.nodes
        else:
            fanouts = at_least(config.fanouts, EVALUATION_FANOUT if seeds.step is None else 0)
            nodes, blocks = sample_blocks(graph, roots, fanouts, seeds.key("neighbors"))
            structure = Subgraph(
                nodes, len(roots), blocks, graph.degrees(nodes), graph.stable_ids(nodes)
            )
            fetched = encoded
        offset = float(key(config.seed, "shift", seeds.step or 0)) / 2**64
        return SatSample(len(seeds.nodes), structure, fetched, len(encoded), offset)


def _triplets(
    graph: SamplingGraph,
    anchors: np.ndarray,
    only_visible: bool,
    draw_key: Key,
    counters: np.ndarray,
) -> tuple[Tensor, Tensor]:
    """[3n] anchors, positives and negatives; and [2, n], whether each pair was found."""
    keys = [draw_each(key(draw_key, side), counters) for side in ("linked", "unlinked")]
    eligible = graph.tensor(graph.view.visible[anchors] | (not only_visible)).bool()
    others = graph.pairs(nodes := graph.tensor(anchors), only_visible, keys)
    found = (others != NONE) & (others[0] != NONE) & eligible  # a negative needs its positive
    return torch.cat([nodes, torch.where(found, others, nodes).flatten()]), found.float()
