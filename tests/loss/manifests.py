"""The objects and modules that the tests of loss deploy."""

DEFAULT_CLASS, OTHER_CLASS = "standard", "fast"
THEIRS = "example.com/theirs"
_VOLUME = {"accessModes": ["ReadWriteOnce"]}


def module(**settings):
    """Without services, unless it is given some: pods hold no data, and a run would wait for them."""
    return {"image": "registry.example.com/app", "version": "v1.0.0", "services": {}, **settings}


def worker(**settings):
    """With one pod, and nothing else."""
    return {"image": "registry.example.com/app", "version": "v1.0.0", "http": False, **settings}


def encrypting(kind="password"):
    return {"generate": kind, "encrypts": True}


def failing_module():
    return module(preUpgrade=[{"name": "check", "podAnnotations": {"sandbox/outcome": "fail"}}])


def storage_class(name):
    annotations = {"storageclass.kubernetes.io/is-default-class": str(name == DEFAULT_CLASS).lower()}
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name, "annotations": annotations},
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": True,
    }


def claim(name, **metadata):
    spec = {**_VOLUME, "resources": {"requests": {"storage": "1Gi"}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, **metadata}, "spec": spec}


def their_claim(name, owner=None):
    """`owner` is a live object."""
    manifest = claim(name, labels={THEIRS: "true"})
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        manifest["metadata"]["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    return manifest


def outside_owner(name):
    """Cluster-scoped, and grants nothing."""
    return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}}


def volume_for(live_claim):
    """Nothing ever mounts it."""
    reference = {key: live_claim["metadata"][key] for key in ("namespace", "name", "uid")}
    spec = {
        **_VOLUME,
        "capacity": {"storage": "1Gi"},
        "storageClassName": live_claim["spec"]["storageClassName"],
        "claimRef": reference,
        "csi": {"driver": "disks.example.com", "volumeHandle": reference["uid"]},
    }
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": f"pv-{reference['uid']}"},
        "spec": spec,
    }
