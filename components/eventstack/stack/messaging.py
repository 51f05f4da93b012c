"""A stack's part of its broker: its modules' topics, its own streams, and the consumers on these or on others'."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from eventstack.broker.layout import Layout, Presence
from eventstack.broker.nats.conflicts import check_sharing
from eventstack.broker.nats.dead_letters import one_copy_each
from eventstack.broker.nats.publishing import ELSEWHERE
from eventstack.broker.site import ObservedBroker, broker_outputs, site_of
from eventstack.broker.spec import Stores, Traffic
from eventstack.broker.stack_plan import Subscription, plan_stack_broker
from eventstack.broker.stores import places_of, plan_stores, presence_of
from eventstack.broker.wiring import Links, Party, wire
from eventstack.model.plan import Box, Plan, Planned
from eventstack.model.problems import Findings, choose_from
from eventstack.stack.definition import Module, Stack
from eventstack.stack.pods.variables import uses_broker
from eventstack.stack.spec.module import Consumption

_NEEDS_NATS = (*Stores.model_fields, "publishes")


@dataclass(frozen=True, kw_only=True)
class Messaging(Plan):
    presence: Presence | None = None
    links: Mapping[str, Links] = field(default_factory=dict)
    consumers: Mapping[str, list[str]] = field(default_factory=dict)
    readers: tuple[str, ...] = ()
    """The groups that have the other components' readers of what this stack publishes."""

    def ahead_of(self, steps: Iterable[Planned]) -> list[Planned]:
        """Whatever waits for the stack's own streams and consumers waits for those readers too."""
        last = self.resources[-1].key if self.resources else None
        return [replace(step, after_groups=self.readers) if last in step.after else step for step in steps]


def plan_messaging(
    stack: Stack, modules: Mapping[str, Module], observed: ObservedBroker | None, others: Layout, findings: Findings
) -> Messaging | None:
    """A disabled module keeps its topic, so that what it published still reaches its readers."""
    enabled = {name: module for name, module in modules.items() if module.declared.enabled}
    members = _members(stack, modules, findings)
    subscriptions = _subscriptions(stack, members, findings)
    own_keys = [findings.at(key) for key in _NEEDS_NATS if getattr(stack.spec, key)]
    if (wiring := stack.broker) is None:
        needy = [module.findings for module in enabled.values() if uses_broker(module)] or own_keys
        for place in needy or ([findings.at("consumers")] if stack.spec.consumers else []):
            place.error("this needs a broker", "Add to the stack: `broker: {url: nats://HOST:4222}`.")
        return None
    site, boxes = (
        site_of(stack.name, wiring.spec, observed, stack.namespace, stack.spec.ephemeral),
        module_boxes(enabled),
    )
    publishers = [name for name, module in members.items() if module.spec.has_topic]
    topics = plan_stack_broker(site, wiring, publishers, subscriptions, findings.at("broker"), boxes)
    parties = {
        name: Party(each.spec, each.findings, boxes[name]) for name, each in enabled.items() if each.spec.is_wired
    }
    if wiring.scheme == "kafka":
        for place in (*own_keys, *(party.findings for party in parties.values())):
            place.error(
                "subjects, streams and buckets need NATS, and the URL is Kafka's",
                "Use `publishes: true` and `consumes`.",
            )
        return Messaging("", stack.name, topics.resources, topics.outputs, topics.context)
    _check_names(map(wiring.first, subscriptions), parties)
    if stack.spec.publishes:
        parties[ELSEWHERE] = Party(
            Traffic(publishes=stack.spec.publishes), findings, Box("consumer", ELSEWHERE, (ELSEWHERE,))
        )
    entries = plan_stores(site, stack.spec, topics.resources, "broker", findings)
    paths = places_of(stack.spec, findings)
    own = presence_of(
        Plan("StackComponent", stack.lineage.present, entries, topics.outputs), site.account, stack.spec, paths
    )
    wired = wire(site, entries, own, others, parties)
    check_sharing([wired.presence], findings)
    entries = one_copy_each(wired.entries)
    outputs = broker_outputs(wiring.spec, entries, wiring.mode, topics.outputs["subjects"])
    readers = (*(site.account.readers_group(each.name) for each in topics.of("Stream")), *wired.readers)
    consumers = {name: list(wired.links.get(name, {}).get("consumers", ())) for name in enabled}
    for name, module in enabled.items():
        home = wiring.elsewhere.get(name, wiring)
        streams = sorted(set(map(home.stream, module.spec.consumes.sources if module.spec.consumes else ())))
        consumers[name] += (f"{stream}/{module.first_name}" for stream in streams)
    return Messaging(
        "",
        stack.name,
        entries,
        outputs,
        site.context,
        presence=wired.presence,
        links=wired.links,
        consumers=consumers,
        readers=readers,
    )


