"""Takes a Service over from the Dapr operator."""

from typing import Any

from pulumi import dynamic

from eventstack.engine.provider import Handler, Props
from eventstack.kube.access import cluster_from
from eventstack.kube.manifests import Manifest, ObjectId
from eventstack.kube.ownership import owner_of

_MANAGER = "eventstack"


class AdoptionHandler(Handler):
    """Runs before the Service is applied, and again if an operator has taken it back.

    An apply can neither drop the owner reference nor replace a port while another manager has written them, so this
    first makes that manager's fields ours.
    """

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=olds != news or _to_adopt(news) is not None)

    def create(self, props: Props) -> tuple[str, Props]:
        if (live := _to_adopt(props)) is not None:
            metadata = {
                "resourceVersion": live["metadata"]["resourceVersion"],
                "ownerReferences": None,
                "managedFields": _as_ours(live["metadata"].get("managedFields") or []),
            }
            cluster_from(props.get("cluster")).patch(_service(props), {"metadata": metadata})
        return f"{props['namespace']}/{props['service']}", props


def _service(props: Props) -> ObjectId:
    return ObjectId("v1", "Service", props["namespace"], props["service"])


def _to_adopt(props: Props) -> Manifest | None:
    live = cluster_from(props.get("cluster")).get(_service(props))
    return live if live and (live["metadata"].get("ownerReferences") or not owner_of(live)) else None


def _as_ours(entries: list[Manifest]) -> list[Manifest]:
    """Whoever wrote only labels, annotations or the status keeps them."""
    kept, fields = [], dict[str, Any]()
    for entry in entries:
        if "f:spec" in entry.get("fieldsV1", {}) or entry.get("manager") == _MANAGER:
            fields = _union(fields, entry.get("fieldsV1", {}))
        else:
            kept.append(entry)
    ours = {"manager": _MANAGER, "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields}
    return [ours, *kept]


def _union(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return {key: _union(first.get(key, {}), second.get(key, {})) for key in first | second}
