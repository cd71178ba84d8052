"""Writes the manifests in `base/` from the source that `graphfill k8s` prints from."""

from dataclasses import replace
from pathlib import Path

from graphfill.launch.manifests import manifests, to_yaml
from graphfill.launch.pods import Pods

BASE = Path(__file__).with_name("base")
COMMAND = ["train", "s3://BUCKET/graph", "--out", "s3://BUCKET/run", "--workers", "2"]


def files() -> dict[Path, str]:
    pods = Pods(image="graphfill", secret=["graphfill-bucket"], monitoring=True)
    job, *monitoring = manifests(pods, COMMAND, (2, 2))
    cluster, *_ = manifests(replace(pods, cluster=True), COMMAND, (2, 2))
    parts = {"rayjob": [job], "raycluster": [cluster], "monitoring": monitoring}
    return {
        BASE / f"{name}.yaml": "# Made by k8s/render.py.\n" + to_yaml(part)
        for name, part in parts.items()
    }


if __name__ == "__main__":
    for file, text in files().items():
        file.write_text(text)