def _members(stack: Stack, modules: Mapping[str, Module], findings: Findings) -> dict[str, Module]:
    """The modules whose topics and consumers this stack keeps: those that began here, wherever they run."""
    guests = {
        name: replace(guest, findings=replace(findings, path=guest.findings.path))
        for name, guest in stack.lineage.relatives.guests.items()
    }
    return guests | {name: module for name, module in modules.items() if stack.lineage.first(name).home is None}


def _subscriptions(stack: Stack, modules: Mapping[str, Module], findings: Findings) -> dict[str, Subscription]:
    readers = [
        (name, module.spec.consumes, module.findings.at("consumes"))
        for name, module in modules.items()
        if module.declared.enabled and module.spec.consumes and module.spec.consumes.sources
    ]
    readers += ((name, reader, findings.at("consumers", name)) for name, reader in stack.spec.consumers.items())
    subscriptions: dict[str, Subscription] = {}
    for name, consumption, place in readers:
        if name in stack.spec.consumers and name in (*subscriptions, *_first_names(stack, subscriptions)):
            place.error("a module's own consumer has this name", "Rename it.")
        _check_sources(stack, consumption, modules, place)
        group = getattr(consumption, "group", None)
        subscriptions[name] = Subscription(consumption.sources, consumption, group=group, findings=place)
    return subscriptions


def _first_names(stack: Stack, modules: Iterable[str]) -> Iterable[str]:
    return map(stack.broker.first, modules) if stack.broker else ()


def _check_sources(stack: Stack, consumption: Consumption, modules: Mapping[str, Module], findings: Findings) -> None:
    present = {each.name: name for name, formers in stack.lineage.modules.items() for each in formers}
    for source in consumption.sources:
        if source not in modules and (home := stack.lineage.first(source).home):
            findings.error(
                f"the topic of `{source}` stays with the stack `{home.names[-1]}`",
                "Read it by its subject, with `consumers: {NAME: {subjects: […]}}` on a module.",
            )
        elif source not in modules and source in present:
            findings.error(f"the module `{source}` is now called `{present[source]}`", "Write that name.")
        elif source not in modules:
            findings.error(f"there is no module `{source}`", choose_from(source, modules))
        elif subjects := modules[source].spec.subjects:
            findings.error(
                f"`{source}` publishes subjects of its own, and has no topic",
                f"Read them with `consumers: {{NAME: {{subjects: [{subjects[0]}]}}}}` on a module.",
            )
        elif modules[source].services and not modules[source].spec.has_topic:
            findings.error(f"`{source}` publishes nothing", f"Add `publishes: true` to the module `{source}`.")


def _check_names(subscriptions: Iterable[str], parties: Mapping[str, Party]) -> None:
    """A consumer's name means one thing in a stack, whatever its stream."""
    holders = dict.fromkeys(subscriptions, "`consumes`, or the stack's own `consumers`,")
    for module, party in parties.items():
        for name in party.traffic.consumers:
            if (holder := holders.setdefault(name, f"the module `{module}`")) != f"the module `{module}`":
                party.findings.at("consumers", name).error(f"{holder} has a consumer of this name too", "Rename one.")


def module_boxes(modules: Mapping[str, Module]) -> dict[str, Box]:
    return {name: Box("module", name, (name, module.version)) for name, module in modules.items()}
