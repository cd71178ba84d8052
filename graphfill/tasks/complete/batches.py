"""SAT's batches."""

from __future__ import annotations

import math

import numpy as np
import torch

from graphfill.config import TrainConfig
from graphfill.models.matrix import Matrix, to_matrix
from graphfill.models.sat.model import LATENT, SatBatch, Structure
from graphfill.models.sat.table import Neighborhood
from graphfill.models.sat.walk import Context
from graphfill.sampler.neighbors import sample_neighbors
from graphfill.sampler.pairs import NONE, sample_negatives, sample_positives
from graphfill.sampler.random import Key, choose, draw_each, key, normal
from graphfill.sampler.relabel import relabel
from graphfill.sampler.seeds import Schedule
from graphfill.sampler.view import View
from graphfill.sampler.walks import Walker
from graphfill.store.columns import Cells
from graphfill.tasks.base import Step
from graphfill.tasks.complete.problem import Problem

# Pairs drawn from the whole graph for each seed. A row per node is learned mostly from them,
# while for the walk encoder they are a side task.
PAIRS_PER_SEED = {"walk": 1 / 16, "table": 4}
EVALUATION_FANOUT = 32


class Surroundings:
    """Samples what the structure encoder reads."""

    def __init__(self, view: View, config: TrainConfig) -> None:
        self.view, self.config, self.walker = view, config, None
        if config.encoder == "walk":
            assert config.walks and config.context
            stream = key(config.seed, "walks")
            self.walker = Walker(view.topology, view.visible, config.walks, config.context, stream)

    def sample(
        self, nodes: np.ndarray, also: np.ndarray, step: int | None = None
    ) -> tuple[Structure, list[Cells], int]:
        """The structure around `nodes`, its edge count, and between them the cells of `also`.

        All cells come in one read, which costs one call to each owner. No step means evaluation.
        """
        view, topology = self.view, self.view.topology

        def degrees(of: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(topology.degrees(of)).float()

        if self.walker is None:
            fanouts = self.config.fanouts
            if step is None:
                fanouts = [
                    max(count, EVALUATION_FANOUT) if count > 0 else count for count in fanouts
                ]
            stream = key(self.config.seed, "neighbors", "evaluation" if step is None else step)
            sample = sample_neighbors(topology, nodes, fanouts, stream)
            stable_ids = torch.from_numpy(topology.stable_ids[sample.nodes])
            blocks = [block.map(torch.from_numpy) for block in sample.blocks]
            edges = sum(len(block.sources) for block in blocks)
            return Neighborhood(stable_ids, degrees(sample.nodes), blocks), view.cells(also), edges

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
            degrees(nodes),
            degrees(distinct),
            self.matrices(cells),
        )
        return context, [column[np.arange(len(also))] for column in cells], edges

    def matrices(self, cells: list[Cells]) -> list[Matrix]:
        return list(map(to_matrix, cells, self.view.codecs))


class Batches:
    """One worker's share of each step. The shares add up to the same for any number of workers."""

    def __init__(self, problem: Problem, surroundings: Surroundings, config: TrainConfig) -> None:
        assert config.batch_size
        self.problem, self.surroundings, self.seed = problem, surroundings, config.seed
        self.topology = topology = problem.view.topology
        self.schedule = Schedule(
            problem.split.train, topology.stable_ids, config.batch_size, config.seed
        )
        self.pairs_per_seed = PAIRS_PER_SEED["walk" if surroundings.walker else "table"]
        self.everyone = np.ones(topology.nodes, bool)

    def __call__(self, step: int) -> Step:
        problem, team, topology = self.problem, self.problem.team, self.topology
        all_seeds = self.schedule.seeds(step)
        seeds = team.share(all_seeds)
        ids = topology.stable_ids[seeds]
        known, known_found = self._triples(
            seeds, problem.view.visible, problem.split.train, key(self.seed, "known", step), ids
        )

        pairs = math.ceil(len(all_seeds) * self.pairs_per_seed)
        slots = team.share(np.arange(pairs))
        anchors = choose(topology.by_stable_id, key(self.seed, "anchors", step), slots)
        triples, found = self._triples(
            anchors, self.everyone, topology.by_stable_id, key(self.seed, "pairs", step), slots
        )

        structure, cells, edges = self.surroundings.sample(
            np.concatenate([seeds, triples]), known, step
        )
        own = np.arange(len(seeds))
        batch = SatBatch(
            structure,
            attributes=self.surroundings.matrices(cells),
            truths=[to_matrix(cells[t][own], problem.view.codecs[t]) for t in problem.targets],
            structure_pairs=found / pairs,
            attribute_pairs=known_found / len(all_seeds),
            prior_samples=torch.from_numpy(normal(key(self.seed, "prior", step), ids, LATENT)),
            seed_weight=1 / len(all_seeds),
        )
        return Step(team.move(batch), len(seeds), edges)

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
        linked = sample_positives(self.topology, anchors, allowed, streams[0])
        unlinked = sample_negatives(self.topology, anchors, candidates, streams[1])
        others = np.stack([linked, unlinked])
        found = (others != NONE) & (linked != NONE)  # one negative for each edge
        nodes = np.concatenate([anchors, np.where(found, others, anchors).ravel()])
        return nodes, torch.from_numpy(found).float()
