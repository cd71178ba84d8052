"""Products with many rows on the CPU, a tile of rows at a time.

A tile stays in the cache between the product and the activation, and its fixed shape lets oneDNN
compile once. Each thread takes a run of consecutive tiles. Sums are taken in the same
order on any number of threads.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphfill.ops import kernels
from graphfill.ops.torch_internals import has_native_bfloat16, onednn_linear
from graphfill.runtime.buffers import reused
from graphfill.runtime.process_group import use_one_core

# torch sends products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is then twice
# as fast. Without AVX-512 it is the slower, as it copies a transposed operand.
ONEDNN = torch.backends.mkl.is_available() and onednn_linear() is not None
AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
TILE_ROWS = (4096, 512)  # rows
RUN_ROWS = 2 * TILE_ROWS[0]  # consecutive rows that one thread takes at a time
_thread = threading.local()
_bfloat16: list[bool] = []  # an entry for each open `in_bfloat16`


def empty(*shape: int) -> Tensor:
    """An uninitialised float32 tensor from the buffer pool."""
    return torch.from_numpy(reused(shape))


def in_runs[Result](rows: int, work: Callable[[slice], Result], size: int = 0) -> list[Result]:
    """Call `work` on each slice of `size` rows, on several threads. The results are in order.

    The slices do not depend on the number of threads. With few rows they are short, so that the
    threads finish together.
    """
    size = size or (RUN_ROWS if rows > 4 * RUN_ROWS else RUN_ROWS // 4)
    runs = [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
    threads = getattr(_thread, "cores", 1)
    return list((_pool(threads).map if threads > 1 and len(runs) > 1 else map)(work, runs))


def rows_in_a_run(matrix: Tensor) -> int:
    """The `size` for `in_runs` over a matrix of few, long rows."""
    return max(1, (1 << 19) // max(1, matrix.shape[1]))


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Let this thread's `in_runs` use so many cores. Unlike torch's threads, these do not spin
    while they wait, so they can share cores with the loader."""
    before, _thread.cores = getattr(_thread, "cores", 1), count
    try:
        yield
    finally:
        _thread.cores = before


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "graphfill-tiles", use_one_core)


def onednn(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. It compiles a kernel for each shape, so this is for shapes that recur."""
    if not AVX512 or (linear := onednn_linear()) is None:
        return left @ right
    if _bfloat16 and has_native_bfloat16():  # emulated, it is six times slower
        left, right = left.bfloat16(), right.bfloat16()
    if not (right.is_contiguous() or right.T.is_contiguous()):
        right = right.contiguous()
    return linear(left, right.T).float()


@contextmanager
def in_bfloat16() -> Iterator[None]:
    """Compute large matrix products in bfloat16. Their results and all other sums stay float32."""
    _bfloat16.append(True)
    try:
        yield
    finally:
        _bfloat16.pop()


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` by torch, on any device."""
    if not (_bfloat16 and left.is_cuda):
        return left @ right
    with torch.autocast("cuda", torch.bfloat16):
        return (left @ right).float()


def transposed_times(
    left: Tensor, right: Tensor, matmul: Callable[[Tensor, Tensor], Tensor] = onednn
) -> Tensor:
    """`left.T @ right`. A transposed left side is copied, so let that be the narrower one."""
    return matmul(left.T, right) if left.shape[1] <= right.shape[1] else matmul(right.T, left).T


def _tiles(run: slice) -> list[tuple[slice, Callable[[Tensor, Tensor], Tensor]]]:
    """Large tiles, then small ones, and then what is left, which goes to torch."""
    tiles: list[tuple[slice, Callable[[Tensor, Tensor], Tensor]]] = []
    start = run.start
    while start < run.stop:
        size = next((size for size in TILE_ROWS if start + size <= run.stop), 0)
        stop = start + size if size else run.stop
        tiles.append((slice(start, stop), onednn if ONEDNN and size else torch.mm))
        start = stop
    return tiles


class Tiled(torch.autograd.Function):
    """`rows @ weight`; or with a bias, dropout(ELU(`rows @ weight + bias`))."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stream: np.uint64,
        dropout_p: float,
    ) -> Tensor:
        out = empty(len(rows), weight.shape[1])
        rows = rows.detach()
        weight = weight.detach()
        shift = None if bias is None else bias.detach().numpy()

        def work(run: slice) -> None:
            for tile, matmul in _tiles(run):
                product = matmul(rows[tile], weight)
                if shift is None:
                    out[tile] = product
                else:
                    kernels.activate(
                        product.numpy(), shift, tile.start, stream, dropout_p, out[tile].numpy()
                    )

        in_runs(len(rows), work)
        ctx.save_for_backward(rows, weight, None if bias is None else out)
        ctx.dropout = stream, dropout_p
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad, (rows, weight, out) = grads[0].contiguous(), ctx.saved_tensors
        stream, dropout_p = ctx.dropout
        grad_rows = empty(*rows.shape) if ctx.needs_input_grad[0] else None

        def work(run: slice) -> tuple[Tensor, Tensor]:
            grad_weight, grad_bias = torch.zeros_like(weight), torch.zeros(weight.shape[1])
            for tile, matmul in _tiles(run):
                grad_tile = grad[tile]
                if out is not None:
                    inputs = (
                        grad_tile.numpy(),
                        out[tile].detach().numpy(),
                        tile.start,
                        stream,
                        dropout_p,
                    )
                    grad_tile = torch.empty_like(grad_tile)
                    kernels.activate_backward(*inputs, grad_bias.numpy(), grad_tile.numpy())
                grad_weight += transposed_times(rows[tile], grad_tile, matmul)
                if grad_rows is not None:
                    grad_rows[tile] = matmul(grad_tile, weight.T)
            return grad_weight, grad_bias

        grad_weight, grad_bias = (
            torch.stack(sums).sum(0) for sums in zip(*in_runs(len(rows), work))
        )
        return grad_rows, grad_weight, None if out is None else grad_bias, None, None
