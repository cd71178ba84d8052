"""Ray Train workers that serve several runs. Starting them costs far more than a short run.

Each run still has its own monitor, feature stores and actors. Only the processes and their torch
process group are shared, so tests of starting, failing and stopping must not use this.
"""

import gc
import logging
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from types import SimpleNamespace
from unittest.mock import patch

import ray
import ray.cloudpickle
import ray.train
from ray.train.torch import TorchTrainer

from graphfill.cluster.backend import FileRendezvous

ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Mailbox:
    def __init__(self, workers):
        self.configs = [SimpleQueue() for _ in range(workers)]
        self.results = SimpleQueue()

    def run(self, config):
        for queue in self.configs:
            queue.put(config)
        return config and self.results.get()

    def next_config(self, rank):
        return self.configs[rank].get()

    def finish(self, result):
        self.results.put(result)


class StandingWorkers:
    def __init__(self, loop, torch_config, scaling_config, folder, threads):
        workers = scaling_config.num_workers
        actor_class = ray.remote(num_cpus=0, max_concurrency=workers + 2)(Mailbox)
        self.mailbox = mailbox = actor_class.remote(workers)

        def serve():
            rank = ray.train.get_context().get_world_rank()
            while config := ray.get(mailbox.next_config.remote(rank)):
                result = loop(config)
                # The handler of the run's warnings would keep its feature store's actor alive.
                logging.getLogger("graphfill").handlers.clear()
                gc.collect()
                if rank == 0:
                    mailbox.finish.remote(ray.cloudpickle.dumps(result))

        if isinstance(torch_config, FileRendezvous):
            torch_config.folder = folder  # the first run's own goes when that ends
        trainer = TorchTrainer(
            serve,
            torch_config=torch_config,
            scaling_config=scaling_config,
            run_config=ray.train.RunConfig(storage_path=folder),
        )
        self.fitted = threads.submit(trainer.fit)

    def run(self, config):
        result = self.mailbox.run.remote(config)
        while not ray.wait([result], timeout=0.5)[0]:
            if self.fitted.done():
                raise self.fitted.exception() or AssertionError("the workers have ended")
        return SimpleNamespace(return_value=ray.cloudpickle.loads(ray.get(result)))


@contextmanager
def reusing_workers():
    """Runs in this block share workers if they ask for the same. Idle ones keep their CPUs."""
    groups = {}

    def trainer(loop, *, train_loop_config, torch_config, scaling_config, run_config):
        wanted = repr((scaling_config, torch_config.backend))
        if wanted not in groups or groups[wanted].fitted.done():
            own_folder = tempfile.mkdtemp(dir=folder)
            groups[wanted] = StandingWorkers(
                loop, torch_config, scaling_config, own_folder, threads
            )
        return SimpleNamespace(fit=lambda: groups[wanted].run(train_loop_config))

    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(8) as threads,
        patch("graphfill.cluster.trainer.TorchTrainer", trainer),
    ):
        try:
            yield
        finally:
            for group in groups.values():
                group.mailbox.run.remote(None)
