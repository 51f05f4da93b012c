"""Lets an entry wait for entries of other components, by the names in their `groups`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pulumi

from eventstack.model.plan import Planned
from eventstack.model.problems import EventstackError

if TYPE_CHECKING:
    from eventstack.engine.component import Component


class Groups:
    def __init__(self) -> None:
        self._members: dict[str, list[tuple[Component, Planned]]] = defaultdict(list)
        self._awaited: dict[str, Component] = {}

    def add(self, component: "Component", *, reports_latecomers: bool) -> None:
        for entry in component.plan.resources:
            for group in entry.groups:
                self._members[group].append((component, entry))
                if reports_latecomers and (early := self._awaited.get(group)):
                    pulumi.log.warn(
                        f"{early.plan.title} runs a server that {component.plan.title} needs, so it does not wait for "
                        f"the {entry.kind.noun} {entry.name}. Move that server to a stack of its own.",
                        component,
                    )

    def elsewhere(self, asker: "Component", groups: Iterable[str]) -> list[pulumi.CustomResource]:
        """The other components' members. It registers them now, so two components can wait for each other's."""
        members = []
        for group in groups:
            self._awaited.setdefault(group, asker)
            members += [(component, entry) for component, entry in self._members[group] if component is not asker]
        return [component.registrar.ahead_of_turn(entry.key) for component, entry in members]

    def only(self, asker: "Component", group: str) -> pulumi.CustomResource:
        if not (members := self.elsewhere(asker, [group])):
            raise EventstackError(
                f"{asker.plan.title} reads {group.rpartition(' ')[2]}, which is not there before it: its owner needs a "
                "server that this stack runs, or has its streams in another mode than the config says. Move that "
                "server to a stack of its own, or set the owner's `broker.mode`."
            )
        return members[0]
