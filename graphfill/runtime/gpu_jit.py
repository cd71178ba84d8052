"""How graphfill launches its Triton kernels. Triton is imported only where a GPU is used."""

from __future__ import annotations

import threading
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl

TILE = 1024  # the values that one program works on at a time
_launching = threading.Lock()  # so that loader threads compile a kernel once

# For annotations. In a kernel, a tensor argument is a pointer to its first element, or None.
# Triton evaluates annotations, and cannot see through a `type` statement.
Pointer: TypeAlias = tl.tensor  # noqa: UP040
Tile: TypeAlias = tl.tensor  # noqa: UP040


def power_of_two(count: int) -> int:
    """The least that is at least `count`. The sides of a tile must be powers of two."""
    return 1 << max(0, count - 1).bit_length()


def launch(kernel: Any, rows: int, columns: int, *arguments: Any, across: int = 1) -> None:
    """Run `kernel(*arguments, rows, ROWS, COLUMNS)` on as many [ROWS, COLUMNS] tiles as cover the
    rows, `across` times each. The first argument must be a tensor, and all must be contiguous."""
    if not (rows and across):
        return
    columns = power_of_two(columns)
    tile_rows = max(1, min(TILE // columns, TILE // 8))
    with _launching, torch.cuda.device(arguments[0].get_device()):
        # A fused multiply-add rounds differently from numba, and would change a sample.
        kernel[-(-rows // tile_rows), across](
            *arguments, rows, tile_rows, columns, enable_fp_fusion=False
        )


@triton.jit
def tile_rows(ROWS: tl.constexpr) -> Tile:
    """[ROWS, 1]: the rows of this program's tile. In the last tile, some are past the end."""
    return tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]


@triton.jit
def csr_rows(indptr: Pointer, row: Tile, wanted: Tile) -> tuple[Tile, Tile]:
    """Where the rows of a CSR matrix start, and their lengths. Those not wanted are empty."""
    start = tl.load(indptr + row, wanted, 0)
    return start, (tl.load(indptr + row + 1, wanted, 0) - start).to(tl.int32)
