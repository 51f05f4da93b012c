"""Reads what Dapr needs to know from an object that makes pods."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.kubernetes.names import OWNER, is_dns_label, is_label_value, is_qualified_name
from eventstack.model.opaque import Opaque
from eventstack.model.problems import Findings, InvalidError

WORKLOAD_KINDS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "Rollout": "argoproj.io/v1alpha1",
}
OTHER_POD_KINDS = {"CronJob": "batch/v1", "Job": "batch/v1", "Pod": "v1"}
"""Their pods get no Service, and no Service may select them."""
TEMPLATE_KINDS = {"ReplicaSet": "apps/v1", "PodTemplate": "v1"}
"""A Rollout's `workloadRef` can name these besides a Deployment."""

_KINDS = WORKLOAD_KINDS | OTHER_POD_KINDS | TEMPLATE_KINDS
_TEMPLATE_PATHS = {"CronJob": ("spec", "jobTemplate", "spec", "template"), "PodTemplate": ("template",), "Pod": ()}

WorkloadKey = tuple[str, str, str]
"""The parts are the namespace, the kind and the name."""


@dataclass(frozen=True)
class Workload:
    namespace: str
    kind: str
    name: str
    findings: Findings
    """Its problems are reported at the config key that brought it in."""
    origin: str = ""
    """This is its file and line, if it comes from a file."""
    own_annotations: dict[str, str] = field(default_factory=dict)
    """These are on the object itself. `labels` and `annotations` are on its pod template."""
    is_deleting: bool = False
    is_in_stack: bool = False
    reference: WorkloadKey | None = None
    match_labels: dict[str, str] = field(default_factory=dict)
    has_expressions: bool = False
    """This is true if its selector says more than `match_labels` can."""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    container_ports: dict[int, str] = field(default_factory=dict)
    has_own_sidecar: bool = False

    @property
    def key(self) -> WorkloadKey:
        return self.namespace, self.kind, self.name

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" + (f" ({self.origin})" if self.origin else "")


def makes_pods(manifest: Mapping[str, Any]) -> bool:
    """The API group counts too, because OpenKruise, for example, has a StatefulSet of its own."""
    kind, api_version = manifest.get("kind"), manifest.get("apiVersion")
    if not isinstance(kind, str) or kind not in _KINDS:
        return False
    return not api_version or str(api_version).rpartition("/")[0] == _KINDS[kind].rpartition("/")[0]


def read_workload(
    manifest: Manifest, findings: Findings, default_namespace: str = "default", origin: str = ""
) -> Workload | None:
    """Returns None for an object of another kind, or after it has recorded an error."""
    if not makes_pods(manifest):
        return None
    described = manifest["kind"]
    try:
        metadata = _mapping(manifest, "metadata")
        name = metadata.get("name") or metadata.get("generateName") or origin
        name = f"<{name.label}>" if isinstance(name, Opaque) else _text(name, "metadata.name")
        described += f" {name}"
        namespace = _text(metadata.get("namespace") or default_namespace, "metadata.namespace")
        if not is_dns_label(namespace):
            raise InvalidError(f"{namespace!r} is not a valid namespace", "Correct `metadata.namespace`.")
        return _with_details(Workload(namespace, manifest["kind"], name, findings, origin), manifest)
    except InvalidError as error:
        findings.error(f"{described}{f' ({origin})' if origin else ''}: {error.cause}", error.fix)
        return None


def follow_reference(workload: Workload, known: Mapping[WorkloadKey, Workload]) -> Workload | None:
    """Gives a Rollout the pod template of its `workloadRef`, and the selector too unless it has its own.

    Returns None if that workload is missing.
    """
    if workload.reference is None:
        return workload
    if (target := known.get(workload.reference)) is None:
        return None
    selecting = workload if workload.match_labels or workload.has_expressions else target
    return replace(
        workload,
        match_labels=selecting.match_labels,
        has_expressions=selecting.has_expressions,
        labels=target.labels,
        annotations=target.annotations,
        container_ports=target.container_ports,
        has_own_sidecar=target.has_own_sidecar,
    )


