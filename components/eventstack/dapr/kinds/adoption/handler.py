"""Takes a Service over from the Dapr operator."""

from pulumi import dynamic

from eventstack.engine.provider import Handler, Props
from eventstack.kube.access import cluster_from
from eventstack.kube.fields import MANAGER, our_entry
from eventstack.kube.manifests import Manifest, ObjectId
from eventstack.kube.ownership import owner_of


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
    taken = [each for each in entries if "f:spec" in each.get("fieldsV1", {}) or each.get("manager") == MANAGER]
    return [our_entry("v1", (each.get("fieldsV1", {}) for each in taken)), *(e for e in entries if e not in taken)]
