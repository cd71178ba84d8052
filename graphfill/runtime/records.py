"""Records: dataclasses and lists, nested to any depth, that hold tensors. A batch is one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor


def map_arrays(function: Callable[[Any], Any], record: Any) -> Any:
    """A copy of the record, with the function applied to each tensor and numpy array."""
    if isinstance(record, np.ndarray | Tensor):
        return function(record)
    if isinstance(record, list):
        return [map_arrays(function, item) for item in record]
    if is_dataclass(record) and not isinstance(record, type):
        mapped = {f.name: map_arrays(function, getattr(record, f.name)) for f in fields(record)}
        return replace(record, **mapped)
    return record


def leaves(record: Any) -> Iterator[Any]:
    """The record's tensors and other values, but for fields declared with `compare=False`."""
    if isinstance(record, list):
        for item in record:
            yield from leaves(item)
    elif isinstance(record, dict):
        yield from record.items()
    elif is_dataclass(record):
        yield from leaves([getattr(record, f.name) for f in fields(record) if f.compare])
    else:
        yield record
