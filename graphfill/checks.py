"""Reading and checking the values of settings, however they were given."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from numbers import Real
from typing import Any, Literal, get_args, get_origin, get_type_hints

from graphfill.errors import InputError

# These may also be set as GRAPHFILL_CACHE_DIR and so on, as a cluster's operator would.
FROM_ENVIRONMENT = {
    "memory": str,
    "cache_dir": str,
    "cache_size": str,
    "cpus": int,
    "device": str,
    "metrics_port": int,
    "metrics_host": str,
}
LIMITS = {
    "seed": (0, 2**63 - 1),
    "epochs": (1, math.inf),
    "max_steps": (1, math.inf),
    "patience": (0, math.inf),
    "batch_size": (1, 2**24),
    "walks": (1, 8192),
    "context": (1, 4096),
    "hidden": (1, 16384),
    "dropout": (0, 0.99),
    "learning_rate": (0, 10),
    **dict.fromkeys(["self_weight", "cross_weight", "adversary_weight"], (0, 10**6)),
    **dict.fromkeys(["supervised_weight", "auto_weight", "reg_weight"], (0, 10**6)),
    "parts": (1, 4096),
    "cpus": (1, 1024),
    "checkpoint_every": (0, math.inf),
    "max_failures": (0, 10**6),
    "stall_timeout": (1, math.inf),
    "metrics_port": (1, 65535),
    "top": (1, math.inf),
    "min_score": (0, 1),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def divide(settings: Mapping[str, Any], *groups: type) -> list[Any]:
    """Build each dataclass from the keyword arguments that belong to it."""
    names = [[item.name for item in fields(group)] for group in groups]
    if unknown := set(settings).difference(*names):
        known = ", ".join(name for group in names for name in group)
        raise InputError(f"There is no setting {min(unknown)!r}. There are: {known}.")
    return [
        group(**{name: settings[name] for name in members if name in settings})
        for group, members in zip(groups, names)
    ]


def from_environment(settings: Any) -> None:
    for name, convert in FROM_ENVIRONMENT.items():
        text = os.environ.get(variable := f"GRAPHFILL_{name.upper()}")
        if text and getattr(settings, name, 0) in (None, ""):
            try:
                object.__setattr__(settings, name, convert(text))
            except ValueError:
                raise InputError(f"{variable} takes a whole number, not {text!r}.") from None


def check_fields(settings: Any) -> None:
    for name, hint in get_type_hints(type(settings)).items():
        if (value := getattr(settings, name)) is None and type(None) in get_args(hint):
            continue
        base = get_args(hint)[0] if type(None) in get_args(hint) else hint
        if get_origin(base) is Literal and value not in get_args(base):
            raise InputError(f"{flag(name)} takes {', '.join(get_args(base))}, not {value!r}.")
        if name in LIMITS:
            low, high = LIMITS[name]
            in_range = isinstance(value, Real) and low <= float(value) <= high
            if not in_range or (base is int and value % 1):
                noun = "a whole number" if base is int else "a number"
                allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
                raise InputError(f"{flag(name)} takes {noun} {allowed}, not {value!r}.")
            object.__setattr__(settings, name, base(value))


def size_of(name: str, value: str | int | None) -> int | None:
    """Bytes. As in Kubernetes, GB and G are powers of ten, and GiB and Gi of two."""
    if value is None:
        return None
    if isinstance(value, int) and value >= 0:
        return value
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([kmgt])(i?)b?|b)|0", str(value).lower())
    if not found:
        raise InputError(f"{flag(name)} takes a size with its unit, such as 2GB, not {value!r}.")
    number, prefix, binary = found.groups()
    return int(float(number or 0) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def listed(value: str | Sequence[str] | Mapping[str, str]) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    return [value] if isinstance(value, str) else list(value)


def commas[Number: (int, float)](
    name: str, value: str | Sequence[float], number: Callable[[Any], Number]
) -> str:
    """One spelling for a list of numbers, given as text or as a sequence."""
    try:
        items = value.split(",") if isinstance(value, str) else value
        return ",".join(str(number(item)) for item in items)
    except (TypeError, ValueError):
        raise InputError(
            f"{flag(name)} takes numbers with commas between, not {value!r}."
        ) from None
