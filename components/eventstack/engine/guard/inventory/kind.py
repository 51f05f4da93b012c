"""The inventory as a kind of resource. It has every component's owner, so it is what tells of a new one."""

from collections.abc import Iterator

from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import dig
from eventstack.model.kind import Kind


def environments_in(components: object) -> set[str]:
    owners = (dig(each, "context", "owner") for each in components.values()) if isinstance(components, dict) else ()
    return {owner for owner in owners if isinstance(owner, str)}


class InventoryKind(Kind):
    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        before, after = (environments_in(dig(inputs, "components")) for inputs in (change.recorded, change.wanted))
        for old in sorted(before - after):
            yield from (change.effect(f"marks what {old} has as {new}'s", "that restarts nothing") for new in after)


KIND = InventoryKind("Inventory")
