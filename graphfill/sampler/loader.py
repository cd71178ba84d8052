"""From seeds to a batch on the worker's device: sample, fetch, copy."""

from __future__ import annotations

import threading
from functools import lru_cache

from graphfill.features.device import DeviceFeatureCache
from graphfill.features.view import View
from graphfill.runtime.planned.task import unplanned
from graphfill.runtime.process_group import ProcessGroup
from graphfill.sampler.backends import hop_sampler
from graphfill.sampler.fetch import Batch, Fetcher
from graphfill.sampler.graph import SamplingGraph
from graphfill.sampler.samplers import Sampler
from graphfill.sampler.seeds import Seeds
from graphfill.sampler.subgraph import Sample

KEPT_VIEWS = 3  # loader threads that work ahead may be on so many of a link run's folds at once


class Loader[Sampled: Sample]:
    """One for each worker, shared by its loader threads. Its views differ only in their edges.

    In training, the edges and features are kept on the device as far as they fit. Evaluation reads
    each row about once, so it samples and fetches on the CPU.
    """

    def __init__(
        self,
        sampler: Sampler[Sampled],
        process_group: ProcessGroup,
        backend: str = "native",
        views: int = 1,
    ) -> None:
        """`backend` is --sampler. `views` is how many need room on the device at a time."""
        self.sampler, self.process_group = sampler, process_group
        self._backend, self._views, self._lock = backend, views, threading.Lock()
        self._cache: DeviceFeatureCache | None = None
        self._host_graph = lru_cache(KEPT_VIEWS)(SamplingGraph)
        self._training_graph = lru_cache(KEPT_VIEWS)(self._prepare_for_training)

    def load(self, view: View, seeds: Seeds, padded: bool = False) -> Batch[Sampled]:
        training = seeds.step is not None
        with self._lock, unplanned():
            graph = self._training_graph(view) if training else self._host_graph(view)
        sample = self.sampler.sample(graph, seeds)
        fetcher = Fetcher(view, self._cache if training else None, graph)
        return self.process_group.to_device(fetcher.fetch(sample, 1 / seeds.total, padded))

    def _prepare_for_training(self, view: View) -> SamplingGraph:
        """Copy what fits to the device: the edges if they take at most half, and then features."""
        topology, room = view.topology, self.process_group.device_budget
        native = self._backend == "native"
        edge_bytes = (topology.sampler_bytes + 40 * topology.nodes) * self._views
        # Under a planner, each of hundreds of threads would keep a table of its own on the device.
        is_local = topology.local_lists is not None and not self.process_group.planner
        on_device = native and is_local and edge_bytes <= room / 2
        if room and self._cache is None:
            self._cache = DeviceFeatureCache(
                view, self.process_group, room - edge_bytes * on_device
            )
        if on_device:
            from graphfill.sampler.device.graph import DeviceSamplingGraph

            graph: SamplingGraph = DeviceSamplingGraph(view, self.process_group)
        elif native:
            graph = self._host_graph(view)
        else:
            graph = SamplingGraph(view, hop_sampler(self._backend))
        self.process_group.wait()  # other threads' CUDA streams will read what this one has copied
        return graph
