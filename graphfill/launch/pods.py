"""The flags of `graphfill k8s`. KubeRay's schemas let much through that would fail only once the
operator makes pods, so it is checked here."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from graphfill.checks import flag, size_of
from graphfill.errors import InputError

WORD = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
NAME = rf"(?=.{{1,253}}$){WORD}(\.{WORD})*"
VALUE = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
KEY = rf"({WORD}(\.{WORD})*/)?{VALUE}"
TOLERATION = (
    rf"(?P<key>{KEY})(=(?P<value>{VALUE}))?(:(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?"
)
QUANTITY = r"[1-9]\d*(\.\d+)?[MGT]i?"
LONGEST_NAME = 47  # KubeRay's limit
STAMP = "-%y%m%d-%H%M"  # what a schedule adds to the name
PATTERNS = {
    "image": (r"\w[-\w.:/@]*", "an image, such as graphfill:0.2"),
    "name": (
        r"[a-z]([-a-z0-9]*[a-z0-9])?",
        "lower-case letters, digits and hyphens, from a letter",
    ),
    "namespace": (WORD, "lower-case letters, digits and hyphens"),
    "memory": (QUANTITY, "a size such as 16Gi"),
    "cache_volume": (QUANTITY, "a size such as 100Gi"),
    "storage_class": (NAME, "a storage class's name"),
    "service_account": (NAME, "a service account's name"),
    "secret": (NAME, "the name of a secret, and never its value"),
    "node_selector": (rf"{KEY}=({VALUE})?", "KEY=VALUE"),
    "toleration": (
        TOLERATION,
        "KEY, KEY=VALUE, and either with :NoSchedule, :PreferNoSchedule or :NoExecute",
    ),
    "schedule": (r"@[a-z]+|[-\w*/,?]+( [-\w*/,?]+){4}", "five fields of cron, such as '0 2 * * *'"),
}


@dataclass(frozen=True, kw_only=True)
class Pods:
    """Each worker gets a pod."""

    image: str
    """An image built from k8s/Dockerfile."""
    name: str = "graphfill"
    """Of the job."""
    namespace: str | None = None
    """Default: kubectl's."""
    gpus: int = 0
    """For each worker: 0 or 1."""
    cpu: int = 4
    """Cores for each worker."""
    memory: str = "16Gi"
    """For each pod. Half of it is the budget for graph data."""
    cache_volume: str = "100Gi"
    """Each pod's disk for cached blocks and working data."""
    storage_class: str | None = None
    """Make that disk a volume of this class. Default: the node's own disk."""
    service_account: str | None = None
    """For the pods, such as one that may read the bucket."""
    secret: list[str] = field(default_factory=list)
    """The name of a secret whose keys become environment variables. May be repeated."""
    node_selector: list[str] = field(default_factory=list)
    """KEY=VALUE, for the workers. May be repeated."""
    toleration: list[str] = field(default_factory=list)
    """KEY=VALUE:EFFECT, for the workers. The value and the effect are optional. May be repeated."""
    schedule: str | None = None
    """Run on this cron schedule, in UTC. {date} in the command becomes each run's date."""
    cluster: bool = False
    """Print a standing RayCluster, of the size that the command needs, for `graphfill submit`."""
    monitoring: bool = False
    """Also print a PodMonitor and alert rules, which need the Prometheus operator."""

    def __post_init__(self) -> None:
        for name in ("memory", "cache_volume"):  # 8GB, as the other commands take it, is 8G here
            object.__setattr__(self, name, getattr(self, name).removesuffix("B"))
        for name, (pattern, wanted) in PATTERNS.items():
            given = getattr(self, name)
            for value in given if isinstance(given, list) else [given] * (given is not None):
                if not re.fullmatch(pattern, value, re.ASCII):
                    # What was given for a secret's name may be the secret.
                    instead = "" if name == "secret" else f", not {value!r}"
                    raise InputError(f"{flag(name)} takes {wanted}{instead}.")
        if len(self.name) > (most := LONGEST_NAME - len(STAMP) * bool(self.schedule)):
            raise InputError(
                f"--name has {len(self.name)} characters, and KubeRay leaves room for {most}."
            )
        if self.gpus not in (0, 1):
            raise InputError(
                "--gpus takes 0 or 1: each worker uses one. For more, raise --workers."
            )
        if self.cpu < 1 or self.shared_memory < 200 << 20:
            raise InputError("A pod needs at least --cpu 1 and --memory 2Gi.")
        if self.cluster and self.schedule:
            raise InputError("Give either --cluster or --schedule.")

    @property
    def memory_bytes(self) -> int:
        return size_of("memory", self.memory) or 0

    @property
    def shared_memory(self) -> int:
        """For Ray's object store."""
        return self.memory_bytes // 8

    @property
    def cache_bytes(self) -> int:
        return size_of("cache_volume", self.cache_volume) or 0

    @property
    def selectors(self) -> dict[str, str]:
        return dict(pair.split("=") for pair in self.node_selector)

    @property
    def tolerations(self) -> list[dict[str, str]]:
        given = self.toleration + ["nvidia.com/gpu:NoSchedule"] * self.gpus
        parts = (found.groupdict() for text in given if (found := re.fullmatch(TOLERATION, text)))
        return [
            {"operator": "Equal" if part["value"] else "Exists"}
            | {k: v for k, v in part.items() if v}
            for part in parts
        ]
