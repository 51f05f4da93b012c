"""Lists the fields whose change makes Pulumi's Kubernetes provider delete an object and create it anew."""

from eventstack.model.differences import dig
from eventstack.model.kubernetes.fields import our_fields
from eventstack.model.kubernetes.manifests import Manifest

_RBAC = "rbac.authorization.k8s.io/v1"
_REPLACING_PATHS = {
    ("apps/v1", "Deployment"): ("spec.selector",),
    ("apps/v1", "DaemonSet"): ("spec.selector",),
    ("apps/v1", "StatefulSet"): (
        "spec.selector",
        "spec.serviceName",
        "spec.volumeClaimTemplates",
        "spec.podManagementPolicy",
        "spec.revisionHistoryLimit",
    ),
    ("batch/v1", "Job"): ("spec.template", "spec.selector", "spec.completions", "spec.parallelism"),
    ("v1", "Pod"): ("spec",),
    ("v1", "Service"): ("spec.clusterIP",),
    ("v1", "Secret"): ("type",),
    ("v1", "ResourceQuota"): ("spec.scopes",),
    ("v1", "PersistentVolume"): ("spec.csi", "spec.hostPath", "spec.local", "spec.nfs", "spec.iscsi", "spec.fc"),
    (_RBAC, "RoleBinding"): ("roleRef",),
    (_RBAC, "ClusterRoleBinding"): ("roleRef",),
    ("storage.k8s.io/v1", "StorageClass"): ("parameters", "provisioner"),
}


def replacing_paths(manifest: Manifest) -> tuple[str, ...]:
    """A PersistentVolumeClaim has none here, because its own kind decides when it is replaced."""
    api_version, kind = manifest.get("apiVersion", ""), manifest.get("kind", "")
    paths = _REPLACING_PATHS.get((api_version, kind), ())
    if kind in ("Secret", "ConfigMap") and manifest.get("immutable") is True:
        return (*paths, "data", "stringData", "binaryData")
    return paths


def changed_replacing_paths(old: Manifest, new: Manifest) -> list[str]:
    return [path for path in replacing_paths(new) if dig(old, *path.split(".")) != dig(new, *path.split("."))]


def may_be_replaced(wanted: Manifest, live: Manifest) -> bool:
    """Errs towards true, because only the API server knows its defaults, and `live` may have only its metadata."""
    ours = our_fields(live)
    for path in replacing_paths(wanted):
        keys = path.split(".")
        value = dig(wanted, *keys)
        if value is None:
            if dig(ours, *(f"f:{key}" for key in keys)) is not None:
                return True
        elif value != dig(live, *keys):
            return True
    return False
