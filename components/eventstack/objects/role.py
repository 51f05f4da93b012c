"""Roles: which permissions come and go."""

from collections.abc import Iterator

from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import inline, mappings_at
from eventstack.objects.kind import ObjectKind


class RoleKind(ObjectKind):
    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action in ("create", "update") and not change.is_drift:
            before, after = _permissions(change.recorded), _permissions(change.wanted)
            yield from (change.effect(f"lets {change.title} {each}") for each in after if each not in before)
            yield from (change.effect(f"no longer lets {change.title} {each}") for each in before if each not in after)


def _permissions(inputs: object) -> list[str]:
    def words(value: object) -> str:
        return ", ".join(map(inline, value if isinstance(value, list) else [value]))

    return [
        f"{words(rule.get('verbs'))} {words(rule.get('resources'))}"
        + (f" named {words(rule['resourceNames'])}" if rule.get("resourceNames") else "")
        for rule in mappings_at(inputs, "rules")
    ]
