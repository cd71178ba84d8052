"""The completion task, from the split to the predictions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.models.matrix import is_thin
from graphfill.models.sat.attributes import LATENT
from graphfill.sampler.codecs import Codec, fit_codecs
from graphfill.sampler.seeds import Split
from graphfill.sampler.view import View, any_known
from graphfill.store.rows import Rows
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import Task
from graphfill.tasks.complete import output
from graphfill.tasks.complete.baselines import NeighborMean, Popular
from graphfill.tasks.complete.calibration import (
    FITTED_RANKS,
    LONGEST_SET,
    calibrate,
    chosen,
    numbers,
    rank,
)
from graphfill.tasks.complete.estimates import Estimate, as_rows, taken
from graphfill.tasks.complete.filled import filled_table
from graphfill.tasks.complete.problem import (
    Completer,
    Problem,
    choose_targets,
    is_wide,
    shown_nodes,
)
from graphfill.tasks.complete.propagation import Propagation
from graphfill.tasks.complete.sat import SAT_CHUNK, SatCompleter
from graphfill.tasks.complete.scores import (
    Outcome,
    Scoreboard,
    beats,
    mean_scores,
    merit,
    outcomes,
)
from graphfill.tasks.learned import Learned
from graphfill.tasks.requests import Query, embedding_table, ids_of
from graphfill.tasks.splits import SCORED, STAGES, input_columns, split_nodes
from graphfill.tasks.team import Team

COMPLETERS: dict[str, type[Completer]] = {
    "sat": SatCompleter,
    "popular": Popular,
    "neighbor-mean": NeighborMean,
    "propagation": Propagation,
}
COMPARED = ("popular", "neighbor-mean")  # every run is scored beside these


class Completion(Task):
    def __init__(self, graph: StoredGraph, rows: Rows, config: TrainConfig, team: Team) -> None:
        wanted, split = _divide(graph, config)
        shown = shown_nodes(graph, config, split, wanted)
        codecs = fit_codecs(graph, rows, shown, input_columns(graph, config), wanted)
        names = {graph.manifest.columns[place].name for place in wanted}
        targets = [place for place, codec in enumerate(codecs) if codec.column.name in names]
        if not targets:
            raise InputError("The training nodes have no values to learn from. Change --split.")

        self.problem = Problem(View(graph, rows, codecs, shown), split, targets, team)
        own = config.encoder == "walk" and (len(codecs) > 1 or codecs[0].column.kind == "number")
        wide = _wide(codecs, config)
        self.completer = COMPLETERS[config.model](
            config, codecs, targets, graph.manifest.nodes, team, own=own, wide=wide
        )
        self.objective = self.completer.prepare(self.problem)

    @staticmethod
    def resolve(graph: StoredGraph, config: TrainConfig) -> TrainConfig:
        _, split = _divide(graph, config)
        completer = COMPLETERS[config.model]
        return config.with_defaults(completer.defaults(config, graph, len(split.train)))

    def conclude(self) -> tuple[dict[str, Any], Learned]:
        completer, problem = self.completer, self.problem
        codecs, targets = completer.codecs, problem.targets
        fits = calibrate(completer, problem)
        scored, baselines = self._score(completer, fits), {}
        for name in COMPARED:
            config = TrainConfig(model=name)
            plain = COMPLETERS[name](
                config, codecs, targets, completer.nodes, problem.team, wide=_wide(codecs, config)
            )
            baselines[name] = self._score(plain, calibrate(plain, problem))

        columns: dict[str, dict[str, Any]] = {}
        for place, (target, boards) in enumerate(zip(targets, scored)):
            own = _scores(boards)
            others = {name: _scores(found[place]) for name, found in baselines.items()}
            best = max(others, key=lambda name: merit(others[name]["test"]))
            cells = sum(board.cells for board in boards["test"])
            columns[codecs[target].column.name] = own | {
                "baseline": {"model": best} | others[best],
                "popular": others["popular"],
                "test_cells": cells,
                "predictable": beats(own["test"], others["popular"]["test"], cells)
                if cells
                else None,
                "reliability": np.sum([board.bins for board in boards["test"]], axis=0).tolist(),
            }
        metrics = {stage: mean_scores([c[stage] for c in columns.values()]) for stage in STAGES}
        facts = {"targets": targets, "own": completer.own, "wide": completer.wide}
        learned = Learned.pack(problem.view.graph, codecs, completer.model, fits, **facts)
        return metrics | {"columns": columns}, learned

    def _score(self, completer: Completer, fits: np.ndarray) -> list[dict[str, list[Scoreboard]]]:
        """For each target and stage, every worker's totals."""
        problem, team = self.problem, self.problem.team
        codecs = [completer.codecs[target] for target in problem.targets]
        totals: list[dict[str, list[Scoreboard]]] = [{} for _ in codecs]
        for stage in STAGES:
            nodes = team.share(np.sort(getattr(problem.split, stage)[:SCORED]))
            boards = [Scoreboard(codec) for codec in codecs]
            for found in outcomes(problem, completer.estimate(problem.view, nodes)):
                for board, codec, fit, outcome in zip(boards, codecs, fits, found):
                    if len(outcome.cells):
                        _count(board, codec, fit, outcome)
            for column, shares in zip(totals, zip(*team.gather(boards))):
                column[stage] = list(shares)
        return totals

    @classmethod
    def predict(
        cls,
        graph: StoredGraph,
        rows: Rows,
        config: TrainConfig,
        learned: Learned,
        query: Query,
        team: Team,
    ) -> Iterator[pa.Table]:
        completer = _load(config, learned, team)
        fits = learned.calibration
        view = View(graph, rows, completer.codecs, shown=None)
        if query.filled:
            yield from filled_table(completer, fits, view, query)
            return
        asked, unit = query.asked(graph), completer.chunk_size(SAT_CHUNK)
        if query.embeddings:
            if not isinstance(completer, SatCompleter):
                raise InputError(f"--model {config.model} has no embeddings.")
            yield embedding_table(graph, asked[:0], torch.empty(0, LATENT))
            for piece in completer.embed(view, team.share(asked, unit)):
                yield embedding_table(graph, *piece)
            return

        codecs = [completer.codecs[target] for target in completer.targets]
        blanks = np.stack([~graph.known(view.places[target]) for target in completer.targets])
        schema = output.schema(codecs)
        writers = [
            output.ColumnWriter(codec, fit, query, schema) for codec, fit in zip(codecs, fits)
        ]

        yield schema.empty_table()
        wanted = team.share(asked[blanks[:, asked].any(0)], unit)
        for nodes, estimates in completer.estimate(view, wanted):
            ids, pieces = ids_of(graph, nodes), []
            for writer, blank, estimate in zip(writers, blanks[:, nodes], estimates):
                places, table = writer.rows(ids.filter(blank), taken(estimate, blank))
                pieces.append((np.flatnonzero(blank)[places], table))
            by_node = np.argsort(np.concatenate([places for places, _ in pieces]), kind="stable")
            yield pa.concat_tables(table for _, table in pieces).take(by_node)


