"""Objects that make pods: which start, restart or scale, and why."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import FieldChange, dig, inline, key_part, mappings_at
from eventstack.model.kubernetes.manifests import annotated, annotation
from eventstack.model.kubernetes.names import APPLIED
from eventstack.model.kubernetes.used_keys import DAPR_HASH, VALUES_HASH, keys_used_by
from eventstack.model.kubernetes.workloads import generation_of, has_finished_rollout
from eventstack.model.plan import Inputs, Planned
from eventstack.model.problems import Findings
from eventstack.objects.admission import as_admitted, digests, is_as_wanted
from eventstack.objects.kind import ObjectKind

_HOLDERS = {"ConfigMap": "config changed", "Secret": "a secret changed"}
_AGAIN = f"{APPLIED}-again"
_WAIT_FOR = "pulumi.com/waitFor"
_AT_ONCE = "jsonpath={.metadata.name}"  # unlike with `skipAwait`, a deletion still waits for the pods


@dataclass(frozen=True)
class WorkloadKind(ObjectKind):
    is_marked: bool = True
    """False for one that an earlier release made, until it has to be applied anyway."""

    def vet(self, entry: Planned, live: Inputs, owner: str, findings: Findings) -> Planned:
        entry = super().vet(entry, live, owner, findings)
        if not self.vets_spec:
            return entry
        if entry.taking and not entry.taking.is_applied:
            # As in later runs, of the spec before a StatefulSet's live claim templates go into it.
            inputs = annotated(entry.inputs, {APPLIED: digests(entry.inputs)})
            return replace(entry, inputs=inputs, generation=generation_of(live))
        is_unfinished = self.rolls_out(entry) and not has_finished_rollout(live)
        if not (annotation(live, APPLIED) or is_unfinished) and is_as_wanted(entry.inputs.get("spec"), live["spec"]):
            return replace(entry, kind=replace(self, is_marked=False))
        # A new value makes the engine apply it, and so the program wait for it once more.
        again = generation_of(live) if is_unfinished else annotation(live, _AGAIN)
        inputs = annotated(as_admitted(entry.inputs, live), {_AGAIN: again} if again else {})
        return replace(entry, inputs=inputs, generation=generation_of(live))

    def stored(self, inputs: Inputs) -> Inputs:
        marks = {_WAIT_FOR: _AT_ONCE} if self._is_awaited(inputs) else {}
        if self.is_marked and self.vets_spec and not annotation(inputs, APPLIED):
            marks[APPLIED] = digests(inputs)
        return annotated(super().stored(inputs), marks)

    def rolls_out(self, entry: Planned) -> bool:
        return self._is_awaited(entry.inputs)

    def _is_awaited(self, inputs: Inputs) -> bool:
        has_own_wait = annotation(inputs, _WAIT_FOR) or annotation(inputs, "pulumi.com/skipAwait") in ("true", "ready")
        return self.is_marked and self.has_plain_rollout(inputs) and not has_own_wait

    def has_plain_rollout(self, inputs: Inputs) -> bool:
        """Whether it is done once all its pods are new and available."""
        return (self.api_version, self.name) == ("apps/v1", "Deployment")

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (5, self.name, change.full_name)

    def reinterpret(self, change: Change, preview: Preview) -> Iterator[Change]:
        """A hash that changes while nothing of ours behind it does follows someone else's Secret or ConfigMap."""
        is_hash_alone = len(change.changed) == 1 and _is_hash(change.changed[0])
        if preview.base is None and is_hash_alone and not _changed_holders(change, preview):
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
            yield from _restart(change, _changed_holders(change, preview))
            yield from _scaling(change)


def _is_hash(field: FieldChange) -> bool:
    return field.path[-1:] == (key_part(VALUES_HASH),)


def _changed_holders(workload: Change, preview: Preview) -> list[str]:
    holders = [each for each in preview.beside(workload, *_HOLDERS) if each.action != "same"]
    with suppress(AttributeError, KeyError, TypeError):  # a part of the pod is secret, or not known yet
        used = {(use.kind, use.name) for use in keys_used_by(workload.inputs)}
        holders = [each for each in holders if (each.kind.name, each.name) in used]
    # A Secret that drifted may have been changed in the config as well: the engine shows neither value.
    own = [each for each in holders if not each.is_drift] or [each for each in holders if each.kind.name == "Secret"]
    return sorted({each.kind.name for each in own})


def _restart(workload: Change, holders: list[str]) -> Iterator[Effect]:
    own, drifted = (
        [field for field in fields if field.is_under("spec", "template") or field.path == (".spec",)]
        for fields in (workload.changed, workload.drifted)
    )
    if own:
        reasons = list(_reasons(workload, own, holders))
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
    yield workload.effect(text, "it is down meanwhile" if is_down else "", drift=not own)


def _reasons(workload: Change, fields: Sequence[FieldChange], holders: list[str]) -> Iterator[str]:
    before, after = _images(workload.recorded), _images(workload.wanted)
    for name in (name for name in after if before.get(name, after[name]) != after[name]):
        (old_home, _, old_tag), (home, _, tag) = (images[name].rpartition(":") for images in (before, after))
        is_tag = old_home == home and "@" not in home
        yield f"image {old_tag} → {tag}" if is_tag else f"image {before[name]} → {after[name]}"
    for field in fields:
        if _is_hash(field):
            yield from (_HOLDERS[kind] for kind in holders)
        elif field.path[-1] == key_part(DAPR_HASH):
            yield "Dapr's resources changed"
        elif {".env", ".envFrom"} & set(field.path):
            yield "config changed"
        elif field.path[-1] != ".image":
            yield "pod settings changed"
    if all(map(_is_hash, fields)) and not holders:
        yield "a value that it reads changed"
    elif before == after and all(field.path[-1] == ".image" for field in fields):
        yield "an init container's image changed"


def _images(inputs: object) -> dict[str, str]:
    containers = mappings_at(inputs, "spec", "template", "spec", "containers")
    return {inline(container.get("name")): inline(container.get("image")) for container in containers}


def _scaling(workload: Change) -> Iterator[Effect]:
    old, new = (dig(inputs, "spec", "replicas") for inputs in (workload.live, workload.wanted))
    if old != new and new is not None:
        start = "" if old is None else f" from {inline(old)}"
        is_own = any(field.is_under("spec", "replicas") for field in workload.changed)
        yield workload.effect(f"scales {workload.name}{start} to {inline(new)}", drift=not is_own)
