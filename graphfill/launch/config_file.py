"""`--config FILE`: flags from a TOML, YAML or JSON file."""

from __future__ import annotations

import tomllib
from typing import Any

from graphfill.checks import flag
from graphfill.errors import InputError

JOINED = {"--fanout", "--split", "--workers"}  # a list is one value here, and elsewhere several


def expand(arguments: list[str]) -> list[str]:
    """The arguments with `--config` replaced by those of its flags that are not given too."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    names = [argument.partition("=")[0] for argument in arguments[:end]]
    if "--config" not in names:
        return arguments
    at = names.index("--config")
    _, joined, file = arguments[at].partition("=")
    if not joined and at + 1 == end:
        raise InputError("--config needs a file.")
    flags = [
        argument
        for name, value in _read(file if joined else arguments[at + 1]).items()
        if flag(str(name)) not in names
        for argument in _as_flags(flag(str(name)), value)
    ]
    return [*arguments[:at], *flags, *arguments[at + 2 - len(joined) :]]


def _read(url: str) -> dict[str, Any]:
    import yaml

    from graphfill.runtime.files.location import Location

    try:
        text = Location.of(url).read_bytes().decode("utf-8-sig")
        # YAML's own typing would read 1:4 as 64, and `no` as false. Flags are text anyway.
        settings = (
            tomllib.loads(text) if url.endswith(".toml") else yaml.load(text, yaml.BaseLoader)
        )
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {url}: {' '.join(str(error).split())}") from None
    if not isinstance(settings or {}, dict):
        raise InputError(f"{url} must map each flag's name to its value, as in `hidden: 128`.")
    return settings or {}


def _as_flags(name: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    values = [str(item) for item in (value if isinstance(value, list) else [value])]
    return [
        f"{name}={item}"
        for item in ([",".join(values)] if name in JOINED else values)
        if item != "null"
    ]
