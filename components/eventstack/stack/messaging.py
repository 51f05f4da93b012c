"""Gathers what a stack and its modules ask of their broker, and has the broker resolve and plan it."""

from collections.abc import Mapping
from dataclasses import replace

from eventstack.broker.connection import Account
from eventstack.broker.interface import Broker, BrokerPlan
from eventstack.broker.layout import Layout
from eventstack.broker.plan import ObservedBroker, check_sharing, destination_of
from eventstack.broker.spec import ConsumerSettings, MessagingSettings
from eventstack.broker.wiring import BrokerClient, MessagingConfig, ModuleWiring, Subscription, UsedNames
from eventstack.model.kind import Box
from eventstack.model.plan import Plan
from eventstack.model.problems import Findings, choose_from
from eventstack.objects.plan import planned_object
from eventstack.stack.dapr_consumers import plan_readers, with_sidecars
from eventstack.stack.definition import Module, Stack
from eventstack.stack.namespace import NAMESPACE
from eventstack.stack.objects import stack_object

KAFKA_RECORD = "eventstack-kafka"
"""This ConfigMap tells a stack that has always had its topics managed from one that used Kafka before that."""


def plan_messaging(
    stack: Stack, modules: Mapping[str, Module], observed: ObservedBroker | None, others: Layout, findings: Findings
) -> tuple[BrokerPlan | None, dict[str, ModuleWiring]]:
    """Returns the broker's part of the stack's plan, and the wiring of each module that uses the broker."""
    config = _messaging_config(stack, modules, findings)
    users = [module for module in modules.values() if uses_topics(module) or module.spec.uses_streams_or_buckets]
    broker, readers = stack.broker, plan_readers(stack, modules, findings.at("dapr"))
    config = replace(config, clients={**config.clients, **{each.key: each.client for each in readers}})
    if broker is None:
        _require_broker(stack, users, findings)
        return None, {}
    destination = destination_of(stack.name, broker.spec, observed, stack.namespace, stack.spec.ephemeral)
    plan = broker.plan(Plan("StackComponent", stack.component_name), broker.resolve(destination, config), others)
    stopped = _stopped_consumers(stack, broker, modules, config)
    stopped.update(each.name for each in readers if stack.spec.disabled or not each.module.declared.enabled)
    plan = broker.with_readers_stopped(with_sidecars(plan, readers, others), stopped)
    if broker.needs_record and config.publishers:
        record = stack_object(stack, "v1", "ConfigMap", KAFKA_RECORD, data={"stack": stack.name})
        plan = replace(plan, resources=[planned_object(record, stack.namespace, [NAMESPACE]), *plan.resources])
    if plan.usage:
        check_sharing([plan.usage], findings)
    wirings = {
        module.name: _module_wiring(stack, broker, destination.account, module, plan.used_names.get(module.name))
        for module in users
    }
    for reader in (each for each in readers if each.module.declared.enabled):
        wiring = wirings.get(reader.module.name, ModuleWiring())
        consumers = [*wiring.consumers, *plan.used_names[reader.key]["consumers"]]
        wirings[reader.module.name] = replace(wiring, consumers=consumers)
    return plan, wirings


def module_boxes(modules: Mapping[str, Module]) -> dict[str, Box]:
    return {name: Box("module", name, (name, module.version)) for name, module in modules.items()}


def _sources(module: Module) -> tuple[str, ...]:
    return module.spec.consumes.sources if module.spec.consumes else ()


def uses_topics(module: Module) -> bool:
    return module.spec.has_topic or bool(_sources(module))


def _subscription(module: Module) -> Subscription:
    return Subscription(_sources(module), module.spec.consumes or ConsumerSettings(), module.findings.at("consumes"))


def _require_broker(stack: Stack, users: list[Module], findings: Findings) -> None:
    """Reports at the modules that need a broker, or else at the stack's own keys."""
    places = [module.findings for module in users if module.declared.enabled]
    if not places:
        places = [findings.at(key) for key in ("streams", "buckets", "topics", "publishes") if getattr(stack.spec, key)]
    if not places and stack.spec.consumers:
        places = [findings.at("consumers")]
    for place in places:
        place.error("this needs a broker", "Add to the stack: `broker: {url: nats://HOST:4222}`, or Kafka's URL.")


def _messaging_config(stack: Stack, modules: Mapping[str, Module], findings: Findings) -> MessagingConfig:
    # A stack keeps the topics and consumers of the modules that began in it, wherever they run.
    members = {
        name: replace(guest, findings=replace(findings, path=guest.findings.path))
        for name, guest in stack.guests.items()
    }
    members |= {name: module for name, module in modules.items() if module.data_stack == stack.name}
    # A disabled module keeps its topic, so that what it published still reaches its readers.
    publishers = [name for name, module in members.items() if module.spec.has_topic]
    enabled = {name: module for name, module in modules.items() if module.declared.enabled}
    boxes = module_boxes(enabled)
    clients = {
        name: BrokerClient(module.spec, module.findings, boxes[name])
        for name, module in enabled.items()
        if module.spec.uses_streams_or_buckets
    }
    subscriptions = _subscriptions(stack, members, findings)
    config = MessagingConfig(stack.spec, findings, publishers, subscriptions, clients, stack.spec.publishes, boxes)
    config = replace(config, disabled=frozenset(modules.keys() - enabled.keys()))
    return _with_disabled_readers(config, stack.broker, members, modules) if stack.broker else config


