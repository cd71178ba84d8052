"""Prints the time at which a bare Ray Train run of two workers begins, and at which they work."""

import tempfile
import time

from graphfill.cluster.session import private_ray  # which keeps Ray on loopback

if __name__ == "__main__":
    import ray.train
    from ray.train.torch import TorchTrainer

    print(time.time())
    with private_ray(2), tempfile.TemporaryDirectory() as folder:
        scaling = ray.train.ScalingConfig(num_workers=2)
        run = ray.train.RunConfig("bare", folder)
        print(
            TorchTrainer(lambda: time.time(), scaling_config=scaling, run_config=run)
            .fit()
            .return_value
        )
