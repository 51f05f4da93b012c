"""The Resume kind, which starts again the workloads and CronJobs that a Run stopped."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from eventstack.model.differences import dig, inline
from eventstack.model.kind import Change, Effect, Inputs, Kind, Planned, Preview
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import MODULE_LABEL
from eventstack.model.plan import CLUSTER
from eventstack.model.problems import listed
from eventstack.model.properties import Properties
from eventstack.stack.namespace import present_module_names
from eventstack.stack.rollout.run import WORKLOAD_KINDS, Run

# A Run puts these annotations on what it stops, so that they outlive a failed or killed `up`.
STOPPED_AT = "eventstack.dev/stopped-at-replicas"
STOPPED_FOR = "eventstack.dev/stopped-for"
SUSPENDED = "eventstack.dev/suspended-for-migration"
REPLAY = "the replay of "
"""The purpose starts with this if `eventstack replay` has stopped the pods."""


class ResumeProperties(Properties):
    cluster: Inputs | None = None
    namespace: str
    timeout: int
    deployments: list[Inputs]
    stops: Sequence[str] = ()
    """This changes whenever an earlier Run will stop something, so that a preview shows the Resume too."""
    cron_jobs: Mapping[str, bool] = MappingProxyType({})
    """This has each CronJob's own `suspend`, by its name."""
    disabled: Sequence[str] = ()
    """These Deployments are left out for now, and get their scale back when they return."""
    counts: Mapping[str, int] = MappingProxyType({})
    """The handler notes here the manual scale of each disabled Deployment."""

    @property
    def declared_replicas(self) -> dict[tuple[str, str], int | None]:
        """Returns the count that the config sets for each workload, by its kind and name."""
        return {(each.get("kind", "Deployment"), each["name"]): each.get("replicas") for each in self.deployments}


class ResumeKind(Kind):
    diff_keys = ("stops",)
    restarts_stopped_pods = True

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (2, change.logical_name)

    def separate_drift(self, change: Change, preview: Preview) -> Iterator[Change]:
        """What a Run has stopped is no drift, because Pulumi itself stopped it."""
        if not _covers_whole_stack(change):
            return
        for each in preview.siblings(change, *WORKLOAD_KINDS, "CronJob"):
            key = _stopped_field(each.outputs)
            if ours := [field for field in each.drifted if key and field.is_under("spec", key)]:
                changed = [*each.changed, *(field for field in ours if not field.overlaps(each.changed))]
                yield replace(each, changed=changed, drifted=[field for field in each.drifted if field not in ours])

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if _covers_whole_stack(change):
            workloads = preview.siblings(change, *WORKLOAD_KINDS)
            namespace = next((each.inputs for each in preview.siblings(change, "Namespace")), None)
            for text in describe_downtime((each.outputs for each in workloads), namespace):
                yield change.effect(text, drift=True)
            yield from _scale_effects(change, workloads)
        if change.action == "update" and not change.changed:
            subject = inline(change.logical_name.removesuffix("/resume").removesuffix("/cron-jobs").rpartition("/")[2])
            if ResumeProperties(change.inputs).cron_jobs:
                subject = f"the schedule of {subject}"
            yield change.effect(f"an unfinished `up` left {subject} stopped, and it is started again", drift=True)


KIND = ResumeKind("Resume")


def plan_resume(
    namespace: str,
    module: str | None,
    deployments: Sequence[Manifest],
    stopped_by: Sequence[Run],
    timeout: int,
    after: Iterable[str],
    disabled: Sequence[str] = (),
) -> Planned:
    inputs = {
        "cluster": CLUSTER,
        "namespace": namespace,
        "deployments": list(map(_summary, deployments)),
        "stops": [run.once_for or run.stop for run in stopped_by],
        "timeout": timeout,
        **non_empty(disabled=list(disabled)),
    }
    return Planned(KIND, f"{module}/resume" if module else "resume", inputs, tuple(dict.fromkeys(after)))


def plan_cron_resume(namespace: str, migration: Run, cron_jobs: Sequence[Manifest], after: Iterable[str]) -> Planned:
    """This has to follow the CronJobs' update, or a missed run of the old version would start on the new schema."""
    entry = plan_resume(namespace, f"{migration.module}/cron-jobs", (), [migration], 0, after)
    declared = {each["metadata"]["name"]: each["spec"].get("suspend", False) for each in cron_jobs}
    return replace(entry, inputs=entry.inputs | {"cronJobs": declared})


def describe_downtime(workloads: Iterable[Manifest], namespace_metadata: Inputs | None) -> list[str]:
    """Returns a sentence for each module whose pods a Run has stopped."""
    present_names = present_module_names(namespace_metadata)
    stopped: dict[tuple[str, str], list[str]] = defaultdict(list)
    for live in workloads:
        if _stopped_field(live) == "replicas":
            name = live["metadata"]["name"]
            label = dig(live, "metadata", "labels", MODULE_LABEL) or name
            purpose = dig(live, "metadata", "annotations", STOPPED_FOR) or "an upgrade"
            stopped[present_names.get(label, label), purpose].append(name)
    return [
        f"{module} is down: {'a command' if purpose.startswith(REPLAY) else 'an `up`'} stopped the pods of "
        f"{listed(sorted(names))} for {purpose}, and has not finished"
        for (module, purpose), names in sorted(stopped.items())
    ]


def _stopped_field(live: Manifest) -> str | None:
    """Returns the field of `spec` that a Run has set to stop the object, if it is still stopped."""
    if dig(live, "metadata", "annotations", STOPPED_AT) is not None and dig(live, "spec", "replicas") == 0:
        return "replicas"
    if dig(live, "metadata", "annotations", SUSPENDED) and dig(live, "spec", "suspend"):
        return "suspend"
    return None


def _covers_whole_stack(resume: Change) -> bool:
    return resume.logical_name == f"{resume.component}/resume"


def _scale_effects(resume: Change, workloads: Sequence[Change]) -> Iterator[Effect]:
    before, after = ResumeProperties.load(resume.live).counts, ResumeProperties.load(resume.wanted).counts
    for each in workloads:
        if each.action == "delete" and each.name in after:
            yield resume.effect(f"remembers that {each.name} is scaled to {inline(after[each.name])}")
        elif each.wanted and each.name in before and dig(each.wanted, "spec", "replicas") is None:
            yield resume.effect(f"scales {each.name} back to {inline(before[each.name])}", "as before it was disabled")


def _summary(workload: Manifest) -> Inputs:
    kind = None if workload["kind"] == "Deployment" else workload["kind"]
    return non_empty(name=workload["metadata"]["name"], replicas=workload["spec"].get("replicas"), kind=kind)
