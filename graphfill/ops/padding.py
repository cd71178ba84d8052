"""Padding tensors to a few recurring lengths, so that a GPU can replay a recorded step.

In a padded CSR matrix, the entries past `indptr[-1]` belong to no row. Their indices are valid.
"""

from __future__ import annotations

from typing import overload

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_STEP = 1024  # between one padded length and the next


def padded_length(length: int) -> int:
    """The length, rounded up to three significant bits. That adds at most a quarter to it."""
    step = max(LEAST_STEP, 1 << max(0, length.bit_length() - 3))
    return -(-length // step) * step


@overload
def pad(rows: Tensor, length: int | None = None) -> Tensor: ...
@overload
def pad(rows: None, length: int | None = None) -> None: ...
def pad(rows: Tensor | None, length: int | None = None) -> Tensor | None:
    """With rows of zeros added, up to `length` or else to the padded length."""
    if rows is None:
        return None
    missing = (padded_length(len(rows)) if length is None else length) - len(rows)
    return F.pad(rows, (0, 0) * (rows.dim() - 1) + (0, missing)) if missing else rows


def pad_indptr(indptr: Tensor, rows: int) -> Tensor:
    """With empty CSR rows added, up to `rows`."""
    return torch.cat([indptr, indptr[-1:].expand(rows + 1 - len(indptr))])
