"""What the training loop asks of a network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

Losses = dict[str, Tensor]  # one worker's part of each weighted term. Their sum is minimised.
BLEND_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)  # for a learned correction; validation picks one


@dataclass(frozen=True)
class Step:
    """One worker's input to one step."""

    batch: object  # the record that `Objective.model` takes, on the device
    seeds: int
    edges: int  # that the model aggregates over


@dataclass(frozen=True)
class Group:
    """One of the optimiser's parameter groups."""

    weights: list[nn.Parameter]
    rate: float
    decay: float
    decoupled: bool = True  # the decay is AdamW's, and not a term of the loss


class Objective(ABC):
    """Something to minimise. `model(step.batch)` gives the `Losses`."""

    model: nn.Module
    steps_per_epoch: int
    average: float  # the decay of the weights' exponential moving average; 0 keeps the latest
    least_gain = 1e-4  # the fraction by which the validation cost must fall to reset the patience
    find_unused_parameters = False  # for DDP: whether some weights may get no gradient
    pads_batches = False  # whether `step` pads its batch, so that a GPU can replay the pass

    @abstractmethod
    def groups(self) -> list[Group]: ...

    @abstractmethod
    def step(self, number: int) -> Step:
        """A pure function of the number. It is called on loader threads."""

    @abstractmethod
    def validate(self, model: nn.Module) -> dict[str, float]:
        """Metrics of a copy of the model, the same on all workers. The weights with the least
        `cost` are kept, or the last ones if there is no cost."""
