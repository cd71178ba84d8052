"""How a batch is read from a view: by numba on the CPU, or by torch on the worker's device."""

from __future__ import annotations

import threading
from functools import lru_cache

from graphfill.config import TrainConfig
from graphfill.features.device import TieredColumns
from graphfill.features.view import View
from graphfill.runtime.process_group import ProcessGroup
from graphfill.sampler.backends import hop_sampler
from graphfill.tasks.reading.device import DeviceReader
from graphfill.tasks.reading.host import Reader


class Readers:
    """A worker's, for views that differ only in their edges. Loader threads share them."""

    def __init__(self, config: TrainConfig, process_group: ProcessGroup) -> None:
        self._config, self._team, self._lock = config, process_group, threading.Lock()
        self._columns: TieredColumns | None = None
        self._reader = lru_cache(3)(self._for_training)
        self._host = lru_cache(3)(Reader)

    def training(self, view: View) -> Reader:
        with self._lock:
            return self._reader(view)

    def evaluation(self, view: View) -> Reader:
        """It reads each row about once, so a copy on the device would not pay."""
        with self._lock:
            return self._host(view)

    def _for_training(self, view: View) -> Reader:
        process_group, topology = self._team, view.topology
        if not process_group.device_room:
            return (
                self._host(view)
                if self._config.sampler == "native"
                else Reader(view, hop_sampler(self._config.sampler))
            )
        # A link run has up to three topologies at a time.
        size = (topology.sampler_bytes + 32 * topology.nodes) * (
            3 if self._config.task == "link" else 1
        )
        samples = (
            self._config.sampler == "native"
            and topology.near is not None
            and size <= process_group.device_room / 2
        )
        if self._columns is None:
            self._columns = TieredColumns(
                view, process_group, process_group.device_room - size * samples
            )
        if samples:
            reader: Reader = DeviceReader(view, self._columns, process_group)
        else:
            reader = Reader(view, hop_sampler(self._config.sampler), self._columns)
        process_group.wait()  # other threads' streams will read what this one has copied
        return reader
