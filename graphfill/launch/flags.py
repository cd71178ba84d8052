"""The command line's application, and the groups of flags that commands share."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import App, Parameter

from graphfill.config import (
    Layout,
    Machines,
    PredictOptions,
    Resources,
    Supervision,
    TableOptions,
    TrainConfig,
)

app = App(
    name="graphfill",
    help="Fill in the missing attributes of a graph's nodes.\n\n"
    "Any command takes `--config FILE`: more flags, from TOML, YAML or JSON.",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    result_action="return_value",
)


def flat(group: str) -> Parameter:
    """Give each field of a dataclass a flag of its own."""
    return Parameter(name="*", group=group)


def settings(*groups: Any) -> dict[str, Any]:
    """The fields of the dataclasses for which any flag was given."""
    return {name: value for group in groups if group for name, value in asdict(group).items()}


Switch = Annotated[bool, Parameter(negative=())]
Overwrite = Annotated[Switch, Parameter(help="Replace what other inputs left there.")]
GraphUrl = Annotated[str, Parameter(help="The stored graph's folder or URL.")]
NodeTables = Annotated[list[str] | None, Parameter(consume_multiple=True)]
TableFlags = Annotated[TableOptions | None, flat("Tables")]
LayoutFlags = Annotated[Layout | None, flat("Storage")]
MachineFlags = Annotated[Machines | None, flat("Resources")]
ResourceFlags = Annotated[Resources | None, flat("Resources")]
TrainFlags = Annotated[TrainConfig | None, flat("Training")]
SupervisionFlags = Annotated[Supervision | None, flat("Checkpoints and metrics")]
PredictFlags = Annotated[PredictOptions | None, flat("Predictions")]
