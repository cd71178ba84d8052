"""The commands. Each imports what it needs only when it runs, so that help comes at once."""

import json as json_text
import logging
import os
import sys
import threading
import traceback
from typing import Annotated

from cyclopts import CycloptsError, Parameter

import graphfill
from graphfill.errors import GraphfillError, InputError, Stalled
from graphfill.launch import operations
from graphfill.launch.config_file import expand
from graphfill.launch.display import describe_graph, describe_run, describe_scores
from graphfill.launch.flags import (
    GraphUrl,
    LayoutFlags,
    MachineFlags,
    NodeTables,
    Overwrite,
    PredictFlags,
    ResourceFlags,
    SupervisionFlags,
    Switch,
    TableFlags,
    TrainFlags,
    app,
    settings,
)
from graphfill.terminal import show


@app.command(sort_key=0)
def demo(*, out: str = "graphfill-demo", overwrite: Overwrite = False) -> None:
    """Generate a graph, train SAT on two workers, and fill its blanks.

    Args:
        out: The folder for the graph, the run and the predictions.
    """
    from graphfill.api.demo import demo

    runs, predictions = demo(out, overwrite)
    show(describe_scores(["model"], {(name,): run.metrics["test"] for name, run in runs.items()}))
    show(f"\nSAT's values for the nodes without attributes are in {predictions}")


@app.command(sort_key=0.5)
def fill(
    *,
    edges: str,
    nodes: NodeTables = None,
    out: str,
    run: str | None = None,
    min_score: float = 0.0,
    overwrite: Overwrite = False,
    tables: TableFlags = None,
    layout: LayoutFlags = None,
    training: TrainFlags = None,
    resources: ResourceFlags = None,
    supervision: SupervisionFlags = None,
) -> None:
    """Import, train, and write the node table with its blanks filled.

    Args:
        edges: The table of edges, as a file, a glob or a folder of parts.
        nodes: A table of the nodes' attributes. Several are joined by id.
        out: A .csv, .parquet or .xlsx file. Several workers write Parquet as a folder of parts.
        run: A folder in which to keep the run and the graph. With it, an interrupted job resumes.
        min_score: Leave a category or a set blank unless its value is at least this likely.
    """
    filled = graphfill.fill(
        edges,
        nodes,
        out=out,
        run=run,
        min_score=min_score,
        overwrite=overwrite,
        understood=lambda info: show(describe_graph(info), end="\n\n", file=sys.stderr),
        **settings(tables, layout, training, resources, supervision),
    )
    show(describe_run(filled.run.config.model, filled.run.metrics))
    show(f"{filled.rows:,} rows in {out}")


@app.command(name="import", sort_key=1)
def import_(
    graph: GraphUrl,
    /,
    *,
    edges: str | None = None,
    nodes: NodeTables = None,
    from_: Annotated[str | None, Parameter(name="--from")] = None,
    overwrite: Overwrite = False,
    tables: TableFlags = None,
    layout: LayoutFlags = None,
    machines: MachineFlags = None,
) -> None:
    """Build a stored graph from tables, an .npz file or a public data set.

    Args:
        edges: The table of edges, as a file, a glob or a folder of parts.
        nodes: A table of the nodes' attributes. Several are joined by id.
        from_: An .npz file in the layout of gnn-benchmark, pyg:NAME or ogb:NAME.
    """
    given = settings(tables, layout, machines) | {"out": graph, "overwrite": overwrite}
    if edges is not None and from_ is None:
        built = graphfill.Graph.from_tables(edges, nodes, **given)
    elif from_ is None or edges or nodes or tables:
        raise InputError("Give either --edges FILE with the flags for tables, or --from SOURCE.")
    elif from_.startswith(("pyg:", "ogb:")):
        built = graphfill.Graph.from_dataset(from_, **given)
    else:
        built = graphfill.Graph.from_npz(from_, **given)
    show(describe_graph(built.info()))


