"""Plans the NATS consumer of each app that a Dapr subscription names, for the app's sidecars to bind to.

A sidecar never updates a consumer, and refuses one that differs in any setting that its component has. So the tuning
goes on the consumer alone, and the component gets only what the sidecar cannot do without.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import combinations
from typing import Any, NamedTuple

from eventstack.broker.interface import BrokerPlan
from eventstack.broker.layout import BrokerUsage, Layout
from eventstack.broker.nats.settings import DeliverySettings, with_defaults
from eventstack.broker.nats.subjects import overlap
from eventstack.broker.spec import MessagingSettings, ModuleConsumerSpec
from eventstack.broker.wiring import BrokerClient
from eventstack.model.kind import Box
from eventstack.model.opaque import Value
from eventstack.model.problems import Findings
from eventstack.model.spec import parse
from eventstack.model.units import SECOND, nanoseconds
from eventstack.stack.definition import Module, Stack
from eventstack.stack.spec.stack import DaprComponent, DaprSubscription

_ACK_WAIT = "30s"  # This is the server's default. Without any, a sidecar has a failed event sent again at once.
_MAX_ACK_PENDING = 20  # A sidecar takes all that it is sent, and handles one at a time while the rest time out.
_POLICIES = {"sequence": "by_start_sequence", "time": "by_start_time"}
_ELSEWHERE = {"natsurl", "domain", "apiprefix"}
_TUNING = {
    **{key.lower(): key for key in ("ackWait", "ackPolicy", "deliverPolicy", "maxDeliver", "maxAckPending")},
    **{key.lower(): key for key in ("backoff", "replicas", "flowControl")},
    "startsequence": "optStartSeq",
    "starttime": "optStartTime",
    "heartbeat": "idleHeartbeat",
    "memorystorage": "mem_storage",
    "ratelimit": "rate_limit_bps",
}
"""Maps a component's setting, whose case Dapr ignores, to the consumer's. The last two go under `extra`."""


class DaprReader(NamedTuple):
    """One app's consumer of one subscription."""

    subscription: DaprSubscription
    module: Module
    name: str
    client: BrokerClient
    findings: Findings

    @property
    def key(self) -> str:
        """Names it among the broker's clients. No module can have this name."""
        return f"dapr:{self.name}"


def with_retry_delay(metadata: Mapping[str, Value]) -> dict[str, Value]:
    """Returns the settings of a component whose consumers Dapr makes, as when an app subscribes in its code."""
    is_set = not {"ackwait", "backoff"}.isdisjoint(map(str.lower, metadata))
    return {**metadata} if is_set else {**metadata, "ackWait": _ACK_WAIT}


def bound_metadata(stack: Stack, component: DaprComponent, subscription: DaprSubscription) -> dict[str, Value]:
    """Returns the settings of a subscription's copy of the component, whose consumers we make."""
    if not _is_on_broker(component):
        return with_retry_delay(component.metadata)
    settings = _settings(stack, component, subscription, Findings())
    metadata = {key: value for key, value in component.metadata.items() if key.lower() not in _TUNING}
    wait = nanoseconds(settings.backoff[0] if settings.backoff else settings.ack_wait or _ACK_WAIT)
    metadata["ackWait"] = f"{wait // SECOND}s" if wait % SECOND == 0 else f"{wait}ns"  # Go knows no days.
    if settings.deliver_policy != "all":
        policies = {ours: daprs for daprs, ours in _POLICIES.items()}
        metadata["deliverPolicy"] = policies.get(str(settings.deliver_policy), str(settings.deliver_policy))
    return metadata | ({} if settings.ack_policy == "explicit" else {"ackPolicy": settings.ack_policy})


def plan_readers(stack: Stack, modules: Mapping[str, Module], findings: Findings) -> list[DaprReader]:
    """`modules` includes the disabled ones, which keep the consumers that they have."""
    apps = {service.app_id: module for module in modules.values() for service in module.services}
    readers: dict[str, DaprReader] = {}
    for key, subscription in sorted(stack.spec.dapr.subscriptions.items()):
        component, place = stack.spec.dapr.components.get(subscription.pubsub), findings.at("subscriptions", key)
        broker = stack.broker
        if not (broker and broker.has_streams and component and _is_on_broker(component)):
            if subscription.consumer:
                cause = "Eventstack makes consumers only for a component `from: broker`, on that NATS server"
                place.at("consumer").error(cause, "Remove this, and put the settings in the component's `metadata`.")
            continue
        in_metadata = findings.at("components", subscription.pubsub, "metadata")
        settings = _settings(stack, component, subscription, in_metadata)
        if settings.deliver_policy == "last_per_subject":
            place.at("consumer", "deliverPolicy").error("Dapr's sidecar does not know this policy", "Choose another.")
        stream = _lower_case(component).get("streamname")
        for app_id in sorted(apps.keys() & set(subscription.scopes), key=str):
            module = apps[app_id]
            name = str(broker.dapr_topic_metadata(subscription.topic)["durableName"]).replace("{appID}", str(app_id))
            if name in readers:
                cause = f"`{app_id}` subscribes to `{subscription.topic}` twice, which would split its events"
                place.error(cause, "Keep one, and give it `rules` for several routes.")
            elif module.declared.enabled or (module.declared.spec.disabled and broker.keeps_consumer(name)):
                spec = ModuleConsumerSpec.model_construct(
                    **dict(settings),
                    subjects=(subscription.topic,),
                    stream=stream if isinstance(stream, str) else None,
                    deliver_subject=f"_INBOX.{stack.name}.{name}",
                    deliver_group=name,
                )
                box = Box("module", module.name, (module.name, module.version))
                client = BrokerClient(MessagingSettings.model_construct(consumers={name: spec}), Findings(), box)
                readers[name] = DaprReader(subscription, module, name, client, place)
    return list(readers.values())


