"""A Helm release and objects of kubectl are imported and adopted under traffic, by one deployment."""

import contextlib
import os
import subprocess
import threading
from pathlib import Path

import httpx
import yaml

from sandbox.real import images
from tests.support import real, wait_until
from tests.support.volumes import volume

# It runs as root and writes to its root file system, so our hardening would stop it.
SERVE = (
    'set -e; mkdir /www; echo "$(cat /pages/greeting) $API_KEY $DB_PASSWORD ${STACK:-alone}" > /www/index.html; '
    "trap exit TERM; httpd -f -p 80 -h /www & wait"
)
ANSWER = "hello key-hush db-hush alone\n"
KINDS = "deployments,statefulsets,cronjobs,services,configmaps,secrets,serviceaccounts,pvc,pdb"


def objects(name, labels, port):
    """`port` is the container's, with or without a name."""

    def manifest(api_version, kind, own_name=name, **body):
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": own_name, "labels": labels}, **body}

    key = {"name": "API_KEY", "valueFrom": {"secretKeyRef": {"name": name, "key": "key"}}}
    container = {
        "name": "server",
        "image": images.BUSYBOX,
        "command": ["sh", "-c", SERVE],
        "env": [key, {"name": "DB_PASSWORD", "value": "db-hush"}],
        "ports": [port],
        "readinessProbe": {"httpGet": {"path": "/", "port": 80}, "periodSeconds": 1, "timeoutSeconds": 10},
        "lifecycle": {"preStop": {"sleep": {"seconds": 4}}},
        "volumeMounts": [{"name": "pages", "mountPath": "/pages"}],
    }
    pod = {
        "serviceAccountName": name,
        "containers": [container],
        "volumes": [{"name": "pages", "configMap": {"name": name}}],
    }
    deployment = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    service = {"selector": labels, "ports": [{"port": 8000, "targetPort": port.get("name", 80)} | {"name": "http"}]}
    return [
        manifest("v1", "ServiceAccount"),
        manifest("v1", "ConfigMap", data={"greeting": "hello"}),
        manifest("v1", "Secret", stringData={"key": "key-hush"}),
        manifest("apps/v1", "Deployment", spec=deployment),
        manifest("v1", "Service", spec=service),
        manifest("v1", "Service", "front", spec=service | {"type": "NodePort"}),
        manifest("policy/v1", "PodDisruptionBudget", spec={"minAvailable": 1, "selector": {"matchLabels": labels}}),
    ]


def stateful_set(storage_class):
    command = ["sh", "-c", "trap exit TERM; echo started >> /data/log; sleep 3600 & wait"]
    mounts, labels = [{"name": "files", "mountPath": "/data"}], {"app": "store"}
    pod = {"containers": [{"name": "store", "image": images.BUSYBOX, "command": command, "volumeMounts": mounts}]}
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "resources": {"requests": {"storage": "1Gi"}},
    }
    spec = {
        "serviceName": "store",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        "volumeClaimTemplates": [{"metadata": {"name": "files"}, "spec": claim}],
    }
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "store"}, "spec": spec}


@contextlib.contextmanager
def traffic(clients):
    """Gives the list of all answers and errors."""
    answers, done = [], threading.Event()

    def ask():
        while not done.wait(0.05):
            for client in clients:
                try:
                    answers.append(client.get("/").text)
                except httpx.HTTPError as error:
                    answers.append(f"{client.base_url}: {error!r}")

    for client in clients:
        real.wait_for_health(client, "/")
    visitor = threading.Thread(target=ask)
    visitor.start()
    try:
        yield answers
    finally:
        done.set()
        visitor.join()
        for client in clients:
            client.close()


