"""Reads workloads and their pods: the pod template, the status, and the marks of KEDA's autoscaler."""

from typing import Any

from eventstack.model.kubernetes.manifests import Manifest

KEDA_API_VERSION = "keda.sh/v1alpha1"
SCALED_OBJECT = "ScaledObject"
SCALED_BY = "eventstack.dev/scaled-by"
"""Marks a workload that has a ScaledObject of its name, so that only KEDA's users need the right to read one."""
PAUSED_REPLICAS = "autoscaling.keda.sh/paused-replicas"
RETENTION_POLICY = "persistentVolumeClaimRetentionPolicy"


def pod_spec(manifest: Manifest) -> dict[str, Any]:
    spec = manifest["spec"]
    found: dict[str, Any] = spec.get("jobTemplate", manifest)["spec"]["template"]["spec"]
    return found


def containers_of(pod: Manifest) -> list[Manifest]:
    return [*pod.get("initContainers", ()), *pod["containers"]]


def container_statuses(pod: Manifest) -> list[Manifest]:
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def condition(live: Manifest, type_: str) -> Manifest:
    """Returns an empty mapping if the object has no condition of this type."""
    return next((each for each in live.get("status", {}).get("conditions") or () if each["type"] == type_), {})


def is_alive(pod: Manifest) -> bool:
    return pod["status"].get("phase") not in ("Succeeded", "Failed")


def generation_of(live: Manifest) -> str:
    """Returns a value that changes when the object's `spec` is written, and when the object is replaced."""
    return f"{live['metadata']['uid'][:8]}-{live['metadata'].get('generation')}"


def has_finished_rollout(deployment: Manifest) -> bool:
    """Tells whether the last rollout completed and enough pods are available. Scaling since then does not undo that."""
    is_complete = condition(deployment, "Progressing").get("reason") == "NewReplicaSetAvailable"
    return is_rolled_out(deployment) or (is_complete and condition(deployment, "Available").get("status") == "True")


def is_rolled_out(deployment: Manifest) -> bool:
    """Tells whether exactly the wanted number of pods run at this moment, all up to date and available."""
    status = deployment["status"]
    counts = (status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas"))
    is_current = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
    return is_current and all(count == deployment["spec"]["replicas"] for count in counts)
