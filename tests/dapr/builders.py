"""Workloads for the Dapr tests."""


def workload(name, app_id=None, labels=None, *, kind="Deployment", namespace="shop", selector=None, **annotations):
    """An annotation is written like `metrics_port="9091"`."""
    labels = labels or {"app": name}
    notes = {"dapr.io/enabled": "true", "dapr.io/app-id": app_id} if app_id is not None else {}
    notes |= {f"dapr.io/{key.replace('_', '-')}": value for key, value in annotations.items()}
    template = {
        "metadata": {"labels": dict(labels), "annotations": notes},
        "spec": {"containers": [{"name": "app", "image": "registry.example.com/app:1"}]},
    }
    return {
        "apiVersion": {"Rollout": "argoproj.io/v1alpha1", "Job": "batch/v1"}.get(kind, "apps/v1"),
        "kind": kind,
        "metadata": {"name": name, **({"namespace": namespace} if namespace else {})},
        "spec": {"selector": {"matchLabels": dict(labels)} if selector is None else selector, "template": template},
    }


def injected(manifest):
    """With the label that Dapr's injector would put on its pods."""
    metadata = manifest["spec"]["template"]["metadata"]
    metadata["labels"]["dapr.io/app-id"] = metadata["annotations"]["dapr.io/app-id"]
    return manifest


def rollout(name, target, kind="Deployment", namespace="shop", **spec):
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": target}
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"workloadRef": reference, **spec},
    }
