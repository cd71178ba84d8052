"""What the CronJob of `graphfill k8s --schedule` runs: it makes that day's RayJob."""

from __future__ import annotations

import json
import os
import ssl
import sys
import time
import urllib.request
from pathlib import Path

from graphfill.launch.pods import STAMP

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def start(template: Path, account: Path = ACCOUNT) -> str:
    job, now = json.loads(template.read_text()), time.gmtime()
    job["metadata"]["name"] += time.strftime(STAMP, now)
    today = time.strftime("%F", now)
    job["spec"]["entrypoint"] = job["spec"]["entrypoint"].replace("{date}", today)
    host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
    namespace, token = ((account / name).read_text().strip() for name in ("namespace", "token"))
    server = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    request = urllib.request.Request(
        f"https://{server}/apis/ray.io/v1/namespaces/{namespace}/rayjobs",
        json.dumps(job).encode(),
        {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
    )
    tls = ssl.create_default_context(cafile=account / "ca.crt")
    urllib.request.urlopen(request, timeout=60, context=tls).close()
    return job["metadata"]["name"]


if __name__ == "__main__":
    print("Started", start(Path(sys.argv[1])))
