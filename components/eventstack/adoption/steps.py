"""Says what a run takes over and how that changes it, refuses what it cannot, and plans the steps. It only reads."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pulumi

from eventstack.adoption import difference
from eventstack.adoption.closing import with_closing_step
from eventstack.adoption.former import Former
from eventstack.adoption.immutable import refuse_immutable
from eventstack.adoption.step import AnyPlan, with_adoption
from eventstack.adoption.taking import content_of, once_applied
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.adoption import TakeoverReport
from eventstack.model.changes import Change, Preview
from eventstack.model.differences import Hidden, shown
from eventstack.model.kubernetes.manifests import Manifest, identify, merge_patch
from eventstack.model.kubernetes.used_keys import to_base64
from eventstack.model.loss import Loss
from eventstack.model.opaque import derive, leaves, substitute
from eventstack.model.plan import OutputOf, Planned
from eventstack.model.problems import format_path
from eventstack.objects.kind import ObjectKind

if TYPE_CHECKING:
    from eventstack.engine.component import Component


def with_adoption_steps(component: "Component", plan: AnyPlan, paused_groups: Collection[str] = ()) -> AnyPlan:
    """For a vetted plan. An operator of one of the API groups `paused_groups` is seen to by a catalog."""
    if not any(entry.adopts or entry.taking for entry in plan.resources):
        return plan
    losses: list[Loss] = []
    reports = [_report(component, entry, losses) for entry in plan.resources if entry.taking]
    for former in dict.fromkeys(
        each.taking.former for each in plan.resources if each.taking and not each.taking.is_begun
    ):
        if former.api_version.partition("/")[0] not in paused_groups:
            warn_of_fight(component, former)
    for report in () if component.findings.errors else filter(None, reports):
        pulumi.log.warn(str(report), component)
    has_looked = not plan.manifests or component.cluster is not None
    place = format_path(component.findings.path) if has_looked else None
    return with_closing_step(with_adoption(plan, losses), place)


def warn_of_fight(component: "Component", former: Former) -> None:
    if fix := former.how_to_stop:
        component.findings.warn(f"while {former} is reconciled, it will undo what `up` changes in its objects", fix)


def _report(component: "Component", entry: Planned, losses: list[Loss]) -> TakeoverReport | None:
    wanted, cluster = entry.kind.manifest(entry), component.cluster
    assert wanted and cluster and entry.taking
    if entry.taking.is_applied or (live := cluster.get(identify(wanted))) is None:
        return None
    title = f"namespace {identify(live).name}" if live["kind"] == "Namespace" else str(identify(live))
    report = TakeoverReport(title, str(entry.taking.former))
    if not isinstance(entry.kind, ObjectKind):
        return report
    if refuse_immutable(wanted, live, component.findings):
        return None
    before, after = difference.comparable(live), difference.comparable(_foreseen(component, wanted, live))
    if live["kind"] == "Secret":
        data = {key: derive(to_base64, value) for key, value in (wanted.get("stringData") or {}).items()}
        data |= wanted.get("data") or {}
        before["data"], after["data"] = difference.secret_data(data, live, partial(_known, component))
        after.pop("stringData", None)
    fields = difference.shown_differences(before, after)
    if live.get("immutable") and any(not field.is_under("metadata") for field in fields):
        component.findings.error(
            f"{identify(live)} cannot be taken over: it is immutable, and the config gives it other data",
            "Give it the data that it has, or choose another `name`.",
        )
    losses += difference.losses(live, before, after)
    before, after = (each | {"metadata": wanted["metadata"]} for each in (before, after))
    change = Change(entry.kind, entry.name, "update", recorded=before, live=before, wanted=after, changed=fields)
    effects = [(str(each), each.destructive) for each in entry.kind.effects(change, Preview([change]))]
    return replace(report, effects=effects, fields=fields)


def _foreseen(component: "Component", wanted: Manifest, live: Manifest) -> Manifest:
    """By a dry run, which fills in the server's defaults and finds whatever else it would refuse."""
    target = once_applied(substitute(wanted, difference.hidden), live)
    if live["kind"] in ("Secret", "ConfigMap") or not _is_plain(content_of(target)):
        return target
    assert component.cluster is not None
    path, patch = component.cluster.path(*identify(live)), merge_patch(content_of(live), shown(content_of(target)))
    try:
        answer = component.cluster.request("PATCH", str(path), {"dryRun": "All"}, body=patch)
    except ClusterError as error:
        if error.status not in (400, 403, 422):
            raise
        if error.status != 403:  # a user who may only read gets the difference without the defaults
            component.findings.error(
                f"{identify(live)} cannot be taken over as the config has it: {str(error).splitlines()[0].rstrip('.')}",
                "Make the config match the live object there. In a stack, `patches` reaches any field.",
            )
        return target
    return content_of(answer) | {"metadata": target["metadata"]}


def _is_plain(tree: Any) -> bool:
    """Any text will do for an annotation."""
    if isinstance(tree, dict):
        return all(key == "annotations" or _is_plain(value) for key, value in tree.items())
    return all(map(_is_plain, tree)) if isinstance(tree, list) else not isinstance(tree, Hidden)


def _known(component: "Component", value: Any) -> str | None:
    """A generated value is read from the Secret itself."""
    if any(isinstance(leaf, OutputOf) for leaf in leaves(value)):
        return None
    revealed = component.sources.reveal(value)
    return revealed if isinstance(revealed, str) else None
