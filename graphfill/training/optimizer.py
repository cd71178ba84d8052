"""Adam and AdamW, through the functional interface of `torch.optim`.

`torch.optim.Adam` makes the same call, but first imports torch's compiler, which takes about as
long as importing torch.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from graphfill.models.objective import Group


class Optimizer:
    """Holds Adam's state, and takes one fused step for each parameter group."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._groups = groups
        # For each weight: the first moment, the second moment, and the number of steps.
        self._state = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for group in groups
            for weight in group.weights
        }

    def tensors(self) -> list[Tensor]:
        """The state itself and not a copy, in a fixed order."""
        return [tensor for state in self._state.values() for tensor in state]

    @torch.no_grad()
    def step(self) -> None:
        """Update the weights that have gradients, and drop the gradients."""
        for group in self._groups:
            grads = {w: w.grad.contiguous() for w in group.weights if w.grad is not None}
            if not grads:
                continue
            exp_avgs, exp_avg_sqs, steps = map(list, zip(*(self._state[w] for w in grads)))
            adam(
                list(grads),
                list(grads.values()),
                exp_avgs,
                exp_avg_sqs,
                [],
                steps,
                fused=True,
                decoupled_weight_decay=group.decoupled,
                lr=group.rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=group.decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
            for weight in grads:
                weight.grad = None
