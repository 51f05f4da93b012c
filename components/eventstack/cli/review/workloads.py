"""Which pods start, restart or scale, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from eventstack.cli.review.fields import FieldChange, dig, inline, key_part, mappings_at
from eventstack.cli.review.model import Effect, Resource
from eventstack.stack.plan.restarts import VALUES_HASH, uses_of

_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_HOLDERS = {"ConfigMap": "config changed", "Secret": "a secret changed"}


def with_value_drift(members: Sequence[Resource], is_live: bool) -> list[Resource]:
    """A hash that changes while nothing of ours behind it does follows someone else's Secret or ConfigMap."""
    found = []
    for each in members:
        is_hash_alone = len(each.changed) == 1 and _is_hash(each.changed[0])
        if is_live and is_hash_alone and not _changed_holders(each, members):
            each = replace(each, changed=(), drifted=[*each.drifted, *each.changed])
        found.append(each)
    return found


def _is_hash(field: FieldChange) -> bool:
    return field.path[-1:] == (key_part(VALUES_HASH),)


def _changed_holders(workload: Resource, members: Sequence[Resource]) -> list[str]:
    try:
        used = {(use.kind, use.name) for use in uses_of(workload.inputs)}
    except (AttributeError, KeyError, TypeError):  # a part of the pod is secret, or not known yet
        used = {(each.kind, each.name) for each in members if each.is_object(*_HOLDERS)}
    holders = [each for each in members if (each.kind, each.name) in used and each.action != "same"]
    # A Secret that drifted may have been changed in the config as well: the engine shows neither value.
    own = [each for each in holders if not each.is_drift] or [each for each in holders if each.kind == "Secret"]
    return sorted({each.kind for each in own})


def effects(members: Sequence[Resource]) -> Iterator[Effect]:
    for each in members:
        if each.is_object("CronJob") and each.action == "create" and not each.is_drift:
            yield Effect(f"schedules {each.name}", each.component, inline(dig(each.inputs, "spec", "schedule")))
        elif each.is_object("Job") and each.action in ("create", "replace"):
            yield Effect(f"runs the Job {each.name}", each.component, drift=each.is_drift)
        elif each.is_object(*_WORKLOADS) and each.action == "create" and not each.is_drift:
            yield Effect(f"starts {each.name}", each.component, ", ".join(_images(each.wanted).values()))
        elif each.is_object(*_WORKLOADS) and each.action == "update":
            yield from _restart(each, members)
            yield from _scaling(each)


def _restart(workload: Resource, members: Sequence[Resource]) -> Iterator[Effect]:
    own, drifted = (
        [field for field in fields if field.is_under("spec", "template") or field.path == (".spec",)]
        for fields in (workload.changed, workload.drifted)
    )
    if own:
        reasons = list(_reasons(workload, own, members))
    elif drifted:
        is_values = all(map(_is_hash, drifted)) and workload.recorded == workload.live
        reasons = [
            "a Secret or ConfigMap that it reads was changed elsewhere" if is_values else "a change by hand is undone"
        ]
    else:
        return
    is_down = dig(workload.wanted, "spec", "strategy", "type") == "Recreate"
    text = f"restarts {workload.name}: {', '.join(dict.fromkeys(reasons))}"
    yield Effect(text, workload.component, "it is down meanwhile" if is_down else "", drift=not own)


def _reasons(workload: Resource, fields: Sequence[FieldChange], members: Sequence[Resource]) -> Iterator[str]:
    before, after = _images(workload.recorded), _images(workload.wanted)
    for name in (name for name in after if before.get(name, after[name]) != after[name]):
        (old_home, _, old_tag), (home, _, tag) = (images[name].rpartition(":") for images in (before, after))
        is_tag = old_home == home and "@" not in home
        yield f"image {old_tag} → {tag}" if is_tag else f"image {before[name]} → {after[name]}"
    for field in fields:
        if _is_hash(field):
            yield from (_HOLDERS[kind] for kind in _changed_holders(workload, members))
        elif ".env" in field.path:
            yield "config changed"
        elif field.path[-1] != ".image":
            yield "pod settings changed"
    if all(map(_is_hash, fields)) and not _changed_holders(workload, members):
        yield "a value that it reads changed"
    elif before == after and all(field.path[-1] == ".image" for field in fields):
        yield "an init container's image changed"


def _images(inputs: object) -> dict[str, str]:
    containers = mappings_at(inputs, "spec", "template", "spec", "containers")
    return {inline(container.get("name")): inline(container.get("image")) for container in containers}


def _scaling(workload: Resource) -> Iterator[Effect]:
    old, new = (dig(inputs, "spec", "replicas") for inputs in (workload.live, workload.wanted))
    if old != new and new is not None:
        start = "" if old is None else f" from {inline(old)}"
        is_own = any(field.is_under("spec", "replicas") for field in workload.changed)
        yield Effect(f"scales {workload.name}{start} to {inline(new)}", workload.component, drift=not is_own)