def with_sidecars(plan: BrokerPlan, readers: Sequence[DaprReader], others: Layout) -> BrokerPlan:
    """Reports on the planned consumers, and marks them for their handler."""
    planned = [each for each in readers if plan.used_names[each.key]["consumers"]]
    for reader in planned:
        # What Dapr's apps publish is not declared, so the warnings about publishers do not apply.
        for problem in reader.client.findings.errors:
            reader.findings.at("consumer", *problem.path[2:]).error(problem.cause, problem.fix)
    if plan.usage:
        _check_streams(readers, plan.usage, others)
    keys = {key for each in planned for key in plan.used_names[each.key]["consumers"]}
    for key in keys:
        plan.outputs["consumers"][key]["deliverSubject"] = None  # One that a sidecar has made keeps its own.
    marked = (
        replace(each, inputs=each.inputs | {"isDaprs": True}) if each.name in keys else each for each in plan.resources
    )
    return replace(plan, resources=list(marked))


def _check_streams(readers: Sequence[DaprReader], usage: BrokerUsage, others: Layout) -> None:
    """Dapr publishes a dead letter under the event's own id, and a stream drops an id that it has just seen."""

    def streams_of(topic: str | None) -> set[str]:
        own = [each for each in usage.streams if topic and each.stores_any_of(topic)]
        return {each.name for each in own or (others.streams_storing(usage, topic) if topic else ())}

    for reader in readers:
        topic, dead = reader.subscription.topic, reader.subscription.dead_letter_topic
        for key, subject in (("topic", topic), ("deadLetterTopic", dead)):
            if subject and not streams_of(subject):
                reader.findings.at(key).warn(
                    f"none of this environment's streams takes `{subject}`, and Dapr makes none",
                    "Add it to the `subjects` of one under `streams`, with `external: true` for someone else's.",
                )
        for stream in sorted(streams_of(topic) & streams_of(dead)):
            reader.findings.at("deadLetterTopic").error(
                f"the stream {stream} has the event already, so it would drop the dead letter as a duplicate",
                "Give this topic a stream of its own, or use `consumer: {maxDeliver: 5, deadLetters: true}` instead.",
            )
    for one, other in combinations(readers, 2):
        dead_topics = {one.subscription.dead_letter_topic, other.subscription.dead_letter_topic}
        may_share_events = len(dead_topics) > 1 and overlap(one.subscription.topic, other.subscription.topic)
        if may_share_events and set.intersection(*map(streams_of, dead_topics)):
            other.findings.at("deadLetterTopic").error(
                f"`{one.subscription.dead_letter_topic}` is on the same stream, which would keep an event for only one",
                "Give each of the two topics a stream of its own.",
            )


def _is_on_broker(component: DaprComponent) -> bool:
    return component.origin is not None and _ELSEWHERE.isdisjoint(_lower_case(component))


def _lower_case(component: DaprComponent) -> dict[str, Value]:
    return {key.lower(): value for key, value in component.metadata.items()}


def _settings(
    stack: Stack, component: DaprComponent, subscription: DaprSubscription, findings: Findings
) -> DeliverySettings:
    """The subscription's `consumer` wins, then the component's `metadata`, then the stack's `consumerDefaults`."""
    metadata: dict[str, Any] = {"extra": {}}
    for key, value in _tuning(component, findings):
        (metadata["extra"] if "_" in key else metadata)[key] = value
    settings = parse(DeliverySettings, metadata, findings) or DeliverySettings()
    settings = with_defaults(settings, stack.spec.consumer_defaults, is_push=True)
    settings = with_defaults(subscription.consumer or DeliverySettings(), settings, is_push=True)
    start = "by_start_sequence" if settings.opt_start_seq else "by_start_time" if settings.opt_start_time else "all"
    is_paced = settings.ack_policy != "none" and _lower_case(component).get("concurrency") != "parallel"
    defaults = {
        "deliver_policy": start,
        "ack_wait": None if settings.backoff else _ACK_WAIT,
        "max_ack_pending": _MAX_ACK_PENDING if is_paced else None,
    }
    return settings.model_copy(update={key: getattr(settings, key) or value for key, value in defaults.items()})


def _tuning(component: DaprComponent, findings: Findings) -> Iterator[tuple[str, Any]]:
    """Yields the component's settings for its consumers, as a consumer's config would have them."""
    for written, text in component.metadata.items():
        if (key := _TUNING.get(written.lower())) is None or text in ("", "0", "false"):
            continue
        if not isinstance(text, str):
            findings.at(written).error("the consumers are planned with this, so it must be known", "Write its value.")
        elif key == "backoff":
            yield key, [_duration(each.strip()) for each in text.split(",")]
        elif key in ("ackWait", "idleHeartbeat"):
            yield key, _duration(text)
        elif key == "optStartTime" and text.isdecimal():
            yield key, datetime.fromtimestamp(int(text), UTC).isoformat()
        elif text.removeprefix("-").isdecimal():
            yield key, int(text)
        else:
            yield key, text == "true" or _POLICIES.get(text, text)


def _duration(text: str) -> str:
    return f"{text}s" if text.isdecimal() else text
