"""How graphfill compiles its kernels."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.cpu import CPUTargetOptions
from numba.extending import intrinsic

AHEAD = 128  # items, for `prefetch_item`: a light loop gets that far while one cache miss is served
REORDERED = {"reassoc", "contract", "nsz"}  # LLVM's fast-math flags that keep NaN and infinity


def without_reference_counts() -> dict[str, bool]:
    """numba's private option to count no references. If it is gone, kernels are only slower."""
    return {"_nrt": False} if hasattr(CPUTargetOptions, "_nrt") else {}


def _compiler[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    return numba.njit(cache=True, nogil=True, error_model="numpy", **options)


# Compiled on first use and cached on disk. Kernels release the GIL, so threads overlap.
kernel = _compiler()
# Floating-point sums may be reordered, which lets them vectorise.
reducing_kernel = _compiler(fastmath=REORDERED)
# The same two for kernels that allocate no array. Slicing a row then costs no reference count.
exact_row_kernel = _compiler(**without_reference_counts())
row_kernel = _compiler(fastmath=REORDERED, **without_reference_counts())


@intrinsic
def prefetch_item(typing_context: Any, array: Any, index: Any) -> Any:
    """In a kernel, start loading `array[index]` into the processor's cache, without waiting."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, every_level, as_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        builder.call(prefetch, [address, for_reading, every_level, as_data])

    return numba.void(array, numba.uint64), generate


@row_kernel
def prefetch_row(matrix: Any, row: int) -> None:
    """Prefetch the start of a row. Past that, the processor sees the pattern by itself."""
    first = numba.uint64(row) * numba.uint64(matrix.shape[1])
    for offset in range(0, min(matrix.shape[1], 128) + 15, 16):
        prefetch_item(matrix, first + numba.uint64(offset))
