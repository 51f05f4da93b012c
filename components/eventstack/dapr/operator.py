"""Tells whether Dapr's operator keeps a Service. Its reconciler is on by default, and overwrites whatever it finds."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from eventstack.dapr import sidecar as keys
from eventstack.dapr.service import service_name
from eventstack.dapr.service_kind import DaprServiceKind
from eventstack.dapr.workloads import WORKLOAD_KINDS, read_workload
from eventstack.model.kubernetes.fields import our_fields
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, identify
from eventstack.model.plan import Inputs, Plan, Planned
from eventstack.model.problems import Findings
from eventstack.objects.network import ServiceKind

OPERATOR = "dapr-operator"
"""In Dapr's chart: the label `app` of its Deployment, and the name of its container."""
_TRUE = ("1", "t", "true")


@dataclass(frozen=True)
class Reconciler:
    kinds: frozenset[str]
    """The kinds of workload that it makes Services for. None while it is off."""
    namespace: str | None = None

    def serves(self, namespace: str, kinds: Iterable[str]) -> bool:
        return self.namespace in (None, namespace) and not self.kinds.isdisjoint(kinds)


def reconciler_of(operator: Manifest) -> Reconciler:
    """By the flags in the operator's Deployment."""
    containers = operator["spec"]["template"]["spec"]["containers"]
    container = next((each for each in containers if each["name"] == OPERATOR), containers[0])
    flags = dict(_flags([*container.get("command", ()), *container.get("args", ())]))
    if operator["spec"].get("replicas") == 0 or flags.get("disable-service-reconciler", "").lower() in _TRUE:
        return Reconciler(frozenset())
    has_rollouts = flags.get("enable-argo-rollout-service-reconciler", "").lower() in _TRUE
    kinds = frozenset({"Deployment", "StatefulSet", *(["Rollout"] if has_rollouts else [])})
    return Reconciler(kinds, flags.get("watch-namespace") or None)


def _flags(words: list[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            yield name, value if equals else "true" if following.startswith("-") else following


def controlling_workload(service: Manifest) -> ObjectId | None:
    for owner in service["metadata"].get("ownerReferences") or ():
        if owner.get("controller") and owner["kind"] in WORKLOAD_KINDS:
            return ObjectId(owner["apiVersion"], owner["kind"], service["metadata"]["namespace"], owner["name"])
    return None


def is_kept_up(service: Manifest, controller: Manifest) -> bool:
    """Whether it is as a running reconciler would have it, in what every release of Dapr agrees on."""
    workload, app_id = read_workload(controller, Findings()), annotation(service, keys.APP_ID)
    sidecar = workload and keys.read_sidecar(workload)
    if not sidecar or sidecar.app_id != app_id:  # the reconciler leaves a Service behind when its app goes
        return identify(service).name == service_name(app_id)
    ports = {port.get("name"): port["port"] for port in service["spec"].get("ports", ())}
    selects_alike = service["spec"].get("selector") == controller["spec"].get("selector", {}).get("matchLabels")
    return selects_alike and ports.get("dapr-metrics") == sidecar.ports[keys.METRICS_PORT]


class _OperatorsServiceKind(ServiceKind):
    """One that the state has from before the operator took it. Were it dropped, Pulumi would delete it."""

    options: ClassVar[Mapping[str, Any]] = {"ignore_changes": ["metadata", "spec"], "retain_on_delete": True}

    def vet(self, entry: Planned, live: Inputs, owner: str, findings: Findings) -> Planned:
        return entry


def left_to_operator(plan: Plan, theirs: Mapping[str, Manifest | None], findings: Findings) -> Plan:
    """`theirs` has the live Service, if there is one, by the key of each entry that the operator keeps."""
    entries = []
    for entry in plan.resources:
        if entry.key not in theirs:
            entries.append(entry)
            continue
        _warn_of_what_it_drops(entry, findings)
        if (live := theirs[entry.key]) and our_fields(live):
            entries.append(replace(entry, kind=_OperatorsServiceKind("Service"), adopts=False))
    return replace(plan, resources=entries)


def _warn_of_what_it_drops(entry: Planned, findings: Findings) -> None:
    assert isinstance(entry.kind, DaprServiceKind)
    effects = {
        "`adopt` has no effect": entry.adopts,
        "it gets no `labels`": entry.inputs["metadata"]["labels"].keys() - {keys.ENABLED},
        "`appProtocol` is up to the operator": any("appProtocol" in port for port in entry.inputs["spec"]["ports"]),
        "it leads to only one of the app's workloads at a time": len(entry.kind.workloads) > 1,
    }
    if applying := [effect for effect, applies in effects.items() if applies]:
        findings.warn(
            f"Dapr's operator keeps the {entry.key}, so {' and '.join(applying)}",
            "For Eventstack to keep it, set the Helm value `dapr_operator.serviceReconciler.enabled=false`, "
            "and use `adopt`.",
        )
