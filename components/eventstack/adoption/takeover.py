"""Finds the open takeovers in the live world, and holds what `finish` or `undo` proposes to do about them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from eventstack.adoption.originals import Original, originals_in
from eventstack.adoption.owners import ASSET_OPERATORS, OWNER_CLASSES, UnknownOwner, parse_owner
from eventstack.adoption.owners.base import MarkedResource, Takeover
from eventstack.adoption.owners.operators import CatalogOperator
from eventstack.engine.observer import LiveComponent
from eventstack.kinds import handler_class
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.problems import EventstackError


@dataclass
class Proposal:
    """What a command would do. Making a proposal changes nothing."""

    refusal: str
    """This heads the list of obstacles."""
    lines: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    steps: list[Callable[[], object]] = field(default_factory=list)
    """Each step can be repeated. The marks that show an open takeover go last, so a second attempt finds it."""
    closing_lines: list[str] = field(default_factory=list)

    def add_section(self, heading: str, items: Iterable[str]) -> None:
        if rows := [f"    {item}" for item in items]:
            self.lines += (f"  {heading}:", *rows)

    def add_objects(self, heading: str, identities: Iterable[ObjectId]) -> None:
        names = defaultdict(list)
        for identity in identities:
            names[identity.kind].append(str(identity).partition(" ")[2])
        self.add_section(heading, (f"{kind} {', '.join(found)}" for kind, found in names.items()))

    def raise_obstacles(self) -> None:
        if self.obstacles:
            listed = (f"- {obstacle}" for obstacle in dict.fromkeys(self.obstacles))
            raise EventstackError("\n".join((f"{self.refusal}, and nothing was changed:", *listed)))


def merge_components(recorded: Iterable[LiveComponent], planned: Iterable[LiveComponent]) -> list[LiveComponent]:
    """The config misses a component that was just removed from it, and the state one whose first run was killed."""
    merged = {component.title: component for component in recorded}
    for component in planned:
        earlier = merged[component.title].plan.resources if component.title in merged else ()
        entries = {entry.key: entry for entry in (*earlier, *component.plan.resources)}
        merged[component.title] = replace(component, plan=replace(component.plan, resources=list(entries.values())))
    return list(merged.values())


def find_takeover(component: LiveComponent, operators: Sequence[CatalogOperator]) -> Takeover | None:
    """Returns None if the component has no open takeover. It only reads."""
    takeover = Takeover(component, [], list(_marked_resources(component)))
    namespaces = {takeover.namespace, *(each["metadata"].get("namespace") for each in component.plan.manifests)}
    originals: list[Original] = []
    for namespace in sorted(filter(None, namespaces)):
        originals += originals_in(component.cluster, namespace, component.owner)
    takeover = replace(takeover, originals=originals)

    of_objects = [parse_owner(original.owner_record) for original in originals]
    paused = []
    for operator in operators if takeover.namespace else ():
        if any(map(operator.is_same_as, of_objects)) or operator.has_paused(takeover.cluster, str(takeover.namespace)):
            paused.append(operator)
    of_others = [resource.former for resource in takeover.marked if resource.former]
    # A stream's maker is seldom known, so an unknown one is named only if there is no other.
    known = [*of_objects, *paused, *(owner for owner in of_others if not isinstance(owner, UnknownOwner))]
    if not known and any(not resource.is_ours for resource in takeover.marked):
        known += (each() for each in ASSET_OPERATORS if each.has_paused(takeover))
    if not (known or of_others):
        return None
    involved = dict.fromkeys(owner for each in OWNER_CLASSES for owner in each.involved_in(takeover))
    return replace(takeover, former_owners=list(dict.fromkeys(known or of_others)), involved=[*involved, *paused])


def _marked_resources(component: LiveComponent) -> Iterator[MarkedResource]:
    for entry in component.plan.resources:
        if not entry.kind.locating_keys:
            continue
        inputs = {key: entry.inputs[key] for key in entry.kind.locating_keys if key in entry.inputs}
        handler = handler_class(entry.kind.name)()
        props = handler.properties.load(component.resolve(inputs) | {"owner": component.environment})
        if mark := handler.read_mark(props):
            former = parse_owner(mark.adopted_from) if mark.adopted_from else None
            yield MarkedResource(entry, handler, props, mark.owner is not None, former)
