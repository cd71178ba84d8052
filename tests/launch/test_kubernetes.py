"""The manifests against a real API server that has KubeRay's schemas. No pod runs."""

import gzip
import json
import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

from graphfill.launch import nightly
from k8s import render
from tests.servers import free_port, needs, started, wait_for

K8S = Path(__file__).parents[2] / "k8s"
AWKWARD = [
    "train",
    "s3://b/my graph",
    "--out",
    's3://b/it\'s "$HOME" `id`; \\ {date}\n',
    "--fill",
    "a: b #c",
]
EVERYTHING = [
    *("--namespace=team", "--gpus=1", "--cpu=8", "--memory=32GB", "--service-account=reader"),
    *(
        "--secret=bucket",
        "--node-selector=cloud.google.com/gke-spot=true",
        "--toleration=spot=true:NoSchedule",
    ),
    *("--toleration=other", "--cache-volume=1Ti", "--storage-class=fast", "--monitoring"),
]


def stand_in(kind):
    """The Prometheus operator's kinds, without their schemas."""
    plural = f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": anything},
    }
    spec = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [version],
    }
    name = {"name": f"{plural}.monitoring.coreos.com"}
    return json.dumps(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": name,
            "spec": spec,
        }
    )


@pytest.fixture(scope="module")
def kubectl(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    port, etcd, peer = (free_port() for _ in range(3))
    subprocess.run(
        [needs("openssl"), "genrsa", "-out", folder / "sa.key", "2048"],
        check=True,
        capture_output=True,
    )
    (folder / "tokens.csv").write_text("testtoken,admin,1,system:masters\n")
    store = f"http://127.0.0.1:{etcd}"
    servers = [
        f"{needs('etcd')} --data-dir=etcd --listen-client-urls={store}"
        f" --advertise-client-urls={store} --listen-peer-urls=http://127.0.0.1:{peer}",
        f"{needs('kube-apiserver')} --etcd-servers={store} --cert-dir=certs"
        " --bind-address=127.0.0.1 --authorization-mode=RBAC"
        f" --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --secure-port={port}"
        " --service-account-key-file=sa.key --service-account-signing-key-file=sa.key"
        " --service-account-issuer=https://localhost --token-auth-file=tokens.csv"
        " --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount",
    ]

    def run(*arguments, text=None, check=True):
        where = (
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={run.certificate}",
            "--token=testtoken",
        )
        command = [
            needs("kubectl"),
            f"--kubeconfig={os.devnull}",
            f"--cache-dir={folder}/cache",
            *where,
            *arguments,
        ]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    run.port, run.certificate = port, folder / "certs/apiserver.crt"
    with ExitStack() as stack:
        for server in servers:
            stack.enter_context(started(server.split(), cwd=folder))
        wait_for(lambda: run("get", "--raw=/readyz", check=False) == "ok")
        schemas = [
            gzip.decompress(file.read_bytes()).decode() for file in shared.glob("kuberay/*.gz")
        ]
        schemas += [stand_in("PodMonitor"), stand_in("PrometheusRule")]
        for schema in schemas:
            run("apply", "--server-side", "-f-", text=schema)
        # `kubectl wait` fails on a schema that has no conditions yet.
        established = '-ojsonpath={.items[*].status.conditions[?(@.type=="Established")].status}'
        wait_for(lambda: run("get", "crd", established, check=False).count("True") == len(schemas))
        run("create", "namespace", "team")
        run(
            "label", "namespace", "team", "default", "pod-security.kubernetes.io/enforce=restricted"
        )
        yield run


def accepted(kubectl, text):
    """KubeRay's schemas check little of a pod, so each is also put to the server as one."""
    kubectl("apply", "--dry-run=server", "-f-", text=text)
    pods = []
    for manifest in yaml.safe_load_all(text):
        if manifest["kind"].startswith("Ray"):
            cluster = manifest["spec"].get("rayClusterSpec", manifest["spec"])
            for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
                pod = {"apiVersion": "v1", "kind": "Pod"} | group["template"]
                pod["metadata"]["name"] = f"pod-{len(pods)}"
                pods.append(json.dumps(pod))
    if pods:
        kubectl("create", "--dry-run=server", "-f-", text="\n".join(pods))


@pytest.mark.parametrize(
    "flags",
    [[], EVERYTHING, ["--cluster"], ["--schedule=0 2 * * *"]],
    ids=["plain", "all", "cluster", "nightly"],
)
@pytest.mark.parametrize("workers", ["1", "2:8"])
def test_printed_manifests_are_accepted(kubectl, cli, flags, workers):
    accepted(
        kubectl, cli("k8s", "--image=graphfill:1", *flags, "--", *AWKWARD, "--workers", workers)
    )


@pytest.mark.parametrize("overlay", ["cpu", "gpu"])
def test_the_overlays_are_accepted(kubectl, overlay):
    text = kubectl("kustomize", K8S / "overlays" / overlay)
    accepted(kubectl, text)
    assert text.count(f"image: graphfill:{overlay}") == 4
    assert ("nvidia.com/gpu" in text) == (overlay == "gpu")
    assert text.count("GRAPHFILL_DEVICE") == 4 * (overlay == "gpu")


def test_the_base_is_what_the_source_gives():
    def unversioned(text):
        return [line for line in text.splitlines() if "rayVersion" not in line]

    for file, text in render.files().items():
        assert unversioned(file.read_text()) == unversioned(text), "run k8s/render.py"


def test_the_nightly_account_starts_a_job_whose_arguments_arrive_intact(kubectl, cli, tmp_path):
    text = cli("k8s", "--image=graphfill", "--namespace=team", "--schedule=@daily", "--", *AWKWARD)
    kubectl("apply", "-f-", text=text)
    files = {
        "job": kubectl(
            "get", "-nteam", "configmap/graphfill-nightly", r"-ojsonpath={.data.rayjob\.json}"
        ),
        "token": kubectl("create", "-nteam", "token", "graphfill-nightly"),
        "ca.crt": kubectl.certificate.read_text(),
        "namespace": "team",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with patch.dict(
        os.environ, KUBERNETES_SERVICE_HOST="127.0.0.1", KUBERNETES_SERVICE_PORT=str(kubectl.port)
    ):
        name = nightly.start(tmp_path / "job", account=tmp_path)

    entrypoint = kubectl("get", "-nteam", f"rayjob/{name}", "-ojsonpath={.spec.entrypoint}")
    said = subprocess.check_output(
        ["sh", "-c", 'graphfill() { printf "%s\\0" "$@"; }; ' + entrypoint], text=True
    )
    assert said.split("\0")[:-1] == [
        word.replace("{date}", time.strftime("%F", time.gmtime())) for word in AWKWARD
    ]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("", "the command to run"),
        ("-- train g --out r --workers 4:2", "--workers"),
        ("-- train g", "--out"),
        ("-- train g --out r --device cuda", "--gpus"),
        ("-- info s3://me:hunter2@b/g", "credentials"),
        ("-- info az://b/g?sig=hunter2", "credentials"),
        (f"--name {'n' * 48} -- info g", "47"),
        (f"--name {'n' * 40} --schedule @daily -- info g", "35"),
        ("--name My_Job -- info g", "--name"),
        ("--secret KEY=hunter2 -- info g", "--secret"),
        ("--toleration spot:Never -- info g", "--toleration"),
        ("--node-selector spot -- info g", "--node-selector"),
        ("--memory 16m -- info g", "--memory"),
        ("-- train g --out r --memory 64GB", "does not fit"),
        ("--gpus 4 -- info g", "--workers"),
    ],
)
def test_what_the_server_would_let_through_is_refused(cli, arguments, named):
    said = cli("k8s", "--image=graphfill", *arguments.split(), status=2)
    assert named in said and "hunter2" not in said


def test_local_inputs_and_an_unscheduled_date_are_pointed_out(cli, caplog):
    command = "fill --edges s3://b/e.csv --nodes n.csv --out s3://b/{date}.csv"
    cli("k8s", "--image=graphfill", "--", *command.split())
    assert "n.csv is a path inside the pods" in caplog.text and "Only --schedule" in caplog.text
