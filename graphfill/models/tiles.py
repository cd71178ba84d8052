"""Products with many rows on the CPU, a tile of rows at a time.

A tile stays in the cache between the product and the activation, and its fixed shape lets oneDNN
compile once. Runs of tiles go to threads. Sums are taken in one order for any number of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from graphfill.models import kernels
from graphfill.store.buffers import reused

Result = TypeVar("Result")
# torch sends products to MKL, and on AMD's processors oneDNN is twice as fast.
ONEDNN = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
TILE = 1024
RUN = 8 * TILE
_types = [torch.float32]


def empty(*shape: int) -> Tensor:
    return torch.from_numpy(reused(shape))


def in_runs(rows: int, work: Callable[[slice], Result]) -> list[Result]:
    runs = [slice(start, min(start + RUN, rows)) for start in range(0, rows, RUN)]
    threads = torch.get_num_threads()
    return list((_pool(threads).map if threads > 1 and len(runs) > 1 else map)(work, runs))


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "graphfill-tiles", use_one_core)


def use_one_core() -> None:
    """For torch's operations on this thread."""
    if torch.get_num_threads() > 1:
        torch.set_num_threads(1)


def onednn(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. It compiles a kernel for each shape, so this is for shapes that recur."""
    left, right = left.to(_types[-1]), right.to(_types[-1])
    if not (right.is_contiguous() or right.T.is_contiguous()):
        right = right.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "").float()


@contextmanager
def in_bfloat16() -> Iterator[None]:
    """For oneDNN's products, if the processor has it. Emulated, it is six times slower."""
    _types.append(torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32)
    try:
        yield
    finally:
        _types.pop()


def _tiles(run: slice) -> list[tuple[slice, Callable[[Tensor, Tensor], Tensor]]]:
    starts = range(run.start, run.stop, TILE)
    return [
        (slice(start, start + TILE), onednn if ONEDNN and start + TILE <= run.stop else torch.mm)
        for start in starts
    ]


class Tiled(torch.autograd.Function):
    """`rows @ weight`; or with a bias, dropout(ELU(`rows @ weight + bias`))."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, stream: np.uint64, share: float
    ) -> Tensor:
        out, rows, weight = empty(len(rows), weight.shape[1]), rows.detach(), weight.detach()
        shift = None if bias is None else bias.detach().numpy()

        def work(run: slice) -> None:
            for tile, times in _tiles(run):
                product = times(rows[tile], weight)
                if shift is None:
                    out[tile] = product
                else:
                    kernels.activate(
                        product.numpy(), shift, tile.start, stream, share, out[tile].numpy()
                    )

        in_runs(len(rows), work)
        ctx.save_for_backward(rows, weight, None if bias is None else out)
        ctx.dropout = stream, share
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad, (rows, weight, out) = grads[0].contiguous(), ctx.saved_tensors
        stream, share = ctx.dropout
        of_rows = empty(*rows.shape) if ctx.needs_input_grad[0] else None

        def work(run: slice) -> tuple[Tensor, Tensor]:
            of_weight, of_bias = torch.zeros_like(weight), torch.zeros(weight.shape[1])
            for tile, times in _tiles(run):
                own = grad[tile]
                if out is not None:
                    inputs = own.numpy(), out[tile].detach().numpy(), tile.start, stream, share
                    own = torch.empty_like(own)
                    kernels.activate_backward(*inputs, of_bias.numpy(), own.numpy())
                # A transposed left side is copied, so let that be the narrower one.
                narrow = weight.shape[0] <= weight.shape[1]
                of_weight += times(rows[tile].T, own) if narrow else times(own.T, rows[tile]).T
                if of_rows is not None:
                    of_rows[tile] = times(own, weight.T)
            return of_weight, of_bias

        of_weight, of_bias = (torch.stack(sums).sum(0) for sums in zip(*in_runs(len(rows), work)))
        return of_rows, of_weight, None if out is None else of_bias, None, None
