"""The completion task, from the split to the predictions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from graphfill.config import PredictOptions, TrainConfig
from graphfill.errors import InputError
from graphfill.sampler.codecs import Codec, fit_codecs
from graphfill.sampler.view import View
from graphfill.store.columns import Column
from graphfill.store.rows import Rows, Shard
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import Learned, Task
from graphfill.tasks.complete import output
from graphfill.tasks.complete.baselines import NeighborMean, Popular
from graphfill.tasks.complete.calibration import calibrate, rank
from graphfill.tasks.complete.problem import (
    Completer,
    Problem,
    choose_targets,
    draw_split,
    shown_nodes,
)
from graphfill.tasks.complete.propagation import Propagation
from graphfill.tasks.complete.sat import SatCompleter
from graphfill.tasks.complete.scores import CUTOFFS, Scoreboard, mean_scores, outcomes
from graphfill.tasks.team import Team

COMPLETERS: dict[str, type[Completer]] = {
    "sat": SatCompleter,
    "popular": Popular,
    "neighbor-mean": NeighborMean,
    "propagation": Propagation,
}
STAGES = ("validation", "test")


class Completion(Task):
    def __init__(self, graph: StoredGraph, rows: Rows, config: TrainConfig, team: Team) -> None:
        wanted = choose_targets(graph, config.fill)
        split = draw_split(graph, config, wanted)
        shown = shown_nodes(graph, split, wanted)

        # A column that no training node has is neither an input nor a target.
        fitted = dict(enumerate(fit_codecs(graph, rows, shown)))
        usable = [place for place, codec in fitted.items() if codec.cells and codec.column.width]
        codecs = [fitted[place] for place in usable]
        targets = [usable.index(place) for place in wanted if place in usable]
        if not targets:
            raise InputError("The training nodes have no values to learn from. Change --split.")

        self.problem = Problem(View(graph, rows, codecs, shown), split, targets, team)
        self.completer = COMPLETERS[config.model](
            config, codecs, targets, graph.manifest.nodes, team
        )
        self.objective = self.completer.prepare(self.problem)

    @staticmethod
    def resolve(graph: StoredGraph, config: TrainConfig) -> TrainConfig:
        split = draw_split(graph, config, choose_targets(graph, config.fill))
        completer = COMPLETERS[config.model]
        return config.with_defaults(
            completer.defaults(config, graph.manifest.nodes, len(split.train))
        )

    def conclude(self) -> tuple[dict[str, Any], Learned]:
        completer, problem = self.completer, self.problem
        codecs, targets = completer.codecs, problem.targets
        fits = calibrate(completer, problem)
        scores = self._score(completer, fits)
        popular = Popular(completer.config, codecs, targets, completer.nodes, problem.team)
        baseline = self._score(popular, calibrate(popular, problem))
        metrics: dict[str, Any] = {
            stage: mean_scores([s[stage] for s in scores]) for stage in STAGES
        }
        metrics["columns"] = {
            codecs[target].column.name: own | {"baseline": {"model": "popular"} | other}
            for target, own, other in zip(targets, scores, baseline)
        }
        return metrics, _pack(completer, fits, problem.view.graph)

    def _score(self, completer: Completer, fits: np.ndarray) -> list[dict[str, Any]]:
        """Each target's scores at each stage."""
        problem, team = self.problem, self.problem.team
        codecs = [completer.codecs[target] for target in problem.targets]
        scores: list[dict[str, Any]] = [{} for _ in codecs]
        for stage in STAGES:
            nodes = team.share(np.sort(getattr(problem.split, stage)))
            boards = [Scoreboard(codec) for codec in codecs]
            for found in outcomes(problem, completer.estimate(problem.view, nodes)):
                for board, codec, fit, outcome in zip(boards, codecs, fits, found):
                    if len(outcome.truth) and codec.column.discrete:
                        board.add_ranking(outcome, *rank(outcome.estimate, CUTOFFS[-1], codec, fit))
                    elif len(outcome.truth):
                        board.add_quantities(outcome)
            for column, shares in zip(scores, zip(*team.gather(boards))):
                column[stage] = Scoreboard.scores(shares)
        return scores

    @staticmethod
    def predict(
        graph: StoredGraph,
        config: TrainConfig,
        learned: Learned,
        options: PredictOptions,
        team: Team,
    ) -> Iterator[pa.Table]:
        row_per_node = config.model == "sat" and config.encoder != "walk"
        if row_per_node and graph.manifest.digest != learned.facts["digest"]:
            raise InputError(
                f"--encoder {config.encoder} learns a row for each node, so it cannot serve "
                "another graph. Train with --encoder walk."
            )
        completer, fits = _unpack(config, learned, team)
        view = View(graph, Shard(graph), completer.codecs, shown=None)
        codecs = [completer.codecs[target] for target in completer.targets]
        blanks = np.stack([~graph.known(view.places[target]) for target in completer.targets])
        schema = output.schema(codecs)
        writers = [
            output.ColumnWriter(codec, fit, options, schema) for codec, fit in zip(codecs, fits)
        ]

        yield schema.empty_table()
        in_order = graph.topology.by_stable_id
        for nodes, estimates in completer.estimate(view, in_order[blanks[:, in_order].any(0)]):
            ids, pieces = graph.ids.take(graph.topology.stable_ids[nodes]), []
            for writer, blank, estimate in zip(writers, blanks[:, nodes], estimates):
                places, rows = writer.rows(ids.filter(blank), estimate.cpu()[blank])
                pieces.append((np.flatnonzero(blank)[places], rows))
            by_node = np.argsort(np.concatenate([places for places, _ in pieces]), kind="stable")
            yield pa.concat_tables(rows for _, rows in pieces).take(by_node)