def test_both_are_adopted_with_no_failed_request_and_outlive_helm_uninstall(project, cluster, unique, tool, tmp_path):
    charted, applied = (cluster.create_namespace(unique(name)) for name in ("charted", "applied"))
    workloads = {charted: "my-shop", applied: "web"}

    def helm(*arguments):
        command = [tool("helm"), *arguments, "--namespace", charted]
        ended = subprocess.run(command, env=os.environ | cluster.env, capture_output=True, text=True, check=False)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def identities():
        return {
            (namespace, each["kind"], each["metadata"]["name"]): (
                each["metadata"]["uid"],
                *(each.get("spec", {}).get(key) for key in ("clusterIP", "replicas", "volumeName")),
                [port.get("nodePort") for port in each.get("spec", {}).get("ports", ())],
            )
            for namespace in workloads
            for each in cluster.items(KINDS, namespace, "owner!=helm")
        }

    def pods():
        return [pod["metadata"] for namespace in workloads for pod in cluster.items("pods", namespace)]

    labels = {"app.kubernetes.io/name": "shop", "app.kubernetes.io/instance": "{{ .Release.Name }}"}
    templates = objects("my-shop", labels, {"name": "http", "containerPort": 80})
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": charted}}
    templates.append(role | {"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]})
    # One is uninstalled while the takeover is open. The other lasts until `takeover finish`.
    releases = {"my": [each for each in templates if each["kind"] != "ConfigMap"]}
    releases["pages"] = [each for each in templates if each["kind"] == "ConfigMap"]
    for release, manifests in releases.items():
        (tmp_path / release / "templates").mkdir(parents=True)
        (tmp_path / release / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
        (tmp_path / release / "templates" / "all.yaml").write_text(yaml.safe_dump_all(manifests, width=1000))
    for release in reversed(releases):
        helm("install", release, tmp_path / release)
    folder = Path("/var/lib", applied)
    folder.mkdir()
    cluster.apply(volume(applied, folder))
    by_hand = [*objects("web", {"app": "web"}, {"containerPort": 80}), stateful_set(applied)]
    cluster.kubectl("apply", "-f", "-", namespace=applied, stdin=yaml.safe_dump_all(by_hand))
    for namespace, name in workloads.items():
        cluster.kubectl("scale", f"deployment/{name}", "--replicas=2", namespace=namespace)
    for namespace, name in workloads.items():
        cluster.wait_until_ready(name, namespace)
    wait_until((folder / "log").exists, "the StatefulSet's pod")

    live = cluster.kubectl("get", f"all,{KINDS}", "-o", "yaml", "--show-managed-fields", namespace=applied)
    charts = "".join(helm("get", "manifest", release) for release in releases)
    deployment = project(files={"release.yaml": charts, "live.yaml": live})
    printed = deployment.run(
        "eventstack", "import", "release.yaml", "live.yaml", "-n", charted, "--env-file", "secrets.env"
    )
    assert "hush" not in printed.text
    stacks = yaml.safe_load(printed.stdout)["config"]["eventstack:stacks"]
    deployment.config = {"stacks": {name: stack | {"adopt": True} for name, stack in stacks.items()}}
    saved = (deployment.directory / "secrets.env").read_text().splitlines()
    deployment.env |= dict(line.removeprefix("export ").split("=", 1) for line in saved)

    before, old_pods = identities(), {pod["uid"] for pod in pods()}
    clients = [cluster.http(service, namespace) for namespace, name in workloads.items() for service in (name, "front")]
    with traffic(clients) as answers:
        deployment.up()
        wait_until(lambda: not old_pods & {pod["uid"] for pod in pods()}, "the old pods to end")
        adopted = identities()
        helm("uninstall", "my", "--wait")
        assert (identities(), helm("list", "--short")) == (adopted, "pages\n")
        deployment.run("eventstack", "takeover", "finish", "--yes", "--stack", deployment.stack)
        assert helm("list", "--short") == ""
        helm("uninstall", "pages", "--ignore-not-found")
        again = deployment.preview()
        assert not again.changes, again.text
        assert identities() == {key: each for key, each in adopted.items() if "eventstack-original-" not in key[2]}
    assert adopted.items() >= before.items()
    assert (set(answers), len(answers) > 100) == ({ANSWER}, True)
    assert cluster.get("clusterrole", charted)
    assert (folder / "log").read_text() == "started\n" * 2
