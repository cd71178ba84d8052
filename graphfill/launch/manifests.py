"""Kubernetes manifests for KubeRay. Those under `k8s/` are made from here too."""

from __future__ import annotations

import json
import shlex
from importlib import metadata, resources
from typing import Any

import yaml

from graphfill.launch.pods import Pods

Manifest = dict[str, Any]
METRICS_PORT = 9400
CACHE = "/cache"
USER = 1000
# Each cloud's label for a spot node. NotIn also matches a node that lacks the label.
SPOT = {
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "eks.amazonaws.com/capacityType": "SPOT",
    "karpenter.sh/capacity-type": "spot",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def to_yaml(manifests: list[Manifest]) -> str:
    # Through JSON, so that a part that is used twice is written twice, and not as an alias.
    return yaml.safe_dump_all(json.loads(json.dumps(manifests)), sort_keys=False, width=1000)


def manifests(pods: Pods, command: list[str], workers: tuple[int, int]) -> list[Manifest]:
    """`workers` are the least and the most."""
    if pods.cluster:
        found = [_named("ray.io/v1", "RayCluster", pods, spec=_cluster(pods, workers))]
    else:
        job = _job(pods, command, workers)
        found = _nightly(pods, job) if pods.schedule else [job]
    return found + (_monitoring(pods) if pods.monitoring else [])


def _named(version: str, kind: str, pods: Pods, **rest: Any) -> Manifest:
    where = {"namespace": pods.namespace} if pods.namespace else {}
    about = {"name": pods.name, **where, "labels": _labels(pods)}
    return {"apiVersion": version, "kind": kind, "metadata": about, **rest}


def _labels(pods: Pods) -> dict[str, str]:
    return {"app.kubernetes.io/name": "graphfill", "app.kubernetes.io/instance": pods.name}


def _job(pods: Pods, command: list[str], workers: tuple[int, int]) -> Manifest:
    # One worker is the job's own process, which must then run on the worker's pod.
    resources_of_job = (
        {"entrypointNumCpus": pods.cpu, "entrypointNumGpus": pods.gpus} if workers[1] == 1 else {}
    )
    spec = {
        "entrypoint": shlex.join(["graphfill", *command]),
        **resources_of_job,
        # The default mode passes the entrypoint through two shells, which undoes its quoting.
        "submissionMode": "HTTPMode",
        "backoffLimit": 2,
        "shutdownAfterJobFinishes": True,
        "ttlSecondsAfterFinished": 300,
        "rayClusterSpec": _cluster(pods, workers),
    }
    return _named("ray.io/v1", "RayJob", pods, spec=spec)


def _cluster(pods: Pods, workers: tuple[int, int]) -> Manifest:
    least, most = workers
    scaling = {
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"securityContext": UNPRIVILEGED},
    }
    store = {"object-store-memory": str(pods.shared_memory)}
    return {
        "rayVersion": metadata.version("ray"),
        "authOptions": {"mode": "token"},
        **(scaling if least < most else {}),
        "headGroupSpec": {
            "rayStartParams": {"num-cpus": "0", **store},
            "template": _ray_pod(pods, "head", _off_spot()),
        },
        "workerGroupSpecs": [
            {
                "groupName": "workers",
                "replicas": least,
                "minReplicas": least,
                "maxReplicas": most,
                "rayStartParams": store,
                "template": _ray_pod(
                    pods,
                    "worker",
                    {"nodeSelector": pods.selectors, "tolerations": pods.tolerations},
                ),
            }
        ],
    }