def _with_details(workload: Workload, manifest: Manifest) -> Workload:
    template = _TEMPLATE_PATHS.get(workload.kind, ("spec", "template"))
    containers = _items(manifest, *template, "spec", "containers")
    init_containers = _items(manifest, *template, "spec", "initContainers")
    containers += [container for container in init_containers if container.get("restartPolicy") == "Always"]
    reference = _mapping(manifest, "spec", "workloadRef") if workload.kind == "Rollout" else {}
    target = [_text(reference.get(part), f"spec.workloadRef.{part}") for part in ("kind", "name")]
    match_labels, has_expressions = _selector(manifest)
    return replace(
        workload,
        own_annotations=_texts(manifest, "metadata", "annotations", prefix="dapr.io/"),
        is_deleting=bool(manifest["metadata"].get("deletionTimestamp")) if manifest.get("metadata") else False,
        is_in_stack="/StackComponent/" in _texts(manifest, "metadata", "annotations", prefix=OWNER).get(OWNER, ""),
        reference=(workload.namespace, target[0], target[1]) if reference else None,
        match_labels=match_labels,
        has_expressions=has_expressions,
        labels=_known_texts(_mapping(manifest, *template, "metadata", "labels")),
        annotations=_texts(manifest, *template, "metadata", "annotations", prefix="dapr.io/"),
        container_ports=dict(_tcp_ports(containers)),
        has_own_sidecar=any(container.get("name") == "daprd" for container in containers),
    )


def _selector(manifest: Manifest) -> tuple[dict[str, str], bool]:
    labels, has_expressions = _texts(manifest, "spec", "selector", "matchLabels"), False
    for expression in _items(manifest, "spec", "selector", "matchExpressions"):
        values = expression.get("values")
        if expression.get("operator") == "In" and isinstance(values, list) and len(values) == 1:
            place = "spec.selector.matchExpressions"
            labels[_text(expression.get("key"), place)] = _text(values[0], place)
        else:
            has_expressions = True
    for key, value in labels.items():
        if not (is_qualified_name(key) and is_label_value(value)):
            raise InvalidError(f"`{key}: {value}` is not a valid label", "Correct `spec.selector`.")
    return labels, has_expressions


def _tcp_ports(containers: Iterable[Mapping[str, Any]]) -> Iterable[tuple[int, str]]:
    for container in containers:
        for port in _items(container, "ports") if container.get("name") != "daprd" else ():
            known = _known_texts(port)
            number = known.get("containerPort", "")
            if number.isdecimal() and len(number) <= 5 and (known.get("protocol") or "TCP") == "TCP":
                yield int(number), _known_texts(container).get("name", "")


_PASS_A_LITERAL = "It decides which Services exist, so the preview has to know it: pass a literal."


def _mapping(tree: Mapping[str, Any], *path: str) -> Mapping[str, Any]:
    for depth, part in enumerate(path, 1):
        found = tree.get(part) or {}
        if isinstance(found, Opaque):
            raise InvalidError(f"`{'.'.join(path[:depth])}` is not known yet", _PASS_A_LITERAL)
        if not isinstance(found, Mapping):
            raise InvalidError(f"`{'.'.join(path[:depth])}` is not a mapping", "Write `key: value` lines under it.")
        tree = found
    return tree


def _items(tree: Mapping[str, Any], *path: str) -> list[Mapping[str, Any]]:
    found = _mapping(tree, *path[:-1]).get(path[-1]) or []
    if isinstance(found, Opaque):
        return []
    if not isinstance(found, list | tuple) or not all(isinstance(item, Mapping | Opaque) for item in found):
        raise InvalidError(f"`{'.'.join(path)}` is not a list of mappings", "Start each item with `- `.")
    return [item for item in found if isinstance(item, Mapping)]


def _texts(tree: Mapping[str, Any], *path: str, prefix: str = "") -> dict[str, str]:
    entries = ((str(key), value) for key, value in _mapping(tree, *path).items())
    return {key: _text(value, f"{'.'.join(path)}[{key}]") for key, value in entries if key.startswith(prefix)}


def _known_texts(entries: Mapping[str, Any]) -> dict[str, str]:
    plain = {key: value for key, value in entries.items() if isinstance(value, str | int | float | None)}
    return {str(key): _text(value, key) for key, value in plain.items()}


def _text(value: object, place: str) -> str:
    if isinstance(value, Opaque):
        raise InvalidError(f"`{place}` is not known yet", _PASS_A_LITERAL)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if not isinstance(value, str | int | float | None):
        raise InvalidError(f"`{place}` is not a single value", "Write text there, and render any template first.")
    return "" if value is None else str(value)