def _with_disabled_readers(
    config: MessagingConfig, broker: Broker, members: Mapping[str, Module], modules: Mapping[str, Module]
) -> MessagingConfig:
    """A disabled module keeps its consumers, so that its events wait. Another module may take one over by its name."""
    subscriptions, clients = dict(config.subscriptions), dict(config.clients)
    taken = {
        *map(broker.data_name, subscriptions),
        *(key for each in clients.values() for key in each.settings.consumers),
    }

    def is_kept(consumer: str) -> bool:
        return consumer not in taken and broker.keeps_consumer(consumer)

    for name, module in {**members, **modules}.items():
        if not module.declared.spec.disabled:
            continue
        sources = tuple(each for each in _sources(module) if name in members and each in config.publishers)
        consumers = {key: each for key, each in module.spec.consumers.items() if name in modules and is_kept(key)}
        # Its settings count only once the server is known to have the consumer, since it may never have run here.
        findings = Findings() if broker.kept_consumers is None else module.findings
        if sources and is_kept(broker.data_name(name)):
            subscriptions[name] = replace(_subscription(module), sources=sources, findings=findings.at("consumes"))
            taken.add(broker.data_name(name))
        if consumers:
            settings = MessagingSettings.model_construct(consumers=consumers)
            clients[name] = BrokerClient(settings, findings, Box("module", name, (name, "disabled")))
            taken.update(consumers)
        if broker.kept_consumers is None and (consumers or name in subscriptions):
            module.findings.at("disabled").assume("the broker was not asked, so the module is taken to have consumers")
    return replace(config, subscriptions=subscriptions, clients=clients)


def _stopped_consumers(
    stack: Stack, broker: Broker, modules: Mapping[str, Module], config: MessagingConfig
) -> set[str]:
    """Names the consumers whose readers have no pods."""
    stopped = {name for name, each in modules.items() if stack.spec.disabled or not each.declared.enabled}
    stopped |= {name for name, each in stack.guests.items() if not each.declared.enabled}
    subscribed = (stopped & config.subscriptions.keys()) - stack.spec.consumers.keys()
    named = (key for name in stopped & config.clients.keys() for key in config.clients[name].settings.consumers)
    return {*map(broker.data_name, subscribed), *named}


def _subscriptions(stack: Stack, members: Mapping[str, Module], findings: Findings) -> dict[str, Subscription]:
    subscriptions = {}
    for name, module in members.items():
        if module.declared.enabled and _sources(module):
            subscriptions[name] = _subscription(module)
            _check_sources(stack, subscriptions[name], members)
    for name, consumer in stack.spec.consumers.items():
        place = findings.at("consumers", name)
        data_names = map(stack.broker.data_name, subscriptions) if stack.broker else ()
        if name in subscriptions or name in data_names:
            place.error("a module's own consumer has this name", "Rename it.")
        subscriptions[name] = Subscription(consumer.sources, consumer, place, consumer.group)
        _check_sources(stack, subscriptions[name], members)
    return subscriptions


def _check_sources(stack: Stack, subscription: Subscription, members: Mapping[str, Module]) -> None:
    findings = subscription.findings
    for source in subscription.sources:
        module = members.get(source)
        if module is None:
            unknown = (f"there is no module `{source}`", choose_from(source, members))
            findings.error(*stack.unreadable_sources.get(source, unknown))
        elif module.spec.subjects:
            findings.error(
                f"`{source}` publishes subjects of its own, and has no topic",
                f"Read them with `consumers: {{NAME: {{subjects: [{module.spec.subjects[0]}]}}}}` on a module.",
            )
        elif module.services and not module.spec.has_topic:
            findings.error(f"`{source}` publishes nothing", f"Add `publishes: true` to the module `{source}`.")


def _module_wiring(
    stack: Stack, broker: Broker, account: Account, module: Module, used: UsedNames | None
) -> ModuleWiring:
    wiring = ModuleWiring()
    if uses_topics(module):
        aws_iam = stack.spec.aws_service_account is not None
        wiring = broker.resolve_module(
            module.name, account, _subscription(module), publishes=module.spec.has_topic, aws_iam=aws_iam
        )
    if not module.declared.enabled:
        return replace(wiring, consumers=())
    if used is None:
        return wiring
    variables = {**wiring.variables, **broker.client_variables(used)}
    return replace(wiring, variables=variables, outputs=used, consumers=[*used["consumers"], *wiring.consumers])
