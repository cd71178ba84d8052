"""Adam, as one fused call for each group of weights.

torch's optimiser classes make the same call, but import its compiler first, which takes longer
than importing torch. This one's state is plain tensors, for checkpoints.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from graphfill.models.objective import Group


class Adam:
    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups
        self.state = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for group in groups
            for weight in group.weights
        }

    @torch.no_grad()
    def step(self) -> None:
        """Step, and drop the gradients."""
        for group in self.groups:
            grads = {w: w.grad.contiguous() for w in group.weights if w.grad is not None}
            if not grads:
                continue
            means, squares, steps = map(list, zip(*(self.state[weight] for weight in grads)))
            torch._foreach_add_(steps, 1)
            (torch._fused_adamw_ if group.decoupled else torch._fused_adam_)(
                [*grads],
                [*grads.values()],
                means,
                squares,
                [],
                steps,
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