def restore(
    graph: StoredGraph, config: TrainConfig, learned: Learned, stage: str, team: Team
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A stage's stable ids, and their cells as the model estimates them from the training view."""
    completer, _ = _unpack(config, learned, team)
    wanted = choose_targets(graph, config.fill)
    split = draw_split(graph, config, wanted)
    view = View(graph, Shard(graph), completer.codecs, shown_nodes(graph, split, wanted))
    nodes = getattr(split, stage)
    columns = zip(*(estimates for _, estimates in completer.estimate(view, nodes)))
    codecs = [completer.codecs[target] for target in completer.targets]
    return graph.topology.stable_ids[nodes], {
        codec.column.name: codec.decode(torch.cat(pieces).cpu().numpy())
        for codec, pieces in zip(codecs, columns)
    }


def _pack(completer: Completer, fits: np.ndarray, graph: StoredGraph) -> Learned:
    state = completer.model.state_dict()
    arrays = {f"model.{name}": tensor.cpu().numpy() for name, tensor in state.items()}
    columns = [asdict(codec) for codec in completer.codecs]
    for place, column in enumerate(columns):
        for name in [name for name, value in column.items() if isinstance(value, np.ndarray)]:
            arrays[f"column{place}.{name}"] = column.pop(name)
    facts = {
        "columns": columns,
        "targets": completer.targets,
        "nodes": completer.nodes,
        "digest": graph.manifest.digest,
    }
    return Learned(facts, arrays | {"calibration": fits})


def _unpack(config: TrainConfig, learned: Learned, team: Team) -> tuple[Completer, np.ndarray]:
    facts = learned.facts
    codecs = [
        Codec(**column | {"column": Column(**column["column"])} | learned.under(f"column{place}."))
        for place, column in enumerate(facts["columns"])
    ]
    completer = COMPLETERS[config.model](config, codecs, facts["targets"], facts["nodes"], team)
    weights = {name: torch.tensor(array) for name, array in learned.under("model.").items()}
    completer.model.load_state_dict(weights)
    return completer, learned.arrays["calibration"]
