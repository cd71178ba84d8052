"""Every setting, with its default and its meaning. The command line's flags derive from these."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from graphfill.checks import check_fields, commas, flag, from_environment, listed, size_of
from graphfill.errors import InputError

DEFAULT_MODELS = {"complete": "sat", "classify": "api-gnn", "link": "api-gnn"}
# Settings that only some tasks take. `models.registry` checks those that only some models take.
TASKS_OF_SETTING = {
    "fill": ["complete"],
    "split_column": ["complete", "classify"],
    "split_time": ["link"],
    "supervised_weight": ["classify", "link"],
}
MAX_WORKERS = 4096
DEFAULT_SPLIT = "0.8,0.1,0.1"


def parse_fanouts(text: str | None) -> list[int]:
    return [int(count) for count in text.split(",")] if text else []


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read tables. A column is named, or given by its position from 0."""

    source: str | None = None
    """The edge table's column of sources. Default: the first."""
    target: str | None = None
    """The edge table's column of targets. Default: the second."""
    id: str | None = None
    """The node tables' column of ids. Default: the first."""
    weight: str | None = None
    """The edge table's column of weights. Neighbours are sampled in proportion to them."""
    time: str | None = None
    """The edge table's column of times, as numbers or dates, for --split-time."""
    directed: bool = False
    """An edge leads from its source to its target, and a node learns from its sources."""
    node_values: list[str] = field(default_factory=list)
    """NAME=FILE: a set column, from a table with a row for each id and value. May be repeated."""
    label: str | None = None
    """The column of labels, which is never an input."""
    ignore: list[str] = field(default_factory=list)
    """A column to leave out. May be repeated."""
    kind: list[str] = field(default_factory=list)
    """COL=KIND, where the kind is number, timestamp, category, set, vector or text. May be
    repeated."""
    header: bool | None = None
    """Whether text files start with the columns' names. Default: told from the first row."""
    separator: str | None = None
    """What separates the columns, in the text files whose first row has it; `tab` for a tab.
    Default: found in each file."""
    list_separator: str | None = None
    """What separates the items of a list within a cell."""
    na: list[str] = field(default_factory=list)
    """Text that marks a blank cell. May be repeated."""

    def __post_init__(self) -> None:
        for name in ("ignore", "kind", "na", "node_values"):
            object.__setattr__(self, name, listed(getattr(self, name)))
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if (mark := self.separator) is not None and (
            not 1 <= len(mark.encode()) <= 4 or set(mark) & set('"\\\r\n')
        ):
            raise InputError(
                f"--separator takes 1 to 4 bytes, and no quote, backslash or line end: {mark!r}."
            )
        for pair in self.node_values:
            if not all(pair.partition("=")):
                raise InputError(f"--node-values takes NAME=FILE, not {pair!r}.")
        for pair in self.kind:
            if "=" not in pair:
                raise InputError(f"--kind takes COL=KIND, not {pair!r}.")

    @property
    def kinds(self) -> dict[str, str]:
        return dict(pair.rsplit("=", 1) for pair in self.kind)


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """What to train. These settings decide the result. The model fills in those left out."""

    task: Literal["complete", "classify", "link"] = "complete"
    """Fill blank cells, predict labels, or predict edges."""
    model: str = ""
    """To complete: sat (default), popular, neighbor-mean or propagation. To classify or link:
    api-gnn (default), sat, mlp, gcn, sage, gat, or package.module:Class for a PyG module."""
    variant: Literal["a-gnn", "t-gnn", "ap-gnn"] | None = None
    """API-GNN without its topology module, its attribute attention, or its early interaction."""
    encoder: Literal["walk", "gcn", "sage", "gat"] | None = None
    """SAT's structure encoder. Default: walk, or gcn with --preset paper."""
    preset: Literal["tuned", "paper"] = "tuned"
    """The tuned losses and settings, or the paper's."""
    fill: list[str] = field(default_factory=list)
    """A column to complete. May be repeated. Default: every number, category and set."""
    split: str | None = None
    """Fractions of the known nodes, labels or edges for training, validation and test.
    Default: a data set's official split, or else 0.8,0.1,0.1."""
    split_column: str | None = None
    """A column that says train, validation or test for each node. It is not an input."""
    split_time: bool = False
    """Train on the earliest edges, and test on the latest. The graph needs --time."""
    seed: int = 0
    """Decides the split, the first weights and every sample."""
    epochs: int | None = None
    """Stop after this many passes over the training nodes or edges."""
    max_steps: int | None = None
    """Stop after this many steps."""
    patience: int | None = None
    """Stop after this many validations without gain. 0 turns early stopping off."""
    batch_size: int | None = None
    """Seeds per step, over all workers."""
    fanout: str | None = None
    """Neighbours sampled per layer from the seeds outward, as in 15,10,5. -1 takes all, and a
    list that starts with it needs an equals sign: --fanout=-1,10."""
    sampler: Literal["native", "labor", "pyg"] = "native"
    """Who samples neighbours in training: graphfill; graphfill with LABOR-0, which touches fewer
    nodes; or pyg-lib or torch-sparse."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the matrix products in training steps. A processor without bfloat16 keeps to float32."""
    walks: int | None = None
    """Random walks from each node."""
    context: int | None = None
    """How many of the nodes that the walks visit are kept."""
    hidden: int | None = None
    """Width of the hidden layers."""
    dropout: float | None = None
    """Fraction of units dropped in training."""
    learning_rate: float | None = None
    """Adam's step size."""
    self_weight: float | None = None
    """Weight of SAT's self-reconstruction terms. 0 is the paper's 'no self'."""
    cross_weight: float | None = None
    """Weight of SAT's cross-reconstruction terms, the paper's lambda_c. 0 is 'no cross'."""
    adversary_weight: float | None = None
    """Weight of SAT's adversarial terms. 0 is 'no adver'."""
    supervised_weight: float | None = None
    """Weight of the loss on labels or links."""
    auto_weight: float | None = None
    """Weight of API-GNN's auto-encoder term."""
    reg_weight: float | None = None
    """Weight of API-GNN's term on the size of its weights."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "fill", listed(self.fill))
        if self.split is not None:
            object.__setattr__(self, "split", commas("split", self.split, float))
        if self.fanout is not None:
            object.__setattr__(self, "fanout", commas("fanout", self.fanout, int))
            if not all(count == -1 or 0 < count < 2**31 for count in self.fanouts):
                raise InputError(f"--fanout takes positive counts or -1, not {self.fanout}.")
        fractions = self.fractions
        if len(fractions) != 3 or not (
            min(fractions) >= 0 and fractions[0] > 0 and sum(fractions) < 1.0001
        ):
            raise InputError(
                "--split takes three fractions that add up to at most 1, the first above 0, "
                f"such as 0.8,0.1,0.1. It was {self.split}."
            )
        check_fields(self)
        model: str | type = self.model or DEFAULT_MODELS[self.task]
        name = f"{model.__module__}:{model.__name__}" if isinstance(model, type) else str(model)
        object.__setattr__(self, "model", name)
        if self.split and self.split_column:
            raise InputError("Give either --split or --split-column.")
        for name, tasks in TASKS_OF_SETTING.items():
            if self.is_given(name) and self.task not in tasks:
                raise InputError(f"{flag(name)} applies only to --task {' or '.join(tasks)}.")

    def is_given(self, name: str) -> bool:
        value = getattr(self, name)
        return value not in (None, []) and value is not False

    @property
    def user_module(self) -> str | None:
        """The Python module, if --model names a user's class as `package.module:Class`."""
        found = re.fullmatch(r"([\w.]+):\w+", self.model)
        return found[1] if found else None

    @property
    def fractions(self) -> list[float]:
        return [float(text) for text in (self.split or DEFAULT_SPLIT).split(",")]

    @property
    def fanouts(self) -> list[int]:
        return parse_fanouts(self.fanout)

    def with_defaults(self, defaults: Mapping[str, Any]) -> TrainConfig:
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})

    def differences(self, other: TrainConfig) -> list[str]:
        """The flags on which the two disagree."""
        return [flag(name) for name, value in asdict(self).items() if value != getattr(other, name)]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a graph is stored."""

    parts: int = 1
    """How many partitions: at least one for each worker that will train on it."""
    dtype: Literal["float32", "float16", "int8"] = "float32"
    """How dense vectors are stored. The narrow types take a half or a quarter of the space."""

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(frozen=True, kw_only=True)
class Machines:
    """Where to work. These settings change the speed, and not the result."""

    workers: int | str = 1
    """One works in this process. More start a private Ray, or use --address. With MIN:MAX, a run
    takes as many as the cluster has, and goes on when some are lost."""
    address: str | None = None
    """A running Ray cluster. Default: RAY_ADDRESS."""
    memory: str | None = None
    """Each worker's budget for graph data, such as 2GB. Default: at most half of the machine's."""
    cache_dir: str | None = None
    """Local disk for blocks, data past --memory, and downloads. Default: ~/.cache/graphfill."""
    cache_size: str | None = None
    """The most that blocks and packs take in --cache-dir. Default: half of the free space."""

    def __post_init__(self) -> None:
        from_environment(self)
        check_fields(self)
        found = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", str(self.workers))
        if not (found and 1 <= self.least_workers <= self.most_workers <= MAX_WORKERS):
            raise InputError(
                f"--workers takes a whole number from 1 to {MAX_WORKERS}, or MIN:MAX with the "
                f"lower first, not {self.workers!r}."
            )
        if self.cache_dir is not None:
            object.__setattr__(self, "cache_dir", str(self.cache_dir))
        memory, _ = self.memory_bytes, self.cache_bytes
        if memory == 0:
            raise InputError("--memory cannot be 0.")

    @property
    def least_workers(self) -> int:
        return int(str(self.workers).partition(":")[0])

    @property
    def most_workers(self) -> int:
        return int(str(self.workers).rpartition(":")[2])

    @property
    def memory_bytes(self) -> int | None:
        return size_of("memory", self.memory)

    @property
    def cache_bytes(self) -> int | None:
        return size_of("cache_size", self.cache_size)


@dataclass(frozen=True, kw_only=True)
class Resources(Machines):
    """Where to run a model."""

    device: str = ""
    """cpu, cuda, cuda:N, or by default auto, for a GPU if each worker can have one."""
    cpus: int | None = None
    """Cores for each worker. Default: an even part of this machine's, or on a cluster one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "device", self.device or "auto")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InputError(f"--device takes auto, cpu, cuda or cuda:N, not {self.device!r}.")
        if ":" in self.device and self.most_workers > 1:
            raise InputError("Several workers cannot share one --device. Use --device cuda.")

    @property
    def all_cpus(self) -> int:
        return self.most_workers * (self.cpus or 1)


