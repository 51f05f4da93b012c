"""The kinds that make or scale pods. They word which pods start, restart or scale, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from eventstack.model.differences import FieldChange, dig, inline, key_part, mappings_at
from eventstack.model.kind import Change, Effect, Inputs, Planned, Preview
from eventstack.model.kubernetes.manifests import annotated, annotation
from eventstack.model.kubernetes.names import APPLIED, STATEFUL
from eventstack.model.kubernetes.replacement import replacing_paths
from eventstack.model.kubernetes.used_keys import DAPR_HASH, VALUES_HASH, keys_used_by
from eventstack.model.kubernetes.workloads import (
    APPLIED_AGAIN,
    RETENTION_POLICY,
    generation_of,
    has_finished_rollout,
    is_updated_on_delete,
)
from eventstack.model.loss import Loss
from eventstack.model.opaque import leaves
from eventstack.model.owner import Owner
from eventstack.model.plan import OWNER
from eventstack.model.problems import Findings, listed
from eventstack.objects.admission import as_admitted, is_as_wanted, spec_digests
from eventstack.objects.claim import claim_loss
from eventstack.objects.kind import ObjectKind

_RESTART_REASONS = {"ConfigMap": "config changed", "Secret": "a secret changed"}
_WAIT_FOR = "pulumi.com/waitFor"
_AT_ONCE = "jsonpath={.metadata.name}"  # unlike with `skipAwait`, a deletion still waits for the pods
_CLAIM_TEMPLATES = "volumeClaimTemplates"
MOST_PODS_WITH_CLAIMS = 1000
"""Each claim of `storage` is a resource of its own, and a review names each one that may be lost."""


@dataclass(frozen=True)
class WorkloadKind(ObjectKind):
    has_digests: bool = True
    """An object that an earlier release made gets its digests only when it has to be applied anyway."""

    def fit_to_live(self, entry: Planned, live: Inputs, owner: Owner, findings: Findings) -> Planned:
        entry = super().fit_to_live(entry, live, owner, findings)
        if not self.needs_live_spec:
            return entry
        if entry.adoption and not entry.adoption.is_applied:
            # As in later runs, the digests are taken before a StatefulSet's live claim templates go into the spec.
            inputs = annotated(entry.inputs, {APPLIED: spec_digests(entry.inputs)})
            return replace(entry, inputs=inputs, generation=generation_of(live))
        is_unfinished = self.rolls_out(entry) and not has_finished_rollout(live)
        if not (annotation(live, APPLIED) or is_unfinished) and is_as_wanted(entry.inputs.get("spec"), live["spec"]):
            return replace(entry, kind=replace(self, has_digests=False))
        again = live["metadata"]["resourceVersion"] if is_unfinished else annotation(live, APPLIED_AGAIN)
        inputs = annotated(as_admitted(entry.inputs, live), {APPLIED_AGAIN: again} if again else {})
        may_be_replaced = entry.may_be_replaced and not _has_unchanged_spec(inputs, live)
        return replace(entry, inputs=inputs, generation=generation_of(live), may_be_replaced=may_be_replaced)

    def stored(self, inputs: Inputs) -> Inputs:
        marks = {_WAIT_FOR: _AT_ONCE} if self._is_awaited(inputs) else {}
        if marks and dig(inputs, "spec", "updateStrategy", "rollingUpdate", "partition"):
            # A refresh would call it unhealthy for as long as it holds pods back, and each preview show an update.
            marks["pulumi.com/skipAwait"] = "true"
        if self.has_digests and self.needs_live_spec and not annotation(inputs, APPLIED):
            marks[APPLIED] = spec_digests(inputs)
        return annotated(super().stored(inputs), marks)

    def rolls_out(self, entry: Planned) -> bool:
        return self._is_awaited(entry.inputs)

    def _is_awaited(self, inputs: Inputs) -> bool:
        has_own_wait = annotation(inputs, _WAIT_FOR) or annotation(inputs, "pulumi.com/skipAwait") in ("true", "ready")
        has_rollout = self.api_version == "apps/v1" and self.name in ("Deployment", "StatefulSet")
        return self.has_digests and has_rollout and not has_own_wait

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (5, self.name, change.full_name)

    def separate_drift(self, change: Change, preview: Preview) -> Iterator[Change]:
        """If the values' hash changes and no Secret or ConfigMap of ours does, someone else's has: that is drift."""
        is_hash_alone = len(change.changed) == 1 and _is_hash(change.changed[0])
        if preview.base is None and is_hash_alone and not _changed_source_kinds(change, preview):
            yield replace(change, changed=(), drifted=[*change.drifted, *change.changed])

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if self.name == "Job":
            if change.action in ("create", "replace"):
                yield change.effect(f"runs the Job {change.name}", drift=change.is_drift)
        elif change.action == "create" and not change.is_drift:
            if self.name == "CronJob":
                yield change.effect(f"schedules {change.name}", inline(dig(change.inputs, "spec", "schedule")))
            else:
                yield change.effect(f"starts {change.name}", ", ".join(_images(change.wanted).values()))
        elif change.action == "update" and self.name != "CronJob":
            yield from _restart_effects(change, _changed_source_kinds(change, preview))
            yield from _scaling_effects(change)


class StatefulSetKind(WorkloadKind):
    """Claim templates cannot change. So for `storage`, whose claims grow by themselves, the live templates are kept."""

    def fit_to_live(self, entry: Planned, live: Inputs, owner: Owner, findings: Findings) -> Planned:
        entry = super().fit_to_live(entry, live, owner, findings)
        if not _keeps_templates(entry.inputs, live):
            return entry
        kept = [
            {
                "metadata": wanted["metadata"] | {key: found["metadata"].get(key) for key in ("labels", "annotations")},
                "spec": wanted["spec"] | {"resources": found["spec"]["resources"]},
            }
            for wanted, found in zip(
                entry.inputs["spec"][_CLAIM_TEMPLATES], live["spec"][_CLAIM_TEMPLATES], strict=True
            )
        ]
        return replace(entry, inputs=entry.inputs | {"spec": entry.inputs["spec"] | {_CLAIM_TEMPLATES: kept}})

    def predict_replacement(self, change: Change) -> Change:
        change = super().predict_replacement(change)
        if not _keeps_templates(change.wanted, change.live):
            return change
        return replace(change, forced_by=[path for path in change.forced_by if path != f"spec.{_CLAIM_TEMPLATES}"])

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        """The claims of `storage` are planned, and tell their own losses."""
        when = "whenScaled" if change.wanted else "whenDeleted"
        if dig(change.inputs, "spec", RETENTION_POLICY, when) == "Delete" and not _is_for_storage(change.inputs):
            namespace = change.full_name.partition("/")[0]
            old, new = _ordinals(change.live), _ordinals(change.wanted)
            leaving = range(old.start, min(old.stop, new.start)), range(max(old.start, new.stop), old.stop)
            for ordinal in islice(chain(*leaving), MOST_PODS_WITH_CLAIMS):
                for template in mappings_at(change.live, "spec", _CLAIM_TEMPLATES):
                    yield claim_loss(f"{namespace}/{inline(dig(template, 'metadata', 'name'))}-{change.name}-{ordinal}")


class ScaledObjectKind(ObjectKind):
    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        spec = dig(change.wanted, "spec")
        names = [dig(trigger, "metadata", "consumer") for trigger in mappings_at(spec, "triggers")]
        least, most = dig(spec, "minReplicaCount"), dig(spec, "maxReplicaCount")
        if change.action != "same" and not change.is_drift and any(names) and None not in (least, most):
            text = f"scales {change.name} between {inline(least)} and {inline(most)} pods"
            yield change.effect(text, f"by the lag of {listed([inline(name) for name in names if name])}")


def _has_unchanged_spec(inputs: Inputs, live: Inputs) -> bool:
    """The provider then finds no difference, even where a webhook has added to an immutable field."""
    values = [dig(inputs, *path.split(".")) for path in replacing_paths(inputs)]
    if any(leaf is not OWNER for leaf in leaves(values)):  # the digests leave out what only a run knows
        return False
    return annotation(inputs, APPLIED) == annotation(live, APPLIED) and is_as_wanted(inputs.get("spec"), live["spec"])


def _ordinals(inputs: Inputs | None) -> range:
    first, count = dig(inputs, "spec", "ordinals", "start") or 0, dig(inputs, "spec", "replicas")
    count = 1 if count is None and inputs else count
    return range(first, first + count) if isinstance(first, int) and isinstance(count, int) else range(0)


def _is_for_storage(inputs: object) -> bool:
    return dig(inputs, "metadata", "labels", STATEFUL) is not None


def _keeps_templates(wanted: object, live: object) -> bool:
    def immutable_parts(inputs: object) -> list[Any]:
        return [
            (dig(each, "metadata", "name"), dig(each, "spec", "accessModes"), dig(each, "spec", "storageClassName"))
            for each in mappings_at(inputs, "spec", _CLAIM_TEMPLATES)
        ]

    return _is_for_storage(wanted) and immutable_parts(wanted) == immutable_parts(live)


def _is_hash(field: FieldChange) -> bool:
    return field.path[-1:] == (key_part(VALUES_HASH),)


def _changed_source_kinds(workload: Change, preview: Preview) -> list[str]:
    """Tells which of Secret and ConfigMap has a change that the workload's pods read."""
    try:
        used = keys_used_by(workload.inputs)
        sources = [each for use in used for each in preview.siblings(workload, use.kind, having=use.name)]
    except (AttributeError, KeyError, TypeError):  # a part of the pod is secret, or not known yet
        sources = preview.siblings(workload, *_RESTART_REASONS)
    sources = [each for each in sources if each.action != "same"]
    # A Secret that drifted may have been changed in the config as well: the engine shows neither value.
    own = [each for each in sources if not each.is_drift] or [each for each in sources if each.kind.name == "Secret"]
    return sorted({each.kind.name for each in own})