def restore(
    graph: StoredGraph, rows: Rows, config: TrainConfig, learned: Learned, stage: str, team: Team
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A stage's stable ids, and their cells as the model estimates them from the training view."""
    completer = _load(config, learned, team)
    wanted, split = _divide(graph, config)
    view = View(graph, rows, completer.codecs, shown_nodes(graph, config, split, wanted))
    nodes = getattr(split, stage)
    columns = zip(*(estimates for _, estimates in completer.estimate(view, nodes)))
    codecs = [completer.codecs[target] for target in completer.targets]
    return graph.topology.stable_ids[nodes], {
        codec.column.name: _decoded(codec, fit, pieces)
        for codec, fit, pieces in zip(codecs, learned.calibration, columns)
    }


def _decoded(codec: Codec, fit: np.ndarray, pieces: Sequence[Estimate]) -> np.ndarray:
    rows = np.concatenate([as_rows(piece, codec.column.width) for piece in pieces])
    return numbers(rows, codec, fit)[:1].T if codec.column.kind == "number" else codec.decode(rows)


def _count(board: Scoreboard, codec: Codec, fit: np.ndarray, outcome: Outcome) -> None:
    if codec.column.discrete:
        top = FITTED_RANKS if codec.column.kind == "category" else LONGEST_SET
        values, chances = rank(outcome.estimate, top, codec, fit)
        board.add_ranking(outcome, values, chances, chosen(outcome.estimate, chances, codec)[0])
    elif codec.column.kind == "number":
        truths = codec.decode(outcome.truth.numpy())[:, 0]
        truths = np.rint(truths) if codec.whole else truths  # encoding leaves a rounding error
        board.add_numbers(truths, *numbers(outcome.estimate.numpy(), codec, fit))
    else:
        board.add_vectors(outcome, codec.scale)


def _scores(boards: dict[str, list[Scoreboard]]) -> dict[str, Any]:
    return {stage: Scoreboard.scores(shares) for stage, shares in boards.items()}


def _wide(codecs: Sequence[Codec], config: TrainConfig) -> list[int]:
    return [place for place, c in enumerate(codecs) if is_wide(c.column, config) and is_thin(c)]


def _divide(graph: StoredGraph, config: TrainConfig) -> tuple[list[int], Split]:
    """The columns to fill, and a split of the nodes that have a known cell in one."""
    wanted = choose_targets(graph, config)
    return wanted, split_nodes(graph, config, any_known(graph, wanted))


def _load(config: TrainConfig, learned: Learned, team: Team) -> Completer:
    facts = learned.facts
    completer = COMPLETERS[config.model](
        config,
        learned.codecs(),
        facts["targets"],
        facts["nodes"],
        team,
        own=facts.get("own", False),
        wide=facts.get("wide", []),
    )
    learned.load_into(completer.model)
    return completer
