"""Turns the entries of a plan into Pulumi resources. Nothing else registers a component's children."""

import types
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import pulumi

from eventstack.engine.applying import Rollouts, with_way_cleared
from eventstack.engine.kubernetes import plugin_version
from eventstack.engine.outputs import progress
from eventstack.engine.provider import provider_class
from eventstack.engine.replacement import with_replacement_prepared
from eventstack.model.kind import OWN_TYPE, Kind
from eventstack.model.opaque import Opaque, substitute
from eventstack.model.plan import GIVEN, KEEPER, Inputs, Planned
from eventstack.model.problems import EventstackError

if TYPE_CHECKING:
    from eventstack.engine.component import Component


@cache
def _dynamic_class(name: str) -> Any:
    return types.new_class(name, (pulumi.dynamic.Resource,), {"module": "eventstack", "name": name})


def new_resource(kind: Kind, name: str, inputs: Inputs, opts: pulumi.ResourceOptions) -> pulumi.CustomResource:
    run = progress()
    if kind.type.startswith(OWN_TYPE):
        provider = provider_class(kind.name)()
        inputs = inputs | {"receipt": run.receipt()} if run else inputs
        resource: pulumi.CustomResource = _dynamic_class(kind.name)(provider, name, inputs, opts)
    else:
        opts.version = plugin_version()
        resource = pulumi.CustomResource(kind.type, name, inputs, opts)  # takes half the time of the SDK's classes
    if run:
        # After a failed update the id may be known, but no output is.
        run.follow(resource.id, vars(resource)["receipt" if "receipt" in inputs else "metadata"])
    return resource


class Registrar:
    def __init__(self, component: "Component", given: Sequence[pulumi.Resource]) -> None:
        self.resources: dict[str, pulumi.CustomResource] = {}
        self.last: dict[str, pulumi.CustomResource] = {}
        """Those that no other waits for."""
        self._component, self._given = component, given
        self._rollouts = Rollouts(component)
        if run := progress():
            run.hold_outputs(component)

    def register(self, entries: Iterable[Planned]) -> None:
        for entry in entries:
            if (key := entry.key) not in self.resources:
                self.resources[key] = self.last[key] = self._register(entry)
                self._rollouts.follow(entry, self.resources[key])

    def ahead_of_turn(self, key: str) -> pulumi.CustomResource:
        """Registers one entry with all that it waits for, because another component waits for it."""
        if key not in self.resources:
            for earlier in (each for each in self._entries[key].after if each != GIVEN):
                self.ahead_of_turn(earlier)
            self.register([self._entries[key]])
        return self.resources[key]

    @cached_property
    def _entries(self) -> dict[str, Planned]:
        return {entry.key: entry for entry in self._component.plan.resources}

    def _register(self, entry: Planned) -> pulumi.CustomResource:
        component, kind = self._component, entry.kind

        def fill(part: Opaque) -> Any:
            if part.is_secret and not kind.type.startswith(OWN_TYPE) and kind.name != "Secret":
                raise EventstackError(
                    f"{entry.key} would hold a sensitive value in clear. Put the value in a Secret and refer to it"
                )
            return component.sources.resolve_part(part)

        inputs = substitute(kind.stored(entry.inputs), fill)
        if entry.takes:
            inputs = with_way_cleared(component, entry, inputs)
        if kind.takes_consent:
            inputs["consent"] = component.guard.consent
        if component.guard.former_names and kind.type.startswith(OWN_TYPE):
            inputs["formerNames"] = dict(component.guard.former_names)
        after: list[pulumi.Input[pulumi.Resource]] = [self.resources[key] for key in entry.after if key != GIVEN]
        after += [self._rollouts.waits[key] for key in entry.after if key in self._rollouts.waits]
        after += [*component.prerequisites, *self._given] if GIVEN in entry.after else []
        for key in entry.after:
            self.last.pop(key, None)
        after = after or [*component.prerequisites, *filter(None, [component.guard.inventory])]
        after += component.guard.groups.elsewhere(component, entry.after_groups)
        if entry.may_be_replaced and component.cluster:
            inputs = with_replacement_prepared(component.cluster, inputs, after)
        holder, aliases = component.component_name, entry.former_logical_names(component.former_names)
        if entry.key == KEEPER:  # older engines do not follow an alias in `deleted_with`, and write an invalid state
            holder, aliases = component.first_name, []
        limit = f"{entry.timeout}s"
        opts = pulumi.ResourceOptions(
            parent=component,
            depends_on=after,
            deleted_with=self.resources[KEEPER] if KEEPER in entry.after else None,
            custom_timeouts=pulumi.CustomTimeouts(create=limit, update=limit) if entry.timeout else None,
            aliases=[pulumi.Alias(name=name) for name in aliases] or None,
            **kind.options,
        )
        resource = new_resource(kind, f"{holder}/{entry.name}", inputs, opts)
        vars(resource)["is_unread"] = not (component.exposes_objects or kind.type.startswith(OWN_TYPE))
        return resource
