"""Finds the objects by which NACK manages a stream, a consumer or a bucket, and stops NACK for them.

Any change to an object's `spec` makes NACK apply all of it again, unless `preventUpdate` is set. So that field is set
together with `preventDelete`, and is taken off only if what NACK then writes drops nothing.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Literal

from eventstack.adoption.owners.asset_operator import TAKEN_BY, doubt_error, is_taken_by
from eventstack.clients.kubernetes.cluster import Cluster, read_reference
from eventstack.clients.nats.live import LiveAsset
from eventstack.model.broker_url import Address, parse_url
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, identify
from eventstack.model.kubernetes.names import service_address
from eventstack.model.owner import Owner
from eventstack.model.problems import InvalidError
from eventstack.model.units import nanoseconds

API_VERSION = "jetstream.nats.io/v1beta2"
_PAUSED_FIELDS = "eventstack.dev/paused-fields"
_FLAGS = ("preventUpdate", "preventDelete")
# A prefix and these keys of an object's `spec` make up the name of the entry in a plan.
_NAME_PARTS = {
    "Consumer": ("", "streamName", "durableName"),
    "Stream": ("", "name"),
    "KeyValue": ("KV_", "bucket"),
    "ObjectStore": ("OBJ_", "bucket"),
}
# These keys of a `spec` decide what is kept. Each has its name on the wire, and the value that NACK sends without it.
_BYTES = {"maxBytes": ("max_bytes", 0)}
_KEEPING_SETTINGS: dict[str, dict[str, tuple[str, Any]]] = {
    "Stream": {
        "subjects": ("subjects", []),
        "retention": ("retention", "limits"),
        "maxAge": ("max_age", 0),
        "maxMsgs": ("max_msgs", 0),
        "maxMsgsPerSubject": ("max_msgs_per_subject", 0),
        **_BYTES,
    },
    "Consumer": {
        "filterSubjects": ("filter_subjects", []),
        "maxDeliver": ("max_deliver", 0),
        "inactiveThreshold": ("inactive_threshold", 0),
    },
    "KeyValue": {"history": ("max_msgs_per_subject", 1), "ttl": ("max_age", 0), **_BYTES},
    "ObjectStore": {"ttl": ("max_age", 0), **_BYTES},
}
Unnamed = Literal["take", "ask", "ignore"]


class _Server(Enum):
    """What an object says of its server, compared with ours."""

    SAME = auto()
    OTHER = auto()
    UNNAMED = auto()
    UNSURE = auto()


def objects_by_asset(cluster: Cluster) -> dict[str, list[Manifest]]:
    """Groups NACK's objects by the name of what they manage, on whichever server that is."""
    found = defaultdict(list)
    for kind, (prefix, *keys) in _NAME_PARTS.items():
        for record in cluster.select(API_VERSION, kind, None):
            found[prefix + "/".join(record.get("spec", {}).get(key, "") for key in keys)].append(record)
    return dict(found)


def managers_among(
    cluster: Cluster, namesakes: Sequence[Manifest], server: Mapping[str, Any], owner: Owner, *, unnamed: Unnamed
) -> list[Manifest]:
    """Returns the objects that manage the asset on our server, and raises if that cannot be told.

    Most objects leave their server to NACK's flags. `unnamed` says what becomes of such an object if there is no other.
    """
    if taken := [each for each in namesakes if is_taken_by(each, owner)]:
        return taken
    ours = parse_url(read_reference(server["url"], server.get("cluster"))).addresses
    judged = [(each, _compare_server(cluster, each, ours)) for each in namesakes if not annotation(each, TAKEN_BY)]
    same = [each for each, verdict in judged if verdict is _Server.SAME]
    likely = same or [each for each, verdict in judged if unnamed != "ignore" and verdict is not _Server.OTHER]
    is_unsure = not same and (unnamed == "ask" or any(verdict is _Server.UNSURE for _, verdict in judged))
    if likely and (is_unsure or len({identify(each).namespace for each in likely}) > 1):
        raise doubt_error("NACK", likely, owner)
    return likely


def _compare_server(cluster: Cluster, record: Manifest, ours: Sequence[Address]) -> _Server:
    spec, namespace = record["spec"], record["metadata"]["namespace"]
    urls = spec.get("servers")
    if not urls and spec.get("account"):
        urls = dig(cluster.get(ObjectId(API_VERSION, "Account", namespace, spec["account"])), "spec", "servers")
    try:
        theirs = [each for url in urls or () for each in parse_url(url if "://" in url else f"nats://{url}").addresses]
    except InvalidError:
        return _Server.UNSURE
    verdicts = {_compare_address(one, other) for one in theirs for other in ours}
    return next((each for each in (_Server.SAME, _Server.UNSURE, _Server.OTHER) if each in verdicts), _Server.UNNAMED)


def _compare_address(theirs: Address, ours: Address) -> _Server:
    """Two addresses may lead to one server. Only another port or a Service of another namespace is plainly another."""
    their_service = service_address(theirs.host) or service_address(f"{theirs.host}.svc")
    our_service = service_address(ours.host)
    if theirs.host == ours.host or (our_service and our_service == their_service):
        return _Server.SAME if theirs.port == ours.port else _Server.OTHER
    if our_service and theirs.host == our_service[0]:  # NACK's own namespace decides what a bare name means.
        return _Server.UNNAMED
    their_service = service_address(theirs.host)
    return _Server.OTHER if our_service and their_service and our_service[1] != their_service[1] else _Server.UNSURE


def is_paused(record: Manifest) -> bool:
    return all(dig(record, "spec", flag) for flag in _FLAGS)


def pause(cluster: Cluster, record: Manifest, owner: Owner) -> None:
    """Notes which of the two fields it sets, so that `end_pause` leaves those that the user had set."""
    missing = [flag for flag in _FLAGS if not dig(record, "spec", flag)]
    if missing or not is_taken_by(record, owner):
        marks = {TAKEN_BY: owner, _PAUSED_FIELDS: ",".join(sorted({*missing, *paused_fields(record)}))}
        cluster.patch(identify(record), {"metadata": {"annotations": marks}, "spec": dict.fromkeys(missing, True)})


def paused_fields(record: Manifest) -> list[str]:
    return [flag for flag in _FLAGS if flag in (annotation(record, _PAUSED_FIELDS) or "")]


def end_pause(cluster: Cluster, record: Manifest, fields: Sequence[str]) -> None:
    marks = dict.fromkeys((TAKEN_BY, _PAUSED_FIELDS))
    cluster.patch(identify(record), {"metadata": {"annotations": marks}, "spec": dict.fromkeys(fields)})


def lossy_settings(record: Manifest, live: LiveAsset) -> Iterator[str]:
    """Yields the keys of the `spec` that may drop messages if NACK writes them over the live settings."""
    spec = record["spec"] | ({"filterSubjects": [one]} if (one := record["spec"].get("filterSubject")) else {})
    for key, (field, default) in _KEEPING_SETTINGS[record["kind"]].items():
        wanted, found = spec.get(key) or default, live.config.get(field) or default
        if isinstance(default, int):
            is_lossy = _limit(wanted) < _limit(found)
        elif isinstance(default, list):
            is_lossy = bool(wanted) and set(wanted) != set(found)
        else:
            is_lossy = wanted != found
        if is_lossy:
            yield key


def _limit(value: int | str) -> float:
    """Zero and -1 both mean no limit. A duration that cannot be read counts as the lowest."""
    try:
        number = nanoseconds(value) if isinstance(value, str) else value
    except InvalidError:
        return 0
    return number if number > 0 else math.inf
