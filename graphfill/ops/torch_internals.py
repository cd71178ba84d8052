"""The two things that graphfill uses and torch has no public interface for.

Each checks that what it uses is there, and without it the caller is only slower. pyproject.toml
caps torch at the version that is tested.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


@cache
def onednn_linear() -> Callable[[Tensor, Tensor], Tensor] | None:
    """`F.linear(rows, weight)` by oneDNN on ordinary tensors, without gradients."""
    if (operator := getattr(torch.ops.mkldnn, "_linear_pointwise", None)) is None:
        return None
    return lambda rows, weight: operator(rows, weight, None, "none", [], "")


@cache
def has_native_bfloat16() -> bool:
    """Whether the processor has AVX-512's instructions for bfloat16."""
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(probe and probe())
