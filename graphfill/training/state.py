"""Everything that changes while a model trains. A checkpoint is a copy of it."""

from __future__ import annotations

import copy
import math
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from graphfill.errors import InputError
from graphfill.models.objective import Objective
from graphfill.models.users import user_layers
from graphfill.runtime.process_group import ProcessGroup
from graphfill.training.checkpoints import Checkpoint
from graphfill.training.optimizer import Optimizer


@dataclass
class TrainingLog:
    """The step counts and the validation results so far."""

    steps: int = 0
    best_step: int = 0
    best_cost: float | None = None
    stale_validations: int = 0  # since the cost last fell enough
    final_loss: float | None = None
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry for each validation


class TrainState:
    """The weights, Adam's moments, the weights' moving average, and that average at its best."""

    def __init__(self, objective: Objective, process_group: ProcessGroup) -> None:
        self.model, self.process_group, self.log = (
            objective.model.train(),
            process_group,
            TrainingLog(),
        )
        self.optimizer, self._decay = Optimizer(objective.groups()), objective.average
        self._least_gain = objective.least_gain
        self.averaged = copy.deepcopy(self.model).eval()
        self.best: dict[str, Tensor] = {}
        self._weights = [*self.model.parameters()]
        self._averaged_weights = [*self.averaged.parameters()]
        # A user's module may update its buffers as it trains, as batch normalisation does, so the
        # copy needs them too. Ours are left alone: validation calibrates those on the copy itself.
        self._user_layers = [*zip(user_layers(self.model), user_layers(self.averaged))]

    @torch.no_grad()
    def advance(self) -> None:
        """Take an optimiser step, and update the moving average."""
        self.optimizer.step()
        steps = self.log.steps = self.log.steps + 1
        decay = min(self._decay, steps / (steps + 9))  # the first weights are soon forgotten
        get_ema_multi_avg_fn(decay)(self._averaged_weights, self._weights, None)
        for layer, copied in self._user_layers:
            # Looked up at each step, since a layer may assign a new tensor to a buffer's name.
            for name, buffer in layer.named_buffers(recurse=False, remove_duplicate=False):
                setattr(copied, name, buffer.clone())

    def record_validation(self, cost: float | None) -> None:
        """Keep the moving average as the best if its validation cost is the least yet, or None."""
        log = self.log
        least = math.inf if log.best_cost is None else log.best_cost
        improved = cost is None or cost + self._least_gain * abs(cost) < least
        log.stale_validations = 0 if improved else log.stale_validations + 1
        if cost is None or cost < least or not self.best:
            self.best = copy.deepcopy(self.averaged.state_dict())
            log.best_cost, log.best_step = cost, log.steps

    def is_finite(self) -> bool:
        return bool(torch.stack([weight.isfinite().all() for weight in self._weights]).all())

    def to_checkpoint(self) -> Checkpoint:
        """All workers must call it. They differ only in the state of dropout's generator."""
        parts: dict[str, dict] = {
            "model": self.model.state_dict(),
            "mean": self.averaged.state_dict(),
            "best": self.best,
            "adam": dict(enumerate(self.optimizer.tensors())),
            "random": dict(enumerate(self.process_group.all_gather(self._generator().get_state()))),
        }
        tensors = {f"{part}.{name}": t for part in parts for name, t in parts[part].items()}
        return Checkpoint(
            tensors, {"progress": asdict(self.log), "device": self.process_group.device.type}
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        self.log = TrainingLog(**checkpoint.metadata["progress"])
        self.best = checkpoint.with_prefix("best.")
        for model, part in ((self.model, "model."), (self.averaged, "mean.")):
            _load(model, checkpoint.with_prefix(part))
        for index, moment in enumerate(self.optimizer.tensors()):
            moment.copy_(checkpoint.tensors[f"adam.{index}"])
        generators = checkpoint.with_prefix("random.")
        if (len(generators), checkpoint.metadata["device"]) == (
            self.process_group.size,
            self.process_group.device.type,
        ):
            self._generator().set_state(generators[str(self.process_group.rank)])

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
