"""Asks the handlers what is lost between two lists of what holds data.

A list has for each component its `context`, the `items` that its entries hold, and the `addresses` of their servers.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

import pulumi

from eventstack.engine.provider import Handler, Holding, Props
from eventstack.guard import consent
from eventstack.guard.consent import Loss, Thing, warn_once
from eventstack.kinds import handler_class
from eventstack.model.problems import EventstackError

_ABSENT: Props = {"context": {}, "items": {}}


@dataclass
class Seen:
    """What the guard's resources pass on to each other within a run."""

    inventories: dict[str, Props] = field(default_factory=dict)
    """The list that each had when the run began, by its guard's name."""
    unasked: set[str] = field(default_factory=set)
    """The guards whose inventory was refreshed, and that nothing has asked since."""
    weighed: set[tuple[str, str]] = field(default_factory=set)
    removals: dict[tuple[str, str], Callable[[], None]] = field(default_factory=dict)
    """Allowed, and yet to be carried out."""

    def remove(self, component: str | None = None) -> None:
        # In order of their keys, so a consumer goes before its stream.
        for key in sorted(key for key in self.removals if component in (None, key[0])):
            self.removals.pop(key, lambda: None)()


seen = Seen()
_one_at_a_time = threading.Lock()


def learn_names(*lists: Props) -> None:
    for components in lists:
        for title, component in components.items():
            for handler, name, item in _items(component):
                consent.current.know(Thing(title, *thing) for thing in handler.things(name, item))


def with_addresses(olds: Props, news: Props) -> Props:
    """Where an address cannot be told now, the old one stays."""
    listed = {}
    for title, new in news.items():
        old = olds.get(title, _ABSENT)
        addresses = dict(old.get("addresses", {}))
        for kind in {key.partition(" ")[0] for key in (*old["items"], *new["items"])}:
            if address := _address(handler_class(kind)(), new["context"]):
                addresses[kind] = address
        listed[title] = new | {"addresses": addresses, "abandoned": list(old.get("abandoned", ()))}
    return listed


def weigh(olds: Props, news: Props, *, is_patient: bool = False) -> None:
    """Puts every loss before the run's consent. If `is_patient`, a server that is down is left for the Guard to ask."""
    learn_names(olds, news)
    holdings = {title: list(_holdings(olds.get(title, _ABSENT), news.get(title))) for title in olds | news}
    everything = [each for found in holdings.values() for each in found]
    leaving = [holding for _, holding in everything if holding.wanted is None]
    for handler, holding in everything if leaving else ():
        if holding.wanted is not None and not pulumi.contains_unknowns(holding.wanted):
            with suppress(EventstackError):  # its own check reports this
                handler.expect(holding.wanted, leaving)
    for title, found in holdings.items():
        old, new = olds.get(title, _ABSENT), news.get(title, {})
        losses: list[Loss] = []
        for handler, holding in found:
            try:
                losses += _ask(title, handler, holding, new)
            except EventstackError as error:
                if not (is_patient or pulumi.contains_unknowns(new.get("context"))):
                    raise
                if not is_patient:
                    warn_once(f"what the removals would lose is checked during `pulumi up`, because for now {error}")
                new.get("addresses", {}).update(old.get("addresses", {}))  # or the next run would not see the move
        streams = {loss.name for loss in losses if loss.noun == "stream"}  # these include their consumers'
        losses = [loss for loss in losses if loss.noun == "stream" or loss.stream not in streams]
        consent.current.weigh(title, losses, expendable=(new or old)["context"].get("expendable", False))


def weigh_destruction(*lists: Props) -> None:
    learn_names(*lists)
    for components in lists:
        weigh(components, {})
    seen.removals.clear()  # each resource goes in its turn
    consent.current.settle()


def stand_in_for_guards() -> None:
    """Comes before any deletion. No run may have got as far as the Guard, which `destroy` would ask first."""
    with _one_at_a_time:
        for guard in sorted(seen.unasked):
            weigh_destruction(seen.inventories[guard])
            seen.unasked.discard(guard)


def _ask(title: str, handler: Handler, holding: Holding, new: Props) -> list[Loss]:
    losses = handler.held(holding)
    seen.weighed.add((title, holding.key))
    if losses and holding.has_moved and "abandoned" in new:
        new["abandoned"] = sorted({*new["abandoned"], holding.was["address"]})
    if holding.removal and not holding.context.get("isProtected"):
        seen.removals[title, holding.key] = holding.removal
    return losses


def _holdings(old: Props, new: Props | None) -> Iterator[tuple[Handler, Holding]]:
    new = new or {"context": old["context"], "items": {}}
    # While a preview cannot know the new address, the old one is asked.
    context = old["context"] | ({} if old["context"] and pulumi.contains_unknowns(new["context"]) else new["context"])
    keys = sorted(old["items"] | new["items"])
    for kind, group in groupby(keys, lambda key: key.partition(" ")[0]):
        handler = handler_class(kind)()
        then, now = old.get("addresses", {}).get(kind) or _address(handler, old["context"]), _address(handler, context)
        for key in group:
            is_known = key in old["items"]
            has_moved = is_known and None not in (then, now) and then != now
            wanted = context | new["items"][key] if key in new["items"] else None
            # At the same address the current credentials count: the old ones may have been rotated.
            was = (old["context"] if has_moved else context) | (old if is_known else new)["items"][key]
            if is_known or not pulumi.contains_unknowns(context):
                returns = now in old.get("abandoned", ())
                yield handler, Holding(key, was | {"address": then}, wanted, context, has_moved, returns)


def _items(component: Mapping[str, Props]) -> Iterator[tuple[Handler, str, Props]]:
    for key, item in component["items"].items():
        kind, _, name = key.partition(" ")
        yield handler_class(kind)(), name, item


def _address(handler: Handler, context: Props) -> str | None:
    with suppress(EventstackError, KeyError):  # a list of state format 1 does not name the cluster
        return None if pulumi.contains_unknowns(context) else handler.address(context)
    return None