@dataclass(frozen=True, kw_only=True)
class Supervision:
    """How a run is watched and kept going. These settings do not change the result."""

    checkpoint_every: float = 60
    """Seconds between checkpoints. 0 is after every step, and inf only on SIGTERM."""
    max_failures: int = 3
    """How often several workers may start again after one is lost."""
    stall_timeout: float = 600
    """Seconds without progress after which a worker counts as hung, and the run stops."""
    metrics_port: int | None = None
    """Each worker serves Prometheus metrics at this port plus its rank on its machine."""
    metrics_host: str = ""
    """The address that they are served on. Default: 127.0.0.1. 0.0.0.0 is every address."""

    def __post_init__(self) -> None:
        from_environment(self)
        check_fields(self)
        object.__setattr__(self, "metrics_host", self.metrics_host or "127.0.0.1")

    @property
    def collective_timeout(self) -> int:
        """Seconds that a worker waits for the others. The stall is reported well before that."""
        half_an_hour, a_week = 1800, 7 * 86400
        return int(min(max(half_an_hour, 2 * self.stall_timeout), a_week))


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """What to predict."""

    top: int = 10
    """How many values to give for each blank cell, or new neighbours for each node."""
    min_score: float = 0.0
    """Leave out values that are less likely than this."""
    ids: str | None = None
    """A table whose first column lists the nodes to predict for. Default: all."""
    pairs: str | None = None
    """For a link run: a table whose first two columns are the pairs to score."""
    embeddings: bool = False
    """Write each node's embedding instead."""
    filled: bool = False
    """Write the node table instead, with its blanks filled."""

    def __post_init__(self) -> None:
        check_fields(self)
        if self.pairs is not None and (self.ids is not None or self.embeddings):
            raise InputError("--pairs goes with neither --ids nor --embeddings.")
        if self.filled and (self.ids is not None or self.embeddings):
            raise InputError("--filled writes the whole table, without --ids or --embeddings.")
