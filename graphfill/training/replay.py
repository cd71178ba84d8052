"""Replaying the forward and backward pass on a GPU, as a CUDA graph.

A step is hundreds of small kernels, and Python takes far longer to launch them than the GPU takes
to run them. A CUDA graph launches them all in one call, but only for the shapes that it recorded.
So the loader pads each batch to one of a few shapes, and each shape is recorded when it recurs.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from graphfill.models.objective import Losses
from graphfill.runtime.records import leaves, map_arrays

MOST_RECORDINGS = 32  # further shapes run without one


class TotalLoss(nn.Module):
    """The model's loss terms, and their sum times the number of workers. The terms are already
    over global counts, and DDP averages the gradients."""

    def __init__(self, model: nn.Module, workers: int) -> None:
        super().__init__()
        self.model, self.workers = model, workers

    def forward(self, batch: Any) -> tuple[Tensor, Losses]:
        terms = self.model(batch)
        loss = torch.stack(list(terms.values())).sum() * self.workers
        return loss, {name: term.detach() for name, term in terms.items()}


@dataclass(frozen=True)
class _Recording:
    """A CUDA graph, the tensors that it reads the batch from, and those that it writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor
    terms: Losses
    gradients: tuple[Tensor | None, ...]


class Replayed(nn.Module):
    """As `TotalLoss`. The results, and the gradients, are valid until the next call.

    Recordings share their working memory, which is safe as no two run at once.
    """

    def __init__(self, total_loss: TotalLoss) -> None:
        super().__init__()
        self.total_loss = total_loss
        self._weights = dict(total_loss.named_parameters())
        self._seen: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._replayed = torch.cuda.Event()

    def forward(self, batch: Any) -> tuple[Tensor, Losses]:
        parts = list(leaves(batch))
        shape = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in parts)
        if not self._seen:
            torch.cuda.empty_cache()  # what loading the graph left, which `_has_room` would count
        if shape not in self._recordings:
            if shape not in self._seen or not self._has_room():
                # An ordinary pass also compiles kernels and sets libraries up for a recording.
                self._seen.add(shape)
                return self.total_loss(batch)
            self._recordings[shape] = self._record(batch)
        recording = self._recordings[shape]
        for recorded, tensor in zip(recording.inputs, _tensors(parts)):
            recorded.copy_(tensor)
        self._replayed.synchronize()  # Python stays at most one step ahead of the GPU
        recording.graph.replay()
        self._replayed.record()
        return _WithGradients.apply(recording, *self._weights.values()), recording.terms

    def _has_room(self) -> bool:
        """Whether the device could hold a second copy of the memory that steps have been using."""
        if len(self._recordings) >= MOST_RECORDINGS:
            return False
        working = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] > 2 * working

    def _record(self, batch: Any) -> _Recording:
        graph, batch = torch.cuda.CUDAGraph(), map_arrays(torch.clone, batch)
        # On the same memory, but without the hooks that DDP has on the weights themselves.
        weights = {name: weight.detach().requires_grad_() for name, weight in self._weights.items()}
        # Beginning a capture resets the random state that replays read, so neither may overlap.
        torch.cuda.current_stream().synchronize()
        with torch.cuda.stream(self._stream):
            # Loader threads go on using the device meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                loss, terms = torch.func.functional_call(self.total_loss, weights, (batch,))
                gradients = torch.autograd.grad(loss, [*weights.values()], allow_unused=True)
            finally:
                graph.capture_end()
        self._stream.synchronize()
        return _Recording(graph, _tensors(list(leaves(batch))), loss.detach(), terms, gradients)


def _tensors(parts: list[Any]) -> list[Tensor]:
    return [part for part in parts if isinstance(part, Tensor)]


class _WithGradients(torch.autograd.Function):
    """A replayed loss. Its `backward()` hands the gradients to the weights, and so to DDP."""

    @staticmethod
    def forward(ctx: Any, recording: _Recording, *weights: Tensor) -> Tensor:
        ctx.gradients = recording.gradients
        return recording.loss.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        # Autograd would copy a tensor that is referred to elsewhere, but takes an alias as it is.
        return None, *(None if each is None else each.detach() for each in ctx.gradients)
