"""How a batch is read from a view: by numba on the CPU, or by torch on the worker's device."""

from __future__ import annotations

import threading
from functools import lru_cache

from graphfill.config import TrainConfig
from graphfill.features.view import View
from graphfill.sampler.backends import hop_sampler
from graphfill.tasks.reading.device import DeviceReader
from graphfill.tasks.reading.host import Reader
from graphfill.tasks.reading.tiers import TieredColumns
from graphfill.tasks.team import Team


class Readers:
    """A worker's, for views that differ only in their edges. Loader threads share them."""

    def __init__(self, config: TrainConfig, team: Team) -> None:
        self._config, self._team, self._lock = config, team, threading.Lock()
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
        team, topology = self._team, view.topology
        if not team.device_room:
            return (
                self._host(view)
                if self._config.sampler == "native"
                else Reader(view, hop_sampler(self._config.sampler))
            )
        # A link run has up to three topologies at a time.
        size = (8 * topology.edges + 32 * topology.nodes) * (
            3 if self._config.task == "link" else 1
        )
        samples = (
            self._config.sampler == "native"
            and topology.near is not None
            and size <= team.device_room / 2
        )
        if self._columns is None:
            self._columns = TieredColumns(view, team, team.device_room - size * samples)
        if samples:
            reader: Reader = DeviceReader(view, self._columns, team)
        else:
            reader = Reader(view, hop_sampler(self._config.sampler), self._columns)
        team.wait()  # other threads' streams will read what this one has copied
        return reader
