"""Manifests that run NATS, Kafka, PostgreSQL or another server on the real node."""

from collections.abc import Sequence
from pathlib import Path

from sandbox import kafka_server, tools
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


def kafka_manifests(namespace: str, folder: Path, nodes: int) -> list[Manifest]:
    """A StatefulSet behind the Service `kafka`, whose pods advertise their own names. They keep their data in `folder`.

    The pods mount Java and the system's libraries from the node, since an image of them would take long to build.
    """
    program, cluster_id = tools.path("kafka"), kafka_server.new_id()
    for node in range(nodes):
        kafka_server.copy_storage(program, folder / f"kafka-{node}", cluster_id, node)
        settings = {
            "node.id": node,
            "log.dirs": f"/data/kafka-{node}",
            "process.roles": "broker" if node else "broker,controller",
            "controller.quorum.voters": f"0@kafka-0.brokers.{namespace}.svc:9093",
            "listeners": "PLAIN://:9092" + ("" if node else ",CONTROLLER://:9093"),
            "advertised.listeners": f"PLAIN://kafka-{node}.brokers.{namespace}.svc:9092",
            "listener.security.protocol.map": "PLAIN:PLAINTEXT,CONTROLLER:PLAINTEXT",
        }
        (folder / f"kafka-{node}.properties").write_text(kafka_server.as_properties(kafka_server.SETTINGS | settings))
    container = {
        "image": images.BUSYBOX,
        "command": ["sh", "-c", 'exec "$0" "/data/$HOSTNAME.properties"', str(program)],
        "env": [{"name": "JAVA_TOOL_OPTIONS", "value": "-Dsun.net.inetaddr.negative.ttl=0"}],
    }
    deployment, service = server_manifests("kafka", 9092, container, str(folder))
    selector, template = deployment["spec"]["selector"], deployment["spec"]["template"]
    mounted = [str(path) for path in (tools.cache(), *map(Path, ("/lib", "/lib64", "/usr/lib"))) if path.exists()]
    for index, path in enumerate(mounted):
        template["spec"]["volumes"].append({"name": f"node-{index}", "hostPath": {"path": path}})
        mount = {"name": f"node-{index}", "mountPath": path, "readOnly": True}
        template["spec"]["containers"][0]["volumeMounts"].append(mount)
    pods = {"serviceName": "brokers", "replicas": nodes, "podManagementPolicy": "Parallel"}
    headless = {**service["spec"], "clusterIP": "None", "publishNotReadyAddresses": True}
    return [
        {**service, "metadata": {"name": "brokers"}, "spec": headless},
        {**deployment, "kind": "StatefulSet", "spec": {**pods, "selector": selector, "template": template}},
        service,
    ]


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
