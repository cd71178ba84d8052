"""LABOR-0 (Balin and Catalyurek 2023), in its form with a fixed fan-out.

Each node draws one random number for the whole hop, and every destination takes the neighbours
with the least. A destination's sample is as fair as ever, but destinations agree on whom they take.
"""

from __future__ import annotations

import numpy as np

from graphfill.runtime.jit import kernel
from graphfill.runtime.random import Key, draw
from graphfill.runtime.sparse import offsets
from graphfill.sampler.neighbors import sample_hop
from graphfill.store.relation import Relation


def sample_labor(
    topology: Relation, nodes: np.ndarray, fanout: int, stream: Key
) -> tuple[np.ndarray, np.ndarray]:
    """As `sample_hop`. It reads each whole list, and so is slower for each edge."""
    if fanout <= 0:
        return sample_hop(topology, nodes, fanout, stream)
    indptr = offsets(np.minimum(topology.degrees(nodes), fanout))
    return indptr, _least(*topology.around(nodes), topology.stable_ids, indptr, stream)


@kernel
def _least(
    lists: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    stable_ids: np.ndarray,
    indptr: np.ndarray,
    stream: Key,
) -> np.ndarray:
    picked = np.empty(indptr[-1], np.int32)
    numbers = np.empty(indptr[-1], np.uint64)
    for i in range(len(starts)):
        first, end, worst = indptr[i], indptr[i + 1], indptr[i]
        for seen, node in enumerate(lists[starts[i] : stops[i]]):
            number = draw(stream, stable_ids[np.uint32(node)])
            filling = first + seen < end
            if filling or number < numbers[worst]:
                place = first + seen if filling else worst
                picked[place], numbers[place] = node, number
                if first + seen + 1 >= end:
                    worst = first + np.argmax(numbers[first:end])
    return picked