@app.command(sort_key=2)
def generate(
    graph: GraphUrl,
    /,
    *,
    nodes: int,
    edges: int,
    attributes: int,
    sparse: Switch = False,
    missing: float = 0.0,
    seed: int = 0,
    overwrite: Overwrite = False,
    layout: LayoutFlags = None,
    machines: MachineFlags = None,
) -> None:
    """Make a graph with heavy-tailed degrees, and attributes that follow its communities.

    Args:
        nodes: How many nodes.
        edges: How many undirected edges.
        attributes: The width of its one column.
        sparse: Make that column a set, and not a dense vector.
        missing: The share of nodes that have no attributes.
        seed: The same seed gives the same graph.
    """
    built = graphfill.Graph.generate(
        nodes,
        edges,
        attributes,
        sparse=sparse,
        missing=missing,
        seed=seed,
        out=graph,
        overwrite=overwrite,
        **settings(layout, machines),
    )
    show(describe_graph(built.info()))


@app.command(sort_key=3)
def partition(graph: GraphUrl, /, *, parts: int, machines: MachineFlags = None) -> None:
    """Partition a stored graph anew. Runs on the old partitions go on working.

    Args:
        parts: How many partitions: at least one for each worker that will train on it.
    """
    show(describe_graph(graphfill.Graph.open(graph).partition(parts, **settings(machines)).info()))


@app.command(sort_key=4)
def info(graph: GraphUrl, /, *, json: Switch = False, verify: bool = True) -> None:
    """Show a graph's counts, columns and partitions.

    Args:
        json: Print JSON.
        verify: Check every stored byte, which reads the whole graph.
    """
    opened = graphfill.Graph.open(graph)
    if verify:
        opened.verify()
    show(json_text.dumps(opened.info(), indent=2) if json else describe_graph(opened.info()))


@app.command(sort_key=5)
def train(
    graph: GraphUrl,
    /,
    *,
    out: str,
    overwrite: Overwrite = False,
    training: TrainFlags = None,
    resources: ResourceFlags = None,
    supervision: SupervisionFlags = None,
) -> None:
    """Train a model, and score it on held-out data.

    Args:
        out: The folder for the run. If this run was interrupted there, it resumes.
    """
    opened = graphfill.Graph.open(graph)  # before torch loads, so that a wrong path fails at once
    run = graphfill.train(
        opened, out=out, overwrite=overwrite, **settings(training, resources, supervision)
    )
    show(describe_run(run.config.model, run.metrics))


@app.command(sort_key=6)
def predict(
    run: str,
    /,
    *,
    out: str,
    graph: str | None = None,
    overwrite: Overwrite = False,
    options: PredictFlags = None,
    resources: ResourceFlags = None,
) -> None:
    """Write values for blank cells, labels, links or embeddings, under your own ids.

    Args:
        run: The folder of a finished run.
        out: A .csv, .parquet or .xlsx file. Several workers write Parquet as a folder of parts.
        graph: A newer graph with the same columns. Default: the one trained on.
    """
    given = settings(options, resources)
    rows = graphfill.Run.open(run).write_predictions(out, graph=graph, overwrite=overwrite, **given)
    why = "" if rows else ": nothing is blank, or nothing is likely enough"
    show(f"{rows:,} rows in {out}{why}")


@app.command(sort_key=7)
def report(run: str, /, *, graph: str | None = None, resources: ResourceFlags = None) -> None:
    """Write RUN/report.html: one page on a run, which needs no network.

    Args:
        run: The folder of a finished run.
        graph: Where its graph is, if that has moved.
    """
    out = f"{run.rstrip('/')}/report.html"
    graphfill.Run.open(run).report(out, graph=graph, **settings(resources))
    show(out)


app.command(operations.submit, sort_key=20)
app.command(operations.k8s, sort_key=21)
app.command(operations.scale, sort_key=22)


def run_command(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        return app(expand(arguments), exit_on_error=False, print_error=False) or 0
    except (CycloptsError, GraphfillError, OSError, MemoryError) as error:
        show(f"graphfill: {str(error) or 'Out of memory.'}", file=sys.stderr)
        if isinstance(error, Stalled):  # Python would wait for the thread that hangs
            (timer := threading.Timer(5, os._exit, [1])).daemon = True
            timer.start()
        return 2 if isinstance(error, CycloptsError | InputError) else 1


def main() -> None:
    notices = logging.getLogger("graphfill")
    notices.addHandler(logging.StreamHandler())
    notices.setLevel(logging.INFO)
    try:
        sys.exit(run_command(sys.argv[1:]))
    except Exception:  # a bug, or an error in a user's module: its message may quote data too
        show(traceback.format_exc(), end="", file=sys.stderr)
        sys.exit(1)
