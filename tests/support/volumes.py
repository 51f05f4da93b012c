"""Volumes for claims, since neither node has a provisioner."""

import uuid


def volume(storage_class, path=None):
    """Without a `path` on the real node, nothing can mount it."""
    name = f"volume-{uuid.uuid4().hex[:12]}"
    source = {"hostPath": {"path": str(path)}} if path else {"csi": {"driver": "example.com", "volumeHandle": name}}
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "storageClassName": storage_class}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec | source}
