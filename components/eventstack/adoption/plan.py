"""Decides whose each planned object is, reports what a run takes over, and adds the steps that take it.

Components call `vet_plan` and then `plan_adoption`. Both run in previews, so they only read.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from eventstack.adoption import preview
from eventstack.adoption.adopted import with_adopted_step
from eventstack.adoption.asset_pause import with_operators_paused
from eventstack.adoption.owners import UnknownOwner, former_owner_of, owners_of, record_of
from eventstack.adoption.owners.base import FormerOwner
from eventstack.adoption.owners.operators import CatalogOperator
from eventstack.adoption.take import AnyPlan, with_adoption_step
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.model.adoption import APPLIED_ON_ADOPTION, HOW_TO_END, AdoptionProgress, TakeoverReport
from eventstack.model.kind import Change, Planned, Preview
from eventstack.model.kubernetes.manifests import Manifest, annotation, identify
from eventstack.model.kubernetes.names import APPLIED
from eventstack.model.kubernetes.ownership import is_ours, is_partly_adopted, is_taken_back, other_owner_of
from eventstack.model.loss import Loss
from eventstack.model.owner import Owner, rename_hint
from eventstack.model.problems import Findings, format_path
from eventstack.objects.kind import ObjectKind
from eventstack.objects.retention import without_retention_owner
from eventstack.objects.validation import refuse_invalid

_LISTINGS_IN_FLIGHT = 8


@dataclass(frozen=True)
class AdoptionContext:
    """What planning an adoption needs of its component."""

    connect: Callable[[], Cluster | None]
    """This returns None in a preview that has yet to create the cluster. A broker may never call it."""
    owner: Owner
    findings: Findings
    reveal: Callable[[Any], Any]
    report: Callable[[TakeoverReport], None]


def vet_plan(context: AdoptionContext, plan: AnyPlan, absent_namespace: str | None = None) -> AnyPlan:
    """Checks each entry against the live object that has its name, with one listing for each kind and namespace.

    The API server then checks those that are new or may change.
    """
    groups: dict[tuple[str, str, str], dict[str, Planned]] = defaultdict(dict)
    for entry in plan.resources:
        if manifest := entry.kind.manifest(entry):
            api_version, kind, namespace, name = identify(manifest)
            if namespace:
                groups[api_version, kind, namespace][name] = entry
    if not groups or (cluster := context.connect()) is None:
        return plan

    def list_objects(group: tuple[str, str, str]) -> list[Manifest]:
        # An object of the whole cluster is planned with the stack's namespace too, and may be there before it.
        if group[2] == absent_namespace and cluster.resources(group[0]).get(group[1], {}).get("namespaced", True):
            return []
        needs_spec = any(entry.kind.needs_live_spec for entry in groups[group].values())
        return cluster.select(*group, metadata_only=not needs_spec)

    with ThreadPoolExecutor(_LISTINGS_IN_FLIGHT) as pool:
        listings = list(pool.map(list_objects, groups))
    vetted, keys, settled = {}, {entry.key for entry in plan.resources}, set()
    for entries, listing in zip(groups.values(), listings, strict=True):
        for found in listing:
            if named := entries.get(found["metadata"]["name"]):
                live = without_retention_owner(cluster, found, context.owner, keys)
                named = replace(named, adoption=check_ownership(context, named, live))
                vetted[named.key] = named.kind.fit_to_live(named, live, context.owner, context.findings)
                if _is_settled(vetted[named.key], live):
                    settled.add(named.key)
    objects = [vetted.get(entry.key, entry) for entries in groups.values() for entry in entries.values()]
    if not context.findings.errors:
        unsettled = [entry for entry in objects if entry.key not in settled]
        refuse_invalid(cluster, unsettled, vetted, absent_namespace, context.findings)
    return replace(plan, resources=[vetted.get(entry.key, entry) for entry in plan.resources])


def _is_settled(entry: Planned, live: Manifest) -> bool:
    """Only a workload records what was sent. For any other object of ours, the provider's dry run is enough."""
    if not isinstance(entry.kind, ObjectKind):
        return True
    is_taken = entry.adoption and not entry.adoption.is_applied
    return not is_taken and annotation(entry.inputs, APPLIED) == annotation(live, APPLIED)


