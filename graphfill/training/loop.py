"""The training loop. Every model goes through it, alone or under DDP."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from graphfill.config import TrainConfig
from graphfill.errors import GraphfillError
from graphfill.models.tiles import in_bfloat16
from graphfill.store.cache import Traffic
from graphfill.store.prefetch import prefetch
from graphfill.tasks.base import Objective
from graphfill.tasks.team import Team
from graphfill.training.optimizer import Adam

WARM_UP_STEPS = 2  # left out of the throughput: they compile kernels and fill caches
VALIDATE_EVERY = (20, 100)  # once an epoch, within these numbers of steps
LEAST_GAIN = 1e-4  # the share by which the cost must fall for patience to start over


@dataclass(frozen=True)
class Progress:
    step: int
    last_step: int  # unless early stopping comes first
    note: str


@dataclass
class Trace:
    """How training went."""

    steps: int = 0
    best_step: int = 0
    first_step_at: float | None = None  # seconds since 1970
    final_loss: float | None = None
    seeds_per_s: float = 0.0
    edges_per_s: float = 0.0
    remote_bytes_per_step: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry for each validation


def fit(
    objective: Objective,
    config: TrainConfig,
    team: Team,
    traffic: Traffic,
    report: Callable[[Progress], None],
) -> Trace:
    """Train `objective.model`, and leave it with the weights that validated best."""
    model, optimizer = objective.model.train(), Adam(objective.groups())
    forward = model
    if team.size > 1:  # only a user's own module can have weights that no term reaches
        unused = ":" in config.model
        forward = DistributedDataParallel(
            model, broadcast_buffers=False, find_unused_parameters=unused
        )
    best = _BestWeights(model, objective.average)
    assert config.epochs
    last_step = min(config.epochs * objective.steps_per_epoch, config.max_steps or 2**62)
    interval = min(max(objective.steps_per_epoch, VALIDATE_EVERY[0]), VALIDATE_EVERY[1])
    trace, meter, note = Trace(), _Meter(team, traffic), ""

    with closing(prefetch(objective.step, range(last_step), team.loader_threads)) as steps:
        for trace.steps, step in enumerate(steps, 1):
            trace.first_step_at = trace.first_step_at or time.time()
            with in_bfloat16() if config.precision == "bfloat16" else nullcontext():
                terms = forward(step.batch)
                # The terms are already over global counts, and DDP averages the gradients.
                (torch.stack(list(terms.values())).sum() * team.size).backward()
            optimizer.step()
            best.follow(trace.steps)
            meter.count(step.seeds, step.edges)
            if trace.steps == WARM_UP_STEPS < last_step:
                meter = _Meter(team, traffic)

            if trace.steps % interval == 0 or trace.steps == last_step:
                meter.pause()
                losses = _total(terms, team, trace.steps)
                figures = objective.validate(best.averaged)
                best.consider(figures.get("cost"), trace.steps)
                trace.final_loss = sum(losses.values())
                trace.history.append({"step": trace.steps, "loss": losses, "validation": figures})
                note = f"loss {trace.final_loss:.4f}, best step {best.step}"
                meter.resume()
                if config.patience and best.stale >= config.patience:
                    break
            report(Progress(trace.steps, last_step, note))

    model.load_state_dict(best.state)
    trace.best_step = best.step
    trace.seeds_per_s, trace.edges_per_s, trace.remote_bytes_per_step = meter.rates()
    return trace


def _total(terms: dict[str, Tensor], team: Team, step: int) -> dict[str, float]:
    shares = team.gather({name: term.item() for name, term in terms.items()})
    totals = {name: sum(share[name] for share in shares) for name in terms}
    if broken := [name for name, total in totals.items() if not math.isfinite(total)]:
        raise GraphfillError(
            f"The loss term {broken[0]} is not finite at step {step}. Lower --learning-rate."
        )
    return totals


class _BestWeights:
    """A running mean of the weights, and its state when validation was best."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.averaged, self.decay = copy.deepcopy(model).eval(), decay
        self._live, self._mean = [*model.parameters()], [*self.averaged.parameters()]
        # A user's batch normalisation keeps statistics, which the copy needs too.
        self._statistics = [
            (own, copied)
            for (name, own), copied in zip(model.named_buffers(), self.averaged.buffers())
            if ".running_" in name
        ]
        self.state: dict[str, Tensor] = {}
        self.cost, self.step, self.stale = math.inf, 0, 0

    @torch.no_grad()
    def follow(self, step: int) -> None:
        decay = min(self.decay, step / (step + 9))  # the first weights are soon forgotten
        torch._foreach_lerp_(self._mean, self._live, 1 - decay)  # type: ignore[arg-type]
        for own, copied in self._statistics:
            copied.copy_(own)

    def consider(self, cost: float | None, step: int) -> None:
        gained = cost is None or cost + LEAST_GAIN * abs(cost) < self.cost
        self.stale = 0 if gained else self.stale + 1
        if cost is None or cost < self.cost or not self.state:
            self.state = copy.deepcopy(self.averaged.state_dict())
            self.cost, self.step = math.inf if cost is None else cost, step


class _Meter:
    """Work over the wall clock, less the time spent validating."""

    def __init__(self, team: Team, traffic: Traffic) -> None:
        self.team, self.traffic, self.seconds = team, traffic, 0.0
        self.steps = self.seeds = self.edges = self.remote = 0
        self.resume()

    def count(self, seeds: int, edges: int) -> None:
        self.steps += 1
        self.seeds += seeds
        self.edges += edges

    def resume(self) -> None:
        self._since, self._read = self._now(), self.traffic.bytes["remote"]

    def pause(self) -> None:
        self.seconds += self._now() - self._since
        self.remote += self.traffic.bytes["remote"] - self._read

    def rates(self) -> tuple[float, float, float]:
        own = self.seeds, self.edges, self.remote, self.seconds
        seeds, edges, remote, seconds = zip(*self.team.gather(own))
        return sum(seeds) / max(seconds), sum(edges) / max(seconds), sum(remote) / self.steps

    def _now(self) -> float:
        if self.team.device.type == "cuda":
            torch.cuda.synchronize(self.team.device)
        return time.perf_counter()
