"""The commands for running in production. Each imports what it needs only when it runs."""

import logging
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import graphfill
from graphfill.config import Machines, Resources, TrainConfig
from graphfill.errors import InputError
from graphfill.launch.config_file import expand
from graphfill.launch.flags import (
    GraphUrl,
    Overwrite,
    SupervisionFlags,
    TrainFlags,
    app,
    flat,
    settings,
)
from graphfill.launch.job_log import print_line
from graphfill.launch.pods import Pods
from graphfill.terminal import show

log = logging.getLogger("graphfill")
Arguments = Annotated[str, Parameter(help="After --, a graphfill command and its flags.")]
CREDENTIALS = re.compile(
    r"://[^/@\s]*:[^/@\s]*@|://\S*[?&][\w-]*(sig|token|key|secret|password)[\w-]*=", re.IGNORECASE
)


def submit(*command: Arguments, address: str, module: list[str] | None = None) -> int:
    """Run a command as a Ray job, follow its log, and exit with its status.

    Args:
        address: The URL of the cluster's dashboard. Its token comes from RAY_AUTH_TOKEN.
        module: A Python module or package to send along, beside graphfill and that of --model.
    """
    from graphfill.api.jobs import submit

    arguments, flags = _parse_remote_command(command)
    configs = [flag for flag in flags.values() if isinstance(flag, TrainConfig)]
    modules = [*(module or []), *filter(None, (config.user_module for config in configs))]
    return submit(address, ["-m", "graphfill.launch.as_job", *arguments], modules, print_line)


def k8s(*command: Arguments, pods: Annotated[Pods, flat("Pods")]) -> None:
    """Print the KubeRay manifests that run a command."""
    from graphfill.launch.manifests import manifests, to_yaml

    arguments, flags = _parse_remote_command(command)
    machines = next((flag for flag in flags.values() if isinstance(flag, Machines)), Machines())
    workers = machines.least_workers, machines.most_workers
    if arguments[0] == "scale":
        workers = (max(2, *_counts(flags["workers"])),) * 2
    if (machines.memory_bytes or 0) >= pods.memory_bytes:
        raise InputError(
            f"--memory {machines.memory} does not fit in a pod's "
            f"--memory {pods.memory}, before the --."
        )
    if isinstance(machines, Resources):
        if machines.device.startswith("cuda") and not pods.gpus:
            raise InputError("--device cuda needs --gpus 1, before the --.")
        if (machines.cpus or 0) > pods.cpu:
            raise InputError(f"--cpus {machines.cpus} is more than a pod's --cpu {pods.cpu}.")
    if not pods.schedule and any("{date}" in argument for argument in arguments):
        log.warning("{date} stays as it is written. Only --schedule fills it in.")
    paths = [*map(flags.get, ("graph", "run", "edges", "out")), *(flags.get("nodes") or ())]
    if local := [path for path in paths if path and "://" not in path]:
        log.warning(f"{local[0]} is a path inside the pods, and goes with them. Use a bucket.")
    show(to_yaml(manifests(pods, arguments, workers)), end="")


@dataclass(frozen=True, kw_only=True)
class WorkerResources(Resources):
    # `scale` has a --workers of its own.
    workers: Annotated[int | str, Parameter(parse=False)] = 1


def scale(
    graph: GraphUrl,
    /,
    *,
    workers: str,
    out: str,
    mode: Literal["strong", "weak"] = "strong",
    repeats: int = 3,
    overwrite: Overwrite = False,
    training: TrainFlags = None,
    resources: Annotated[WorkerResources | None, flat("Resources")] = None,
    supervision: SupervisionFlags = None,
) -> None:
    """Time training on more and more workers, and project to 64.

    Args:
        workers: The counts to try, such as 1,2,4. Each worker has --cpus cores: by default one.
        out: The folder for the table, the plot and scale.json.
        mode: Strong keeps --batch-size over all workers, and weak gives that to each.
        repeats: Runs for each count. Each takes --max-steps: by default 50.
    """
    from graphfill.runtime.files.location import Location

    given = settings(training, resources, supervision) | {"workers": _counts(workers)}
    graphfill.scale(graph, out=out, mode=mode, repeats=repeats, overwrite=overwrite, **given)
    show((Location.of(out) / "scale.md").read_bytes().decode(), end="")


def _counts(text: str) -> list[int]:
    if not re.fullmatch(r"\d+(, ?\d+)*", text):
        raise InputError(
            f"--workers takes counts with commas between, such as 1,2,4, not {text!r}."
        )
    return [int(count) for count in text.split(",")]


def _parse_remote_command(command: tuple[str, ...]) -> tuple[list[str], dict[str, Any]]:
    """Parse a command that will run elsewhere, so that a mistake in it shows before it is sent."""
    arguments = expand(list(command[command[:1] == ("graphfill",) :]))
    if not arguments or arguments[0] in ("submit", "k8s") or arguments[0].startswith("-"):
        raise InputError("Give the command to run after --, as in `-- train GRAPH --out RUN`.")
    if any(map(CREDENTIALS.search, arguments)):
        raise InputError(
            "A URL in the command holds credentials. Give them through the environment."
        )
    _, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
    for flags in bound.arguments.values():
        if isinstance(flags, TrainConfig):
            from graphfill.models.registry import model_type

            model_type(flags)
    return arguments, dict(bound.arguments)
