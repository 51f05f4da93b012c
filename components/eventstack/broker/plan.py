"""Plans the streams and consumers of a BrokerComponent."""

from dataclasses import replace

from eventstack.broker import validation
from eventstack.broker.connection_spec import ConnectionSpec
from eventstack.broker.fields import Config
from eventstack.broker.planned import BrokerPlan as BrokerPlan
from eventstack.broker.planned import (
    ObservedBroker,
    PlannedConsumer,
    consumer_config,
    default_replicas,
    known_url,
    plan_stream,
)
from eventstack.broker.spec import BrokerSpec, StackTopicsSpec, StreamSpec
from eventstack.broker.stack_plan import Subscription, plan_stack_broker, wiring_for
from eventstack.broker.stack_spec import StackBrokerSpec
from eventstack.broker.subjects import SubjectIndex
from eventstack.core.problems import Findings


def plan_broker(name: str, spec: BrokerSpec, observed: ObservedBroker | None, findings: Findings) -> BrokerPlan:
    url = known_url(spec.url, observed)
    if url and url.scheme == "kafka" and (spec.streams or not spec.stack):
        findings.at("url").error(f"the streams of `{name}` need NATS, and the URL is Kafka's", "Use a `nats://` URL.")
    if url is None and observed is None and spec.streams:
        findings.at("url").assume("the URL is not known yet, so it is taken for NATS with no parameters")
    plan = _plan_stack(spec, spec.stack, observed, findings.at("stack")) if spec.stack else BrokerPlan(spec)
    streams, consumers = list(plan.streams), list(plan.consumers)
    index = SubjectIndex()
    for stream in streams:
        index.add(stream.name, stream.subjects[0])
    replicas = default_replicas(spec.url, observed)
    for key, stream_spec in sorted(spec.streams.items()):
        place = findings.at("streams", key)
        if any(stream.name == key for stream in plan.streams):
            place.error("`stack` makes a stream of this name", "Rename it, or put its settings under `stack.stream`.")
        config: Config = {}
        if not stream_spec.external:
            subjects = [] if stream_spec.mirror or stream_spec.sources else [key]
            streams.append(plan_stream(key, stream_spec, {"subjects": subjects, "num_replicas": replicas}, place))
            config = streams[-1].config
            validation.report(validation.stream_mistakes(key, config), place)
            _refuse_overlap(key, config["subjects"], index, place.at("subjects"))
        consumers += _plan_consumers(key, stream_spec, config, place.at("consumers"))
    return replace(plan, streams=tuple(streams), consumers=tuple(consumers))


def _plan_stack(
    spec: BrokerSpec, stack: StackTopicsSpec, observed: ObservedBroker | None, findings: Findings
) -> BrokerPlan:
    connection = {key: getattr(spec, key) for key in ConnectionSpec.model_fields}
    broker = StackBrokerSpec.model_validate({**connection, "mode": stack.mode, "stream": stack.stream})
    subscriptions = {module: Subscription(each.sources, each) for module, each in stack.consumers.items()}
    for module, subscription in subscriptions.items():
        if unknown := sorted(set(subscription.sources) - set(stack.publishers)):
            findings.at("consumers", module).error(f"`{unknown[0]}` does not publish", "Add it to `publishers`.")
    wiring = wiring_for(stack.name, broker, observed, stack.versions, findings)
    return plan_stack_broker(wiring, stack.publishers, subscriptions, findings)


def _refuse_overlap(stream: str, subjects: list[str], index: SubjectIndex, findings: Findings) -> None:
    for subject in subjects:
        if other := index.add(stream, subject):
            findings.error(
                f"`{subject}` overlaps `{other[1]}` of the stream {other[0]}",
                "Give each subject to one stream; the other can copy it with `sources`.",
            )


def _plan_consumers(stream: str, spec: StreamSpec, stream_config: Config, findings: Findings) -> list[PlannedConsumer]:
    consumers = []
    for name, settings in sorted(spec.consumers.items()):
        config = consumer_config(settings, {}, findings.at(name))
        validation.report(validation.consumer_mistakes(config), findings.at(name))
        validation.report(validation.pairing_mistakes(config, stream_config), findings.at(name))
        consumers.append(PlannedConsumer(stream, name, config, settings.adopt))
    if spec.retention == "workqueue":
        index = SubjectIndex()
        for consumer in consumers:
            for other, _ in filter(None, [index.add(consumer.name, each) for each in consumer.filters or (">",)]):
                findings.at(consumer.name).error(
                    f"on a work queue, it cannot share subjects with `{other}`", "Give each its own `filterSubjects`."
                )
    if spec.max_consumers and 0 < spec.max_consumers < len(consumers):
        findings.error("there are more of them than `maxConsumers`", "Raise that.")
    return consumers