def _pod_changes(fields: Sequence[FieldChange]) -> list[FieldChange]:
    return [field for field in fields if field.is_under("spec", "template") or field.path == (".spec",)]


def _restart_effects(workload: Change, source_kinds: list[str]) -> Iterator[Effect]:
    own, drifted = _pod_changes(workload.changed), _pod_changes(workload.drifted)
    if own:
        reasons = list(_restart_reasons(workload, own, source_kinds))
    elif drifted:
        is_values = all(map(_is_hash, drifted)) and workload.recorded == workload.live
        reasons = [
            "a Secret or ConfigMap that it reads was changed elsewhere" if is_values else "a change by hand is undone"
        ]
    else:
        return
    is_alone = workload.kind.name == "StatefulSet" and dig(workload.wanted, "spec", "replicas") == 1
    is_down = is_alone or dig(workload.wanted, "spec", "strategy", "type") == "Recreate"
    text = f"restarts {workload.name}: {', '.join(dict.fromkeys(reasons))}"
    remark = "it is down meanwhile" if is_down else ""
    if is_updated_on_delete(workload.wanted):
        remark = "with `OnDelete`, each pod only once you delete it"
    yield workload.effect(text, remark, drift=not own)


def _restart_reasons(workload: Change, fields: Sequence[FieldChange], source_kinds: list[str]) -> Iterator[str]:
    before, after = _images(workload.recorded), _images(workload.wanted)
    for container, image in after.items():
        if before.get(container, image) != image:
            yield _image_change(before[container], image)
    for field in fields:
        if _is_hash(field):
            yield from (_RESTART_REASONS[kind] for kind in source_kinds)
        elif field.path[-1] == key_part(DAPR_HASH):
            yield "Dapr's resources changed"
        elif {".env", ".envFrom"} & set(field.path):
            yield "config changed"
        elif field.path[-1] != ".image":
            yield "pod settings changed"
    if all(map(_is_hash, fields)) and not source_kinds:
        yield "a value that it reads changed"
    elif before == after and all(field.path[-1] == ".image" for field in fields):
        yield "an init container's image changed"


def _image_change(old: str, new: str) -> str:
    old_repository, _, old_tag = old.rpartition(":")
    repository, _, tag = new.rpartition(":")
    is_tag_alone = old_repository == repository and "@" not in repository
    return f"image {old_tag} → {tag}" if is_tag_alone else f"image {old} → {new}"


def _images(inputs: object) -> dict[str, str]:
    containers = mappings_at(inputs, "spec", "template", "spec", "containers")
    return {inline(container.get("name")): inline(container.get("image")) for container in containers}


def _scaling_effects(workload: Change) -> Iterator[Effect]:
    old, new = (dig(inputs, "spec", "replicas") for inputs in (workload.live, workload.wanted))
    if old != new and new is not None:
        start = "" if old is None else f" from {inline(old)}"
        is_own = any(field.is_under("spec", "replicas") for field in workload.changed)
        yield workload.effect(f"scales {workload.name}{start} to {inline(new)}", drift=not is_own)
