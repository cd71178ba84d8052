"""Everything that changes while a model trains. A checkpoint is a copy of it."""

from __future__ import annotations

import copy
import math
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from graphfill.errors import InputError
from graphfill.models.objective import Objective
from graphfill.models.users import user_layers
from graphfill.runtime.process_group import ProcessGroup
from graphfill.training.checkpoints import Snapshot
from graphfill.training.optimizer import Adam


@dataclass
class Trace:
    """How training has gone."""

    steps: int = 0
    best_step: int = 0
    best_cost: float | None = None
    stale: int = 0  # validations since the last gain
    final_loss: float | None = None
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry for each validation


class State:
    """The weights, Adam's moments, the weights' running mean, and that mean at its best."""

    def __init__(self, objective: Objective, process_group: ProcessGroup) -> None:
        self.model, self.process_group, self.trace = objective.model.train(), process_group, Trace()
        self.optimizer, self._decay = Adam(objective.groups()), objective.average
        self._least_gain = objective.least_gain
        self.averaged = copy.deepcopy(self.model).eval()
        self.best: dict[str, Tensor] = {}
        self._live = [*self.model.parameters()]
        self._mean = [*self.averaged.parameters()]
        # A user's module may update its buffers as it trains, as batch normalisation does, so the
        # copy needs them too. Ours are left alone: validation calibrates those on the copy itself.
        self._user_layers = [*zip(user_layers(self.model), user_layers(self.averaged))]

    @torch.no_grad()
    def advance(self) -> None:
        """Take a step along the gradients."""
        self.optimizer.step()
        steps = self.trace.steps = self.trace.steps + 1
        decay = min(self._decay, steps / (steps + 9))  # the first weights are soon forgotten
        torch._foreach_lerp_(self._mean, self._live, 1 - decay)  # type: ignore[arg-type]
        for layer, copied in self._user_layers:
            # Looked up at each step, since a layer may assign a new tensor to a buffer's name.
            for name, buffer in layer.named_buffers(recurse=False, remove_duplicate=False):
                setattr(copied, name, buffer.clone())

    def consider(self, cost: float | None) -> None:
        """Keep the running mean if this is the least cost yet, or if there is none."""
        trace = self.trace
        least = math.inf if trace.best_cost is None else trace.best_cost
        gained = cost is None or cost + self._least_gain * abs(cost) < least
        trace.stale = 0 if gained else trace.stale + 1
        if cost is None or cost < least or not self.best:
            self.best = copy.deepcopy(self.averaged.state_dict())
            trace.best_cost, trace.best_step = cost, trace.steps

    def is_finite(self) -> bool:
        return bool(torch.stack([weight.isfinite().all() for weight in self._live]).all())

    def snapshot(self) -> Snapshot:
        """All workers must call it. They differ only in the state of dropout's generator."""
        parts: dict[str, dict] = {
            "model": self.model.state_dict(),
            "mean": self.averaged.state_dict(),
            "best": self.best,
            "adam": dict(enumerate(self._moments())),
            "random": dict(enumerate(self.process_group.all_gather(self._generator().get_state()))),
        }
        tensors = {f"{part}.{name}": t for part, own in parts.items() for name, t in own.items()}
        return Snapshot(
            tensors, {"trace": asdict(self.trace), "device": self.process_group.device.type}
        )

    def restore(self, snapshot: Snapshot) -> None:
        self.trace = Trace(**snapshot.facts["trace"])
        self.best = snapshot.under("best.")
        for model, part in ((self.model, "model."), (self.averaged, "mean.")):
            _load(model, snapshot.under(part))
        for place, moment in enumerate(self._moments()):
            moment.copy_(snapshot.tensors[f"adam.{place}"])
        generators = snapshot.under("random.")
        if (len(generators), snapshot.facts["device"]) == (
            self.process_group.size,
            self.process_group.device.type,
        ):
            self._generator().set_state(generators[str(self.process_group.rank)])

    def _moments(self) -> list[Tensor]:
        return [tensor for moments in self.optimizer.state.values() for tensor in moments]

    def _generator(self) -> torch.Generator:
        if self.process_group.device.type == "cuda":
            return torch.cuda.default_generators[self.process_group.device.index or 0]
        return torch.default_generator


def _load(model: nn.Module, weights: dict[str, Tensor]) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The checkpoint no longer fits its model's class. Use a new --out. {error}"
        ) from None
