"""Helpers for the tests that deploy a stack."""

import base64
import contextlib
import json
import subprocess


def changed(result):
    """Such as `update Deployment orders`, without the stack's name."""
    # Pulumi copies the config into a hidden provider, which changes with every edit, as the guard's lists do.
    hidden = (":pulumi-python", ":Guard", ":Inventory", ":Keeper", ":ClaimRetention")
    shown = [step for step in result.changes if not step.type.endswith(hidden)]
    return {f"{op} {type_.rpartition(':')[2]} {name.partition('/')[2]}" for op, type_, name in shown}


def secret(name, labels=None, annotations=None, **values):
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values}


def secret_data(cluster, name, namespace):
    return {
        key: base64.b64decode(value).decode() for key, value in cluster.get("secret", name, namespace)["data"].items()
    }


def replicas(cluster, name, namespace):
    return cluster.get("deployment", name, namespace)["spec"]["replicas"]


def crd(group, kind, annotations=None):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}", "annotations": annotations or {}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@contextlib.contextmanager
def pod_history(cluster, kubectl, namespace, folder):
    """Afterwards the list holds, for each change to a pod, the labels of all the pods that were alive."""
    history, log = [], folder / f"pods-{namespace}.json"
    command = [kubectl, "--kubeconfig", cluster.kubeconfig, "get", "pods", "-n", namespace, "-w", "-o", "json"]
    with log.open("w") as output, subprocess.Popen([*command, "--output-watch-events"], stdout=output) as watch:
        try:
            yield history
        finally:
            watch.terminate()
    text, alive = log.read_text().strip(), {}
    while text.endswith("}"):
        event, end = json.JSONDecoder().raw_decode(text)
        text, pod = text[end:].lstrip(), event["object"]
        alive[pod["metadata"]["name"]] = pod["metadata"]["labels"]
        if event["type"] == "DELETED" or pod["status"].get("phase") in ("Succeeded", "Failed"):
            del alive[pod["metadata"]["name"]]
        history.append(list(alive.values()))