def check_ownership(context: AdoptionContext, entry: Planned, live: Manifest) -> AdoptionProgress | None:
    """Returns the progress if this run adopts the object, and None if that is ours already or is refused."""
    identity, owner, findings = identify(live), context.owner, context.findings
    kind = entry.kind if isinstance(entry.kind, ObjectKind) else None
    if kind and not kind.checks_ownership:
        return None
    is_lost = kind.is_taken_back(entry, live) if kind else is_taken_back(live, None, adopts=entry.adopts)
    if other := other_owner_of(live, owner):
        fix = "Remove it there and deploy that first, or choose another name or namespace."
        findings.error(f"{identity} belongs to {other}", fix + rename_hint(other, owner))
    elif is_ours(live, owner) and not is_lost:
        if record := record_of(live):
            findings.warn(f"the takeover from {record.former.summary_name} is open", HOW_TO_END)
        if is_partly_adopted(live, owner):
            return AdoptionProgress(is_begun=True, is_applied=annotation(live, APPLIED_ON_ADOPTION) is not None)
    elif kind and kind.refuse_foreign(entry, live, findings):
        return None
    elif not entry.adopts:
        fix = "To take it over as it runs, set `adopt: true`. Or choose another name or namespace."
        findings.error(f"{identity} {former_owner_of(live).conflict}", fix)
    elif "deletionTimestamp" in live["metadata"]:
        findings.error(f"{identity} is being deleted, so it cannot be taken over", "Wait until it is gone.")
    else:
        return AdoptionProgress()
    return None


def plan_adoption(context: AdoptionContext, plan: AnyPlan, operators: Sequence[CatalogOperator] = ()) -> AnyPlan:
    """Adds the steps to a vetted plan that lacks them. The `operators` get no warning, because `up` pauses them."""
    if plan.of("Adopted") or not any(entry.adopts or entry.adoption for entry in plan.resources):
        return plan
    plan = with_operators_paused(plan, context.connect, context.owner, context.reveal, context.findings)
    reports: list[TakeoverReport] = []
    losses: list[Loss] = []
    vetted_owners: set[FormerOwner] = set()
    keys = {entry.key for entry in plan.resources}
    for entry in plan.resources:
        if entry.adoption is None or entry.adoption.is_applied:
            continue
        cluster, wanted = context.connect(), entry.kind.manifest(entry)
        assert cluster and wanted
        if (live := cluster.get(identify(wanted))) is None:
            continue
        live = without_retention_owner(cluster, live, context.owner, keys)
        if entry.adoption.is_begun:
            former = record.former if (record := record_of(live)) else UnknownOwner()
        else:
            former = former_owner_of(live)
            if not any(operator.is_same_as(former) for operator in operators):
                _warn_of_controller(former, context.findings)
            for each in set(owners_of(live)) - vetted_owners:
                vetted_owners.add(each)
                if reason := each.why_not_stop(cluster):
                    context.findings.error(*reason)
        reports.append(_report(context, cluster, entry, live, former, losses))
    if not context.findings.errors:
        for report in reports:
            context.report(report)
    has_looked = not plan.manifests or context.connect() is not None
    place = format_path(context.findings.path) if has_looked else ""
    return with_adopted_step(with_adoption_step(plan, losses), place)


def _warn_of_controller(former: FormerOwner, findings: Findings) -> None:
    if fix := former.how_to_stop:
        findings.warn(f"while {former} is reconciled, it will undo what `up` changes in its objects", fix)


def _report(
    context: AdoptionContext, cluster: Cluster, entry: Planned, live: Manifest, former: FormerOwner, losses: list[Loss]
) -> TakeoverReport:
    """Also refuses an object that cannot be made to match, and adds what the adoption destroys to `losses`."""
    identity, wanted, findings = identify(live), entry.inputs, context.findings
    title = f"namespace {identity.name}" if identity.kind == "Namespace" else str(identity)
    report = TakeoverReport(title, str(former))
    if not isinstance(entry.kind, ObjectKind) or preview.refuse_immutable_fields(wanted, live, findings):
        return report
    before, after = preview.before_and_after(cluster, wanted, live, context.reveal, findings)
    fields = preview.printable_differences(before, after)
    if live.get("immutable") and any(not field.is_under("metadata") for field in fields):
        findings.error(
            f"{identity} cannot be taken over: it is immutable, and the config gives it other data",
            "Give it the data that it has, or choose another `name`.",
        )
    losses += preview.find_losses(live, before, after)
    before, after = (side | {"metadata": wanted["metadata"]} for side in (before, after))
    change = Change(entry.kind, entry.name, "update", recorded=before, live=before, wanted=after, changed=fields)
    effects = [(str(effect), effect.destructive) for effect in entry.kind.effects(change, Preview([change]))]
    return replace(report, effects=effects, fields=fields)
