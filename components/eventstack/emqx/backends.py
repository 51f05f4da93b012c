"""Pins a Service without a selector to the pods that are ready."""

import ipaddress
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest, ObjectId, new_object, non_empty
from eventstack.model.opaque import Opaque, derive

SERVICE_NAME = "kubernetes.io/service-name"
SLICE_MANAGER = "endpointslice.kubernetes.io/managed-by"

_SLICE_SIZE = 100  # An EndpointSlice gets at most this many endpoints, and as many ports.

_Targets = tuple[tuple[str, int, str, str | None], ...]
"""This gives the name, number, protocol and application protocol of each port on one pod."""


def ready_pods(pods: Sequence[Manifest]) -> list[Manifest]:
    return sorted(filter(_is_ready, pods), key=lambda pod: pod["metadata"]["name"])


def pinned_backends(service: Manifest, pods: Sequence[Manifest] | Opaque) -> list[Manifest]:
    """Returns the Endpoints and the EndpointSlices. With no ready pod they are empty, so no stale address stays."""
    metadata, spec = service["metadata"], service["spec"]
    primary = next(iter(spec.get("ipFamilies", ())), None)
    subsets = derive(_subsets, spec["ports"], pods, primary)
    endpoints = new_object(
        ObjectId("v1", "Endpoints", metadata["namespace"], metadata["name"]),
        labels={**metadata["labels"], "endpointslice.kubernetes.io/skip-mirror": "true"},
        **non_empty(subsets=subsets),
    )
    if isinstance(pods, Opaque) or isinstance(spec["ports"], Opaque):
        return [endpoints, _slice(service, primary or "IPv4", 0, subsets, subsets)]
    slices = []
    for family in ("IPv4", "IPv6"):
        for index, (ports, members) in enumerate(_slice_contents(spec["ports"], pods, family)):
            slices.append(_slice(service, family, index, ports, members))
    return [endpoints, *(slices or [_slice(service, primary or "IPv4", 0, [], [])])]


def _is_ready(pod: Manifest) -> bool:
    conditions = pod.get("status", {}).get("conditions") or ()
    is_ready = any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
    return is_ready and not pod["metadata"].get("deletionTimestamp") and _address(pod, None) is not None


def _address(pod: Manifest, family: str | None) -> str | None:
    """Returns the pod's address in canonical form. Without a family, it is the primary address."""
    status = pod["status"]
    texts = filter(None, [status.get("podIP"), *(entry["ip"] for entry in status.get("podIPs") or ())])
    addresses = map(ipaddress.ip_address, texts)
    return next((str(address) for address in addresses if family in (None, f"IPv{address.version}")), None)


def _pods_by_targets(
    ports: Sequence[Manifest], pods: Sequence[Manifest], family: str | None
) -> dict[_Targets, list[Manifest]]:
    """A named target port may stand for another number on each pod, or be missing."""
    groups: dict[_Targets, list[Manifest]] = defaultdict(list)
    for pod in ready_pods(pods):
        named = {
            (port.get("name"), port.get("protocol", "TCP")): port["containerPort"]
            for container in pod["spec"]["containers"]
            for port in container.get("ports") or ()
        }
        targets = tuple(
            (port["name"], number, port["protocol"], port.get("appProtocol"))
            for port in ports
            if isinstance(number := named.get((port["targetPort"], port["protocol"]), port["targetPort"]), int)
        )
        if targets and _address(pod, family):
            groups[targets].append(pod)
    return groups


def _ports(targets: _Targets) -> list[Manifest]:
    return [
        non_empty(name=name, port=port, protocol=protocol, appProtocol=app) for name, port, protocol, app in targets
    ]


def _node_and_reference(pod: Manifest) -> Manifest:
    reference = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("namespace", "name", "uid")}}
    return non_empty(nodeName=pod["spec"].get("nodeName"), targetRef=reference)


def _subsets(ports: Sequence[Manifest], pods: Sequence[Manifest], family: str | None) -> list[Manifest]:
    return [
        {
            "addresses": [{"ip": _address(pod, family), **_node_and_reference(pod)} for pod in group],
            "ports": _ports(targets),
        }
        for targets, group in _pods_by_targets(ports, pods, family).items()
    ]


def _slice_contents(
    ports: Sequence[Manifest], pods: Sequence[Manifest], family: str
) -> list[tuple[list[Manifest], list[Manifest]]]:
    contents: list[tuple[list[Manifest], list[Manifest]]] = []
    for targets, group in _pods_by_targets(ports, pods, family).items():
        conditions = {"ready": True, "serving": True, "terminating": False}
        members = [
            {"addresses": [_address(pod, family)], "conditions": conditions, **_node_and_reference(pod)}
            for pod in group
        ]
        contents += product(_chunks(_ports(targets)), _chunks(members))
    return contents


def _chunks(items: list[Manifest]) -> list[list[Manifest]]:
    return [items[start : start + _SLICE_SIZE] for start in range(0, len(items), _SLICE_SIZE)]


def _slice(service: Manifest, family: str, index: int, ports: Any, endpoints: Any) -> Manifest:
    metadata = service["metadata"]
    name = f"{metadata['name']}-{family.lower()}-{index}"
    return new_object(
        ObjectId("discovery.k8s.io/v1", "EndpointSlice", metadata["namespace"], name),
        labels={**metadata["labels"], SERVICE_NAME: metadata["name"], SLICE_MANAGER: "eventstack.dev"},
        addressType=family,
        **non_empty(ports=ports, endpoints=endpoints),
    )
