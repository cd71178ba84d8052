"""SAT's batches."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from graphfill.config import TrainConfig
from graphfill.models.layers import degrees_of
from graphfill.models.matrix import Matrix, to_matrix
from graphfill.models.sat.model import LATENT, SatBatch, Structure
from graphfill.models.sat.table import Neighborhood
from graphfill.models.sat.walk import Context
from graphfill.sampler.backends import hop_sampler
from graphfill.sampler.neighbors import sample_hop, sample_neighbors, widened
from graphfill.sampler.pairs import NONE, sample_negatives, sample_positives
from graphfill.sampler.random import Key, choose, draw_each, key, normal, uniform
from graphfill.sampler.relabel import relabel
from graphfill.sampler.view import View
from graphfill.sampler.walks import Walker
from graphfill.store.columns import Cells
from graphfill.tasks.team import Team

# Pairs drawn from the whole graph for each seed. A row per node is learned mostly from them,
# while for the walk encoder they are a side task.
PAIRS_PER_SEED = {"walk": 1 / 16, "table": 4}
EVALUATION_FANOUT = 32


class SatSampler:
    """Samples one view."""

    def __init__(self, view: View, config: TrainConfig, targets: Sequence[int], team: Team) -> None:
        self.view, self.config, self.targets, self.team = view, config, targets, team
        self.hop_sampler, self.walker = hop_sampler(config.sampler), None
        in_order = view.topology.by_stable_id
        self.known, self.everyone = in_order[view.visible[in_order]], np.ones(len(in_order), bool)
        if config.encoder == "walk":
            assert config.walks and config.context
            stream = key(config.seed, "walks")
            self.walker = Walker(
                view.topology, view.visible, config.walks, config.context, stream, view.graph.budget
            )

    def surroundings(
        self, nodes: np.ndarray, also: np.ndarray, step: int | None = None
    ) -> tuple[Structure, list[Cells], int]:
        """The structure around `nodes`, its edge count, and between them the cells of `also`.

        All cells come in one read, which costs one call to each owner. No step means evaluation.
        """
        view, topology = self.view, self.view.topology

        if self.walker is None:
            fanouts = widened(self.config.fanouts, EVALUATION_FANOUT if step is None else 0)
            stream = key(self.config.seed, "neighbors", "evaluation" if step is None else step)
            sample = sample_neighbors(
                topology, nodes, fanouts, stream, sample_hop if step is None else self.hop_sampler
            )
            stable_ids = torch.from_numpy(topology.stable_ids[sample.nodes])
            blocks = [block.map(torch.from_numpy) for block in sample.blocks]
            edges = sum(len(block.sources) for block in blocks)
            degrees = degrees_of(topology, sample.nodes)
            return Neighborhood(stable_ids, degrees, blocks), view.cells(also), edges

        visited, visits = self.walker.contexts(nodes)
        unused = visited == nodes[:, None]
        edges = unused.size - int(np.count_nonzero(unused))
        # Unused places point at one node, and not at each one's own, so as to add a single row.
        visited = np.where(unused, nodes[:1, None], visited)
        distinct, index = relabel(also.astype(np.int32), visited.ravel(), topology.nodes)
        cells = view.cells(distinct)
        context = Context(
            torch.from_numpy(index.reshape(visited.shape)),
            torch.from_numpy(visits),
            self.walker.walks,
            degrees_of(topology, nodes),
            degrees_of(topology, distinct),
            self.matrices(cells),
        )
        return context, [column[np.arange(len(also))] for column in cells], edges

    def matrices(self, cells: list[Cells]) -> list[Matrix]:
        return list(map(to_matrix, cells, self.view.codecs))

    def batch(self, seeds: np.ndarray, all_seeds: int, step: int) -> tuple[SatBatch, int]:
        """This worker's share of a step, and its edge count. The shares add up to the same for any
        number of workers."""
        view, topology, seed = self.view, self.view.topology, self.config.seed
        ids = topology.stable_ids[seeds]
        known, known_found = self._triples(
            seeds, view.visible, self.known, key(seed, "known", step), ids
        )

        pairs = math.ceil(all_seeds * PAIRS_PER_SEED["walk" if self.walker else "table"])
        slots = self.team.share(np.arange(pairs))
        anchors = choose(topology.by_stable_id, key(seed, "anchors", step), slots)
        triples, found = self._triples(
            anchors, self.everyone, topology.by_stable_id, key(seed, "pairs", step), slots
        )

        structure, cells, edges = self.surroundings(np.concatenate([seeds, triples]), known, step)
        attributes = self.matrices(cells)
        batch = SatBatch(
            structure,
            attributes,
            truths=[attributes[target].head(len(seeds)) for target in self.targets],
            structure_pairs=found / pairs,
            attribute_pairs=known_found / all_seeds,
            prior_samples=torch.from_numpy(normal(key(seed, "prior", step), ids, LATENT)),
            seed_weight=1 / all_seeds,
            # Half of the seeds show all their other columns, as a newer graph's blanks may.
            luck=torch.from_numpy(2 * uniform(key(seed, "luck", step), ids) - 1),
        )
        return batch, edges

    def _triples(
        self,
        anchors: np.ndarray,
        allowed: np.ndarray,
        candidates: np.ndarray,
        stream: Key,
        counters: np.ndarray,
    ) -> tuple[np.ndarray, torch.Tensor]:
        """[3n] anchors, neighbours and non-neighbours; and [2, n], whether each pair counts."""
        streams = [draw_each(key(stream, side), counters) for side in ("linked", "unlinked")]
        linked = sample_positives(self.view.topology, anchors, allowed, streams[0])
        unlinked = sample_negatives(self.view.topology, anchors, candidates, streams[1])
        others = np.stack([linked, unlinked])
        found = (others != NONE) & (linked != NONE) & allowed[anchors]  # one negative for each edge
        nodes = np.concatenate([anchors, np.where(found, others, anchors).ravel()])
        return nodes, torch.from_numpy(found).float()
