"""Triton kernels for a GPU. Each has the name and the arguments of the numba kernel that it equals.

A program takes a tile of rows, and goes through their entries side by side. Gradients are scattered
by atomic additions, so their rounding varies from call to call. That of a forward pass does not.
"""

from graphfill.ops.gpu.attention import attend, attend_backward
from graphfill.ops.gpu.pooling import match_listed, match_sparse, pool_listed, pool_sparse
from graphfill.ops.gpu.sums import (
    extend_rows,
    gather_dot,
    gather_sum,
    paired_dots,
    pool,
    pool_backward,
    row_dots,
    row_dots_backward,
    scale_groups,
    scale_groups_backward,
    scatter_sum,
)

__all__ = [
    "attend",
    "attend_backward",
    "extend_rows",
    "gather_dot",
    "gather_sum",
    "match_listed",
    "match_sparse",
    "paired_dots",
    "pool",
    "pool_backward",
    "pool_listed",
    "pool_sparse",
    "row_dots",
    "row_dots_backward",
    "scale_groups",
    "scale_groups_backward",
    "scatter_sum",
]
