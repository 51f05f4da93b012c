"""Manifests that run NATS, PostgreSQL or another server on the real node."""

from collections.abc import Sequence

from sandbox.kubectl import Manifest
from sandbox.real import images

POSTGRES_USER = "app"
POSTGRES_PASSWORD = "p@ss/w#r d$(X)"


def server_manifests(name: str, port: int, container: Manifest, data: str | None = None) -> list[Manifest]:
    """A one-pod Deployment and its Service. `data` is a folder of the node to mount at /data."""
    labels = {"app": name}
    probe = {"tcpSocket": {"port": port}, "periodSeconds": 1, "timeoutSeconds": 10}
    volume = {"hostPath": {"path": data, "type": "DirectoryOrCreate"}} if data else {"emptyDir": {}}
    mounts = [{"name": "data", "mountPath": "/data"}]
    pod = {
        "containers": [{"name": name, "readinessProbe": probe, "volumeMounts": mounts, **container}],
        "volumes": [{"name": "data", **volume}],
    }
    deployment = {
        "selector": {"matchLabels": labels},
        "strategy": {"type": "Recreate"},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    service = {"selector": labels, "ports": [{"name": name, "port": port}]}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": deployment},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": service},
    ]


def nats_manifests(name: str = "nats", args: Sequence[str] = (), data: str | None = None) -> list[Manifest]:
    container = {"image": images.NATS, "args": ["--jetstream", "--store_dir=/data", *args]}
    return server_manifests(name, 4222, container, data)


def postgres_manifests(
    name: str = "postgres", data: str | None = None, password: str = POSTGRES_PASSWORD
) -> list[Manifest]:
    env = {
        "POSTGRES_USER": POSTGRES_USER,
        "POSTGRES_PASSWORD": password.replace("$", "$$"),
        "PGDATA": "/data/postgres",
    }
    container = {"image": images.POSTGRES, "env": [{"name": key, "value": value} for key, value in env.items()]}
    return server_manifests(name, 5432, container, data)
