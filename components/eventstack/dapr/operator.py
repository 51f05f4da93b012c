"""Decides whether a Dapr Service is ours or the Dapr operator's.

The operator's Service reconciler is on by default, and overwrites whatever it finds.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from eventstack.dapr import sidecar as keys
from eventstack.dapr.service import service_name
from eventstack.dapr.workloads import WORKLOAD_KINDS, read_workload
from eventstack.model.kind import Inputs, Planned
from eventstack.model.kubernetes.fields import our_fields
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, identify
from eventstack.model.kubernetes.ownership import owner_of
from eventstack.model.owner import Owner
from eventstack.model.plan import Plan
from eventstack.model.problems import Findings
from eventstack.objects.network import ServiceKind
from eventstack.objects.plan import planned_object

OPERATOR = "dapr-operator"
"""Dapr's chart uses this as the label `app` of the operator's Deployment, and as the name of its container."""
_TRUE = ("1", "t", "true")


@dataclass(frozen=True)
class Reconciler:
    kinds: frozenset[str]
    """It makes Services for these kinds of workload. The set is empty while it is off."""
    namespace: str | None = None

    def serves(self, namespace: str, kinds: Iterable[str]) -> bool:
        return self.namespace in (None, namespace) and not self.kinds.isdisjoint(kinds)


def reconciler_of(operator: Manifest) -> Reconciler:
    """Reads the flags in the operator's Deployment."""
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
            if not equals:
                value = "true" if following.startswith("-") else following
            yield name, value


def controlling_workload(service: Manifest) -> ObjectId | None:
    for owner in service["metadata"].get("ownerReferences") or ():
        if owner.get("controller") and owner["kind"] in WORKLOAD_KINDS:
            return ObjectId(owner["apiVersion"], owner["kind"], service["metadata"]["namespace"], owner["name"])
    return None


def looks_reconciled(service: Manifest, controller: Manifest) -> bool:
    """Compares a Service with what a running reconciler makes, in the fields that all of Dapr's releases agree on."""
    workload, app_id = read_workload(controller, Findings()), annotation(service, keys.APP_ID)
    sidecar = workload and keys.read_sidecar(workload)
    if not sidecar or sidecar.app_id != app_id:  # The reconciler leaves a Service behind when its app goes.
        return identify(service).name == service_name(app_id)
    ports = {port.get("name"): port["port"] for port in service["spec"].get("ports", ())}
    selects_alike = service["spec"].get("selector") == controller["spec"].get("selector", {}).get("matchLabels")
    return selects_alike and ports.get("dapr-metrics") == sidecar.ports[keys.METRICS_PORT]


_TURN_OFF = "turn the operator's Service reconciler off (Helm value `dapr_operator.serviceReconciler.enabled=false`)"


@dataclass(frozen=True)
class DaprServiceKind(ServiceKind):
    how_to_adopt: str = ""
    workloads: tuple[str, ...] = ()
    """These are the kinds of the app's workloads."""

    def is_taken_back(self, entry: Planned, live: Inputs) -> bool:
        return _owning_workload(live) is not None or super().is_taken_back(entry, live)

    def refuse_foreign(self, entry: Planned, live: Inputs, findings: Findings) -> bool:
        identity, workload = identify(live), _owning_workload(live)
        if owner_of(live) and not workload:
            return False
        if live["spec"].get("clusterIP") != "None":
            findings.error(f"{identity} exists and is not headless, which cannot be changed", "Delete it.")
            return True
        if entry.adopts:
            return False
        cause = f"{identity} exists, and Eventstack did not make it"
        if workload:
            cause = f"{identity} belongs to the Dapr operator, for the {workload['kind']} `{workload['name']}`"
        how_to_adopt = self.how_to_adopt.format(app_id=annotation(entry.inputs, keys.APP_ID))
        findings.error(cause, f"To take it over, {_TURN_OFF} and {how_to_adopt}")
        return True


def _owning_workload(service: Manifest) -> Manifest | None:
    owners = service["metadata"].get("ownerReferences") or ()
    return next((each for each in owners if each["kind"] in WORKLOAD_KINDS), None)


def plan_dapr_service(
    service: Manifest,
    home: str | None,
    after: Sequence[str],
    adopts: bool,
    how_to_adopt: str,
    workloads: Sequence[str] = ("Deployment",),
) -> Planned:
    """In `how_to_adopt`, `{app_id}` stands for the app's id."""
    kind = DaprServiceKind("Service", "v1", how_to_adopt, tuple(workloads))
    return replace(planned_object(service, home, after), kind=kind, adopts=adopts)


class _OperatorsServiceKind(ServiceKind):
    """The operator has taken this Service from us. It stays in the plan, or Pulumi would delete it."""

    options: ClassVar[Mapping[str, Any]] = {"ignore_changes": ["metadata", "spec"], "retain_on_delete": True}
    checks_ownership = False

    def fit_to_live(self, entry: Planned, live: Inputs, owner: Owner, findings: Findings) -> Planned:
        return entry


def without_operators_services(plan: Plan, kept_by_operator: Mapping[str, Manifest | None], findings: Findings) -> Plan:
    """`kept_by_operator` maps the keys of entries to their live Services, or to None where there is none yet."""
    entries = []
    for entry in plan.resources:
        if entry.key not in kept_by_operator:
            entries.append(entry)
            continue
        _warn_of_ignored_settings(entry, findings)
        if (live := kept_by_operator[entry.key]) and our_fields(live):
            entries.append(replace(entry, kind=_OperatorsServiceKind("Service"), adopts=False))
    return replace(plan, resources=entries)


def _warn_of_ignored_settings(entry: Planned, findings: Findings) -> None:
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
