"""From tables with blanks to the filled table, in one step."""

from __future__ import annotations

import logging
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from importlib import import_module
from typing import Any

from graphfill.api.graph import Graph, input_tables
from graphfill.api.predict import Request
from graphfill.api.run import Run
from graphfill.api.training import Training, run_output
from graphfill.checks import divide
from graphfill.config import (
    Layout,
    Machines,
    PredictOptions,
    Resources,
    Supervision,
    TableOptions,
    TrainConfig,
)
from graphfill.errors import InputError
from graphfill.features.types import column_type
from graphfill.io.export import TableOutput, table_output
from graphfill.io.inputs import files_in
from graphfill.models.registry import model_type
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.collisions import check_unmatched
from graphfill.runtime.files.location import Location, Url
from graphfill.runtime.files.publish import scratch_folder
from graphfill.store.stored import StoredGraph
from graphfill.store.writer import prune
from graphfill.tasks.complete.filled import check_fillable
from graphfill.tasks.complete.targets import choose_targets
from graphfill.training.machine import choose_device
from graphfill.training.record import FILES

log = logging.getLogger("graphfill")


@dataclass(frozen=True)
class Filled:
    table: Any  # pandas or polars if the nodes were, or else Arrow. None if it went to a file.
    rows: int
    run: Run
    graph: dict[str, Any]  # what import understood


def fill(
    edges: Any,
    nodes: Any,
    *,
    out: Url | None = None,
    run: Url | None = None,
    min_score: float = 0.0,
    overwrite: bool = False,
    progress: bool = True,
    understood: Callable[[dict[str, Any]], None] = lambda info: None,
    **settings: Any,
) -> Filled:
    """Import, train and fill. It takes the settings of `Graph.from_tables` and of `train`.

    `run` keeps the run, with the graph inside it. `understood` gets `Graph.info` before training.
    """
    tables, layout, config, resources, supervision = divide(
        settings, TableOptions, Layout, TrainConfig, Resources, Supervision
    )
    if config.task != "complete":
        raise InputError(
            f"fill completes columns. For --task {config.task}, use import, train and predict."
        )
    model_type(config)  # a wrong --model fails before the import, which may take long
    options = PredictOptions(filled=True, min_score=min_score)
    if resources.most_workers == 1 and not resources.address:
        choose_device(resources.device)
    machines = {item.name: getattr(resources, item.name) for item in fields(Machines)}

    with ExitStack() as stack:
        # Both results are locked from the start, so that of two fills one wins whole.
        output = None
        if out is not None:
            given = input_tables(edges, nodes, tables.node_values)
            output = stack.enter_context(_output(Location.of(out), given, run, overwrite))
        if run is None:
            folder = stack.enter_context(scratch_folder(Budget.of(resources).folder))
        else:
            folder = Location.of(run)
        publication = stack.enter_context(run_output(folder))
        if resources.most_workers > 1:
            from graphfill.cluster.session import ray_session

            stack.enter_context(ray_session(resources.address, resources.all_cpus))
        graph = Graph.from_tables(
            edges,
            nodes,
            out=str(folder / "graph"),
            overwrite=overwrite,
            progress=progress,
            keep_old=True,  # an earlier run needs its graph until a new one replaces it
            **asdict(tables),
            **asdict(layout),
            **machines,
        )
        understood(graph.info())
        _check_targets(graph.stored, config)
        training = Training.of(graph.stored, config, resources, supervision, progress)
        record = training.publish(publication, overwrite, lasting=run is not None)
        if overwrite:
            prune(graph.stored)
        trained = Run(record, None if run is None else folder)
        request = Request.of(graph.stored, record, options, resources)
        if output:
            return Filled(None, request.write(output), trained, graph.info())
        table = request.table()
        return Filled(_like(nodes, table), len(table), trained, graph.info())


@contextmanager
def _output(
    target: Location, tables: list[Location], run: Url | None, overwrite: bool
) -> Iterator[TableOutput]:
    """It must not replace an input, nor be read as a part of one the next time."""
    check_unmatched(target, tables)
    inputs = files_in(tables)
    if run is not None:
        inputs += [Location.of(run) / name for name in ("graph", *FILES)]
    with table_output(target, overwrite, inputs) as output:
        if target.exists() and not overwrite:
            log.warning(
                f"{target} exists. Without --overwrite, a different result will not replace it."
            )
        yield output


def _check_targets(graph: StoredGraph, config: TrainConfig) -> None:
    manifest = graph.manifest
    targets = choose_targets(graph, config)
    check_fillable(graph, targets)
    _warn_of_missed_blanks(graph, targets)
    unfilled = defaultdict(list)
    for index, column in enumerate(manifest.columns):
        advice = column_type(column.kind).unfilled_advice()
        if advice and manifest.missing[index] and index not in targets and not config.fill:
            unfilled[column.kind, advice].append(repr(column.name))
    for (kind, advice), names in unfilled.items():
        log.warning(
            f"{kind.title()} is an input, and keeps its blanks: {', '.join(names)}. {advice}"
        )


def _warn_of_missed_blanks(graph: StoredGraph, targets: list[int]) -> None:
    """A column without blanks may have them under a marker that graphfill took for a value."""
    manifest = graph.manifest
    if not any(manifest.missing[target] for target in targets):
        log.warning("There is nothing to fill: none of the columns to fill has a blank cell.")
    for target in targets:
        column = manifest.columns[target]
        if manifest.missing[target] == manifest.tally.edge_only_nodes:
            for marker in column_type(column.kind).blank_markers(graph.attribute(target))[:1]:
                log.warning(
                    f"Column {column.name!r} has no blank cell, but holds {marker!r}. "
                    f"If that marks a blank, add --na={shlex.quote(marker)}."
                )


def _like(nodes: Any, table: Any) -> Any:
    first = nodes[0] if isinstance(nodes, list | tuple) and nodes else nodes
    library = type(first).__module__.partition(".")[0]
    if library == "polars":
        polars = import_module("polars")
        frame = polars.from_arrow(table)
        for name, dtype in first.schema.items():
            if dtype == polars.Enum and name in frame.columns:
                with suppress(polars.exceptions.InvalidOperationError):  # as for pandas below
                    frame = frame.cast({name: dtype})
        return frame
    if library != "pandas":
        return table
    frame = table.to_pandas(integer_object_nulls=True)
    names = {str(name): name for name in first.columns}
    frame = frame.rename(columns=names)
    for name, dtype in first.dtypes.items():
        if dtype == "category":  # Parquet keeps only those of text
            if frame[name].dropna().isin(dtype.categories).all():
                frame[name] = frame[name].astype(dtype)
        elif hasattr(dtype, "na_value"):  # one of pandas' extension types
            with suppress(TypeError, ValueError):  # a new node's id may not fit it
                frame[name] = frame[name].astype(dtype)
    index = [name for name in frame.columns[: first.index.nlevels] if name not in first.columns]
    if index:
        return frame.set_index(index).rename_axis(first.index.names)
    if first.index.dtype.kind in "iu" and len(first):  # row numbers, by which pandas aligns
        more = first.index.max() + 1 + frame.index[: len(frame) - len(first)]
        frame.index = first.index.append(more)
    return frame
