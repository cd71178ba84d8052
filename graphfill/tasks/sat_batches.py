"""SAT's batches."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from graphfill.config import TrainConfig
from graphfill.features.view import View
from graphfill.models.sat.attributes import LATENT
from graphfill.models.sat.model import SatBatch, Structure
from graphfill.models.sat.table import Neighborhood
from graphfill.models.sat.walk import Context
from graphfill.ops.matrix import Matrix
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import Key, choose, draw_each, key, normal, uniform
from graphfill.sampler.pairs import NONE
from graphfill.sampler.subgraph import at_least
from graphfill.tasks.reading import Reader, Readers

# Pairs drawn from the whole graph for each seed. A row per node is learned mostly from them,
# while for the walk encoder they are a side task.
PAIRS_PER_SEED = {"walk": 1 / 16, "table": 4}
EVALUATION_FANOUT = 32


class SatSampler:
    def __init__(
        self, config: TrainConfig, targets: Sequence[int], process_group: ProcessGroup
    ) -> None:
        self.config, self.targets, self.process_group = config, targets, process_group
        self.readers = Readers(config, process_group)

    def evaluation(self, view: View, nodes: np.ndarray, with_cells: bool = False) -> list:
        """On the device: the structure around the nodes, and if asked their own cells."""
        reader = self.readers.evaluation(view)
        own = reader.nodes(nodes)
        return self.process_group.to_device(
            [*self._surroundings(reader, own, own[: len(own) * with_cells], None)[:2]]
        )

    def batch(
        self, view: View, seeds: np.ndarray, all_seeds: int, step: int
    ) -> tuple[SatBatch, int]:
        """This worker's share of a step, and its edge count. The shares add up to the same for any
        number of workers."""
        reader = self.readers.training(view)
        topology = view.topology
        seed = self.config.seed
        ids = topology.stable_ids[seeds]
        known, known_found = _triples(reader, seeds, True, key(seed, "known", step), ids)

        pairs = math.ceil(all_seeds * PAIRS_PER_SEED["walk" if self.config.walks else "table"])
        slots = self.process_group.shard(np.arange(pairs))
        anchors = choose(topology.by_stable_id, key(seed, "anchors", step), slots)
        triples, found = _triples(reader, anchors, False, key(seed, "pairs", step), slots)

        roots = torch.cat([known[: len(seeds)], triples])
        structure, attributes, edges = self._surroundings(reader, roots, known, step)
        attributes = [column.with_heads([len(seeds)]) for column in attributes]
        batch = SatBatch(
            structure,
            attributes,
            truths=[attributes[target].head(len(seeds)) for target in self.targets],
            structure_pairs=found / pairs,
            attribute_pairs=known_found / all_seeds,
            prior_samples=torch.from_numpy(normal(key(seed, "prior", step), ids, LATENT)),
            seed_weight=1 / all_seeds,
            # Half of the seeds show all their other columns, as a newer graph's blanks may.
            mask_draw=torch.from_numpy(2 * uniform(key(seed, "luck", step), ids) - 1),
        )
        return batch, edges

    def _surroundings(
        self, reader: Reader, nodes: Tensor, also: Tensor, step: int | None
    ) -> tuple[Structure, list[Matrix], int]:
        """The structure around `nodes`, its edge count, and between them the cells of `also`.

        All cells come in one read, which costs one call to each owner. No step means evaluation.
        """
        config = self.config
        if not (config.walks and config.context):
            fanouts = at_least(config.fanouts, EVALUATION_FANOUT if step is None else 0)
            stream = key(config.seed, "neighbors", "evaluation" if step is None else step)
            sample = reader.neighborhood(nodes, fanouts, stream)
            around = Neighborhood(
                reader.stable_ids(sample.nodes), reader.degrees(sample.nodes), sample.blocks
            )
            return around, reader.columns(also), sum(len(block.sources) for block in sample.blocks)

        visited, visits = reader.contexts(
            nodes, config.walks, config.context, key(config.seed, "walks")
        )
        used = visited != nodes[:, None]
        # Unused places point at one node, and not at each one's own, so as to add a single row.
        distinct, index = reader.relabel(
            also, torch.where(used, visited, nodes[:1, None]).flatten()
        )
        columns = reader.columns(distinct)
        context = Context(
            index.view(visited.shape),
            visits,
            config.walks,
            reader.degrees(nodes),
            reader.degrees(distinct),
            columns,
            shift=float(key(config.seed, "shift", step or 0)) / 2**64,
        )
        return context, [column.head(len(also)) for column in columns], int(used.sum())


def _triples(
    reader: Reader, anchors: np.ndarray, among_known: bool, stream: Key, counters: np.ndarray
) -> tuple[Tensor, Tensor]:
    """[3n] anchors, neighbours and non-neighbours; and [2, n], whether each pair counts."""
    streams = [draw_each(key(stream, side), counters) for side in ("linked", "unlinked")]
    eligible = reader.nodes(reader.view.visible[anchors] | (not among_known)).bool()
    others = reader.pairs(nodes := reader.nodes(anchors), among_known, streams)
    found = (others != NONE) & (others[0] != NONE) & eligible  # one negative for each edge
    return torch.cat([nodes, torch.where(found, others, nodes).flatten()]), found.float()
