"""Formats a resource's change as the lines of a diff."""

import difflib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from eventstack.model.differences import FieldChange, Hidden, inline, shown
from eventstack.model.kind import Change
from eventstack.model.printing import to_yaml

_SET_BY_HAND = Hidden("[set by hand]")
# People paste passwords here during an incident, and a pull request has more readers than the cluster.
_FREE_TEXT = {".env", ".args", ".command", ".data", ".binaryData", ".annotations"}
_MAX_COMPARED_LINES = 2000


def visible_fields(resource: Change) -> list[tuple[FieldChange, bool]]:
    """Pairs each changed field that may be shown with whether it is drift."""
    is_edited = resource.recorded != resource.live
    drifted = [_masked(field) if is_edited else field for field in resource.drifted]
    fields = [(field, False) for field in resource.changed] + [(field, True) for field in drifted]
    return [entry for entry in fields if not any(entry[0].is_under(key) for key in resource.kind.hidden_inputs)]


def _masked(field: FieldChange) -> FieldChange:
    is_free = bool(_FREE_TEXT.intersection(field.path)) or isinstance(field.old, dict) or _holds_mappings(field.old)
    return replace(field, old=_SET_BY_HAND) if is_free and field.old not in (None, field.new) else field


def _holds_mappings(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def diff_lines(resource: Change) -> list[str]:
    lines = [f"@@ {'take over' if resource.takeover else resource.action} {resource.title} @@"]
    if resource.action == "create":
        left_out = ("apiVersion", "kind", *resource.kind.hidden_inputs)
        body = {key: value for key, value in resource.inputs.items() if key not in left_out}
        lines += [f"+ {line}" for line in to_yaml([shown(body)], sort_keys=True).splitlines()]
    for field, is_drift in visible_fields(resource):
        lines += _field_lines(field, f"{field.name} (drift)" if is_drift else field.name)
    if len(lines) == 1:
        cause = "only its owner changes" if resource.takeover else "a secret value changes, or it is applied again"
        lines.append(f"! no declared field differs: {cause}")
    return lines


def _field_lines(field: FieldChange, name: str) -> Iterator[str]:
    old, new = (_as_lines(value) for value in (field.old, field.new))
    if old == new:
        yield f"! {name}: {inline(field.new)} changes" if isinstance(field.new, Hidden) else f"! {name} changes"
    elif len(old) <= 1 and len(new) <= 1:
        yield from (f"{sign} {name}: {line}" for sign, lines in (("-", old), ("+", new)) for line in lines)
    elif len(old) + len(new) > _MAX_COMPARED_LINES:
        yield f"! {name}: {len(old):,} lines become {len(new):,}"
    else:
        yield f"  {name}:"
        for line in list(difflib.unified_diff(old, new, n=2, lineterm=""))[3:]:
            yield "    …" if line.startswith("@@") else f"{line[0]}   {line[1:]}"


def _as_lines(value: Any) -> list[str]:
    if value is None:
        return []
    if (isinstance(value, dict) and value) or _holds_mappings(value):
        return to_yaml([shown(value)], sort_keys=True).splitlines()
    return inline(value).splitlines() or [""]
