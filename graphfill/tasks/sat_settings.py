"""SAT's defaults, for every task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.types import column_type
from graphfill.models.sat.model import SatSettings
from graphfill.store.columns import Column

PRESETS: dict[str, dict[str, Any]] = {
    "tuned": {
        "encoder": "walk",
        "hidden": 128,
        "dropout": 0.5,
        "learning_rate": 0.003,
        "self_weight": 0.03,
        "cross_weight": 1.0,
        "adversary_weight": 0.001,
        "epochs": 300,
        "patience": 5,
    },
    "paper": {
        "encoder": "gcn",
        "hidden": 200,
        "dropout": 0.5,
        "learning_rate": 0.001,
        "self_weight": 1.0,
        "cross_weight": 10.0,
        "adversary_weight": 1.0,
        "batch_size": 256,
        "epochs": 1000,
        "patience": 40,
    },
}
SMALL_GRAPH = 30_000  # nodes; up to here, longer contexts cost seconds at most
LARGE_GRAPH = 300_000  # past here, walks miss the processor's caches, and would be most of a step
# Each column weighs the whole context for itself, so with more than this it is kept short. That is
# not done where all are sets, whose rare values only a long context recalls.
FEW_COLUMNS = 2
TABLE_DEFAULTS = {"fanout": "10,10", "patience": 40}
TABLE_BYTES = 4 << 30  # for the row per node, its gradient and Adam's two moments


def sat_defaults(config: TrainConfig, nodes: int, columns: Sequence[Column] = ()) -> dict[str, Any]:
    defaults = PRESETS[config.preset]
    if (config.encoder or defaults["encoder"]) == "walk":
        if config.preset == "paper":
            raise InputError("--preset paper takes --encoder gcn, sage or gat, not walk.")
        if config.fanout:
            raise InputError("With SAT, --fanout applies only to --encoder gcn, sage or gat.")
        if config.task != "complete":  # no rare values are to be recalled, so short contexts do
            return defaults | {"walks": 256, "context": 48, "cross_weight": 0.1}
        if len(columns) > FEW_COLUMNS and not all(
            column_type(c.kind).wants_long_context for c in columns
        ):
            return defaults | (
                {"walks": 512, "context": 64}
                if nodes <= SMALL_GRAPH
                else {"walks": 128, "context": 32}
            )
        if nodes > LARGE_GRAPH:
            return defaults | {"walks": 256, "context": 64}
        effort = 2 if nodes <= SMALL_GRAPH else 1
        return defaults | {"walks": 1024 * effort, "context": 128 * effort}
    if config.walks or config.context:
        raise InputError("--walks and --context apply only to --encoder walk.")
    if (size := 16 * nodes * (config.hidden or defaults["hidden"])) > TABLE_BYTES:
        raise InputError(
            f"A learned row for each of {nodes:,} nodes needs {size / 2**30:.1f} GiB on every "
            f"worker, and the limit is {TABLE_BYTES >> 30}. Use --encoder walk."
        )
    return defaults | TABLE_DEFAULTS


def sat_settings(config: Any, own: bool = False, wide: Sequence[int] = ()) -> SatSettings:
    """From a `TrainConfig` whose defaults are filled in."""
    return SatSettings(
        encoder=config.encoder,
        paper=config.preset == "paper",
        evidence=config.encoder == "walk" and config.task == "complete",
        depth=len(config.fanouts),
        hidden=config.hidden,
        dropout=config.dropout,
        self_weight=config.self_weight,
        cross_weight=config.cross_weight,
        adversary_weight=config.adversary_weight,
        uses_row_features=own,
        wide=wide,
        context=config.context or 0,
    )
