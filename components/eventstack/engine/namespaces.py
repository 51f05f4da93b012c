"""Refuses a namespace that neither exists nor is about to, before `up` would trip over it."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.engine import sdk
from eventstack.engine.component import Component
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.problems import Findings


def require_namespaces(component: Component, wanted: Mapping[str, Findings], after: Sequence[pulumi.Resource]) -> None:
    if (cluster := component.cluster) is None:
        return
    if not (missing := [name for name in wanted if _is_missing(cluster, name)]):
        return
    # In `up` this waits until they are made. In a preview, an unknown id tells that they will be.
    coming = {_namespace_made_by(resource) for resource in (*after, *component.prerequisites) if _is_new(resource)}
    for name in missing:
        if not coming & {name, None} and _is_missing(cluster, name):
            wanted[name].error(
                f"the namespace `{name}` does not exist",
                f"Correct the name, or run `kubectl create namespace {name}`. If this program makes it, pass its "
                "resource as `after`.",
            )


def _is_missing(cluster: Cluster, name: str) -> bool:
    try:
        return cluster.get(ObjectId("v1", "Namespace", None, name)) is None
    except ClusterError as error:
        if error.status == 403:  # a user who is confined to namespaces may not read them
            return False
        raise


def _is_new(resource: pulumi.Resource) -> bool:
    if isinstance(resource, pulumi.CustomResource):
        return sdk.wait_for(resource.id) is pulumi.UNKNOWN
    return any([_is_new(child) for child in sdk.children(resource)])  # noqa: C419 - waits for every child


def _namespace_made_by(resource: Any) -> str | None:
    """None where that cannot be told, which counts for any namespace."""
    if not resource.pulumi_resource_type.endswith((":Namespace", ":NamespacePatch")):
        return None
    metadata = getattr(resource, "metadata", None)
    name = sdk.wait_for(getattr(resource, "name", None) if metadata is None else metadata["name"])
    return name if isinstance(name, str) else None
