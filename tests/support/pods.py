"""Plays the kubelet and the node autoscaler for pods that the simulated node leaves pending."""

import json
import secrets

from sandbox.processes import wait_until

PENDING = {"sandbox/outcome": "unready"}
RUNNING = {"running": {}}


def ended(code, message=""):
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", "message": message}}


def only_pod(cluster, namespace, selector="", other_than=None):
    def found():
        pods = cluster.items("pods", namespace, selector)
        return [pod for pod in pods if not other_than or pod["metadata"]["uid"] != other_than["metadata"]["uid"]]

    (pod,) = wait_until(found, f"a pod in {namespace}")
    return pod


def report(cluster, pod, *states, phase="Running", **details):
    """Gives the pod's containers these states, in order."""
    statuses = [
        {"name": each["name"], "image": each["image"], "imageID": "", "ready": False, "restartCount": 0, "state": state}
        | details
        for each, state in zip(pod["spec"]["containers"], states, strict=True)
    ]
    patch = json.dumps({"status": {"phase": phase, "containerStatuses": statuses}})
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    cluster.kubectl("patch", "pod", name, "--subresource=status", "--type=merge", "-p", patch, namespace=namespace)


def record(cluster, pod, reason, message="", type_="Normal", at="2030-01-01T00:00:00Z"):
    about = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "namespace", "uid")}}
    metadata = {"name": f"event-{secrets.token_hex(4)}", "namespace": about["namespace"]}
    event = {"involvedObject": about, "reason": reason, "message": message, "type": type_, "lastTimestamp": at}
    cluster.apply({"apiVersion": "v1", "kind": "Event", "metadata": metadata, **event})


def quota(cluster, namespace, pods):
    manifest = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
    cluster.apply(manifest | {"spec": {"hard": {"pods": str(pods)}}}, namespace=namespace)
    wait_until(lambda: cluster.get("resourcequota", "few", namespace)["status"].get("used"), "the quota to count")