def _off_spot() -> Manifest:
    rules = [{"key": key, "operator": "NotIn", "values": [value]} for key, value in SPOT.items()]
    terms = {"nodeSelectorTerms": [{"matchExpressions": rules}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


def _ray_pod(pods: Pods, role: str, placement: Manifest) -> Manifest:
    worker = role == "worker"
    limits = {"cpu": str(pods.cpu if worker else min(pods.cpu, 2)), "memory": pods.memory}
    limits |= {"nvidia.com/gpu": str(pods.gpus)} if worker and pods.gpus else {}
    environment = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "GRAPHFILL_CPUS": pods.cpu,
        "GRAPHFILL_CACHE_DIR": CACHE,
        "GRAPHFILL_CACHE_SIZE": f"{pods.cache_bytes // 2}B",  # the rest is for working data
        "GRAPHFILL_METRICS_PORT": METRICS_PORT,
        "GRAPHFILL_METRICS_HOST": "0.0.0.0",
        # A pod whose driver is broken must fail, and not train on its CPUs.
        **({"GRAPHFILL_DEVICE": "cuda"} if pods.gpus else {}),
    }
    container = {
        "name": f"ray-{role}",
        "image": pods.image,
        "env": [{"name": name, "value": str(value)} for name, value in environment.items()],
        "envFrom": [{"secretRef": {"name": name}} for name in pods.secret],
        # The head has none, so that KubeRay gives its service Ray's usual ones.
        "ports": [{"name": "graphfill", "containerPort": METRICS_PORT}] * worker,
        "resources": {"requests": limits, "limits": limits},
        "volumeMounts": [
            {"name": "shm", "mountPath": "/dev/shm"},
            {"name": "cache", "mountPath": CACHE},
        ],
    }
    volumes = [
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": str(2 * pods.shared_memory)}},
        {"name": "cache", **_cache(pods)},
    ]
    return _pod(pods, container, volumes, serviceAccountName=pods.service_account, **placement)


def _cache(pods: Pods) -> Manifest:
    if not pods.storage_class:
        return {"emptyDir": {"sizeLimit": pods.cache_volume}}
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": pods.storage_class,
        "resources": {"requests": {"storage": pods.cache_volume}},
    }
    return {"ephemeral": {"volumeClaimTemplate": {"spec": claim}}}


def _pod(pods: Pods, container: Manifest, volumes: list[Manifest], **more: Any) -> Manifest:
    user = dict.fromkeys(["runAsUser", "runAsGroup", "fsGroup"], USER)
    spec = {
        **{name: value for name, value in more.items() if value},
        "securityContext": {
            "runAsNonRoot": True,
            **user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [
            {k: v for k, v in container.items() if v} | {"securityContext": UNPRIVILEGED}
        ],
        "volumes": volumes,
    }
    return {"metadata": {"labels": _labels(pods)}, "spec": spec}


def _nightly(pods: Pods, job: Manifest) -> list[Manifest]:
    """A CronJob that makes the RayJob anew each time, under an account that may do only that."""
    account, rbac = f"{pods.name}-nightly", "rbac.authorization.k8s.io"
    container = {
        "name": "start",
        "image": pods.image,
        "command": ["python", "-m", "graphfill.launch.nightly", "/job/rayjob.json"],
        "resources": {
            "requests": {"cpu": "100m", "memory": "128Mi"},
            "limits": {"memory": "256Mi"},
        },
        "volumeMounts": [{"name": "job", "mountPath": "/job"}],
    }
    volumes = [{"name": "job", "configMap": {"name": account}}]
    pod = _pod(pods, container, volumes, serviceAccountName=account, restartPolicy="OnFailure")
    found = [
        _named("v1", "ServiceAccount", pods),
        _named(
            f"{rbac}/v1",
            "Role",
            pods,
            rules=[{"apiGroups": ["ray.io"], "resources": ["rayjobs"], "verbs": ["create"]}],
        ),
        _named(
            f"{rbac}/v1",
            "RoleBinding",
            pods,
            roleRef={"apiGroup": rbac, "kind": "Role", "name": account},
            subjects=[{"kind": "ServiceAccount", "name": account}],
        ),
        _named("v1", "ConfigMap", pods, data={"rayjob.json": json.dumps(job, indent=1)}),
        _named(
            "batch/v1",
            "CronJob",
            pods,
            spec={
                "schedule": pods.schedule,
                "timeZone": "Etc/UTC",
                "jobTemplate": {"spec": {"template": pod}},
            },
        ),
    ]
    for manifest in found:
        manifest["metadata"]["name"] = account
    return found


def _monitoring(pods: Pods) -> list[Manifest]:
    scraping = {
        "selector": {"matchLabels": _labels(pods)},
        "podTargetLabels": ["ray.io/cluster"],
        "podMetricsEndpoints": [{"port": "graphfill", "interval": "15s"}],
    }
    rules = yaml.safe_load(resources.files(__package__).joinpath("alerts.yaml").read_text())
    return [
        _named("monitoring.coreos.com/v1", "PodMonitor", pods, spec=scraping),
        _named("monitoring.coreos.com/v1", "PrometheusRule", pods, spec=rules),
    ]
