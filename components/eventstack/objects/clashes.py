"""Finds what another writer has put in the place of a field of ours.

An apply restores our field and leaves theirs, and the API server refuses an object that has both.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from eventstack.model.kubernetes.fields import FIELD_MANAGER, LIST_KEYS, FieldPath, item_key, managers_of
from eventstack.model.kubernetes.manifests import Manifest

KINDS_WITH_CLASHES = {
    "v1": ("Service",),
    "apps/v1": ("Deployment", "StatefulSet", "DaemonSet"),
    "batch/v1": ("CronJob", "Job"),
    "policy/v1": ("PodDisruptionBudget",),
}
_ONE_OF = (
    {"value", "valueFrom"},
    {"secretKeyRef", "configMapKeyRef", "fieldRef", "resourceFieldRef", "fileKeyRef"},
    {"exec", "httpGet", "tcpSocket", "grpc", "sleep"},
    {"subPath", "subPathExpr"},
    {"minAvailable", "maxUnavailable"},
)
# In each row, the first field may not be set while the second has one of these values.
_NOT_WITH = (
    ("rollingUpdate", "type", ("Recreate", "OnDelete")),
    ("localhostProfile", "type", ("RuntimeDefault", "Unconfined")),
    ("privileged", "allowPrivilegeEscalation", (False,)),
)


class Clash(NamedTuple):
    path: FieldPath
    place: str
    """This is the path as users write it."""


def find_clashes(wanted: Manifest, live: Manifest) -> list[Clash]:
    found = _clashes_in(wanted.get("spec"), live.get("spec"), Clash(("f:spec",), "spec"))
    return [clash for clash in found if managers_of(live, clash.path) != [FIELD_MANAGER]]


def _clashes_in(wanted: Any, live: Any, at: Clash, is_volume: bool = False) -> Iterator[Clash]:
    if not (isinstance(wanted, Mapping) and isinstance(live, Mapping)):
        return
    for key, value in live.items():
        here = Clash((*at.path, f"f:{key}"), f"{at.place}.{key}")
        if key not in wanted:
            if _excludes(wanted, key) or (is_volume and len(wanted) > 1):  # a volume has its name and one source
                yield here
        elif not (isinstance(value, list) and isinstance(wanted[key], list | tuple)):
            yield from _clashes_in(wanted[key], value, here)
        elif key == "ports":
            yield from _renumbered_ports(wanted[key], value, here)
        elif name := LIST_KEYS.get(key):
            ours = {item.get(name): item for item in wanted[key] if isinstance(item, Mapping)}
            for item in value:
                inside = Clash((*here.path, item_key(**{name: item[name]})), f"{here.place}[{item[name]}]")
                yield from _clashes_in(ours.get(item[name]), item, inside, key == "volumes")


def _excludes(wanted: Mapping[str, Any], key: str) -> bool:
    return any(key in group and group & wanted.keys() for group in _ONE_OF) or any(
        key == field and wanted.get(other) in values for field, other, values in _NOT_WITH
    )


def _renumbered_ports(wanted: Sequence[Any], live: list[Manifest], at: Clash) -> Iterator[Clash]:
    """Ports merge by number, so ours would come back beside one that was renumbered, under the same name."""
    ours = [{"protocol": "TCP", **port} for port in wanted if isinstance(port, Mapping)]
    for theirs in live:
        number = "port" if "port" in theirs else "containerPort"
        key = {number: theirs[number], "protocol": theirs["protocol"]}
        is_named_alike = any(port.get("name") == theirs.get("name") for port in ours)
        must_differ = "name" in theirs or number == "port"  # only a container may have several unnamed ports
        is_wanted = any(key.items() <= port.items() for port in ours)
        if is_named_alike and must_differ and not is_wanted:
            yield Clash((*at.path, item_key(**key)), f"{at.place}[{theirs[number]}]")
