"""How far a live pod or Deployment has come, by its status."""

from eventstack.model.kubernetes.manifests import Manifest


def statuses(pod: Manifest) -> list[Manifest]:
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def condition(live: Manifest, type_: str) -> Manifest:
    """Empty if the object has none of this type."""
    return next((each for each in live.get("status", {}).get("conditions") or () if each["type"] == type_), {})


def is_alive(pod: Manifest) -> bool:
    return pod["status"].get("phase") not in ("Succeeded", "Failed")


def generation_of(live: Manifest) -> str:
    """It changes when the object's `spec` is written, and when the object is replaced."""
    return f"{live['metadata']['uid'][:8]}-{live['metadata'].get('generation')}"


def has_finished(deployment: Manifest) -> bool:
    """Whether the newest pods have all come, and enough are available. Scaling since then does not undo that."""
    is_complete = condition(deployment, "Progressing").get("reason") == "NewReplicaSetAvailable"
    return is_rolled_out(deployment) or (is_complete and condition(deployment, "Available").get("status") == "True")


def is_rolled_out(deployment: Manifest) -> bool:
    status = deployment["status"]
    counts = (status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas"))
    is_current = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
    return is_current and all(count == deployment["spec"]["replicas"] for count in counts)
