"""Plans the streams and consumers of a BrokerComponent."""

from eventstack.broker.connection_spec import ConnectionSpec
from eventstack.broker.kinds.consumer.kind import plan_consumer
from eventstack.broker.kinds.jetstream_kind import Site
from eventstack.broker.kinds.stream.kind import plan_stream
from eventstack.broker.site import ObservedBroker, broker_outputs, default_replicas, known_url, site_of
from eventstack.broker.spec import BrokerSpec, StackTopicsSpec, StreamSpec
from eventstack.broker.stack_plan import Subscription, plan_stack_broker, wiring_for
from eventstack.broker.stack_spec import StackBrokerSpec
from eventstack.broker.subjects import SubjectIndex
from eventstack.core.plan import Plan, Planned
from eventstack.core.problems import Findings


def plan_broker(name: str, spec: BrokerSpec, observed: ObservedBroker | None, findings: Findings) -> Plan:
    url, site = known_url(spec.url, observed), site_of(spec, observed, None, expendable=spec.ephemeral)
    if url and url.scheme == "kafka" and (spec.streams or not spec.stack):
        findings.at("url").error(f"the streams of `{name}` need NATS, and the URL is Kafka's", "Use a `nats://` URL.")
    if url is None and observed is None and spec.streams:
        findings.at("url").assume("the URL is not known yet, so it is taken for NATS with no parameters")
    topics = _plan_stack(site, spec, spec.stack, observed, findings.at("stack")) if spec.stack else Plan("", name)
    entries, index = list(topics.resources), SubjectIndex()
    for each in topics.of("Stream"):
        index.add(each.name, each.inputs["config"]["subjects"][0])
    replicas = default_replicas(spec.url, observed)
    for key, settings in sorted(spec.streams.items()):
        place = findings.at("streams", key)
        if key in topics.outputs.get("streams", ()):
            place.error("`stack` makes a stream of this name", "Rename it, or put its settings under `stack.stream`.")
        stream: Planned | str = key
        if not settings.external:
            base = {"subjects": [] if settings.mirror or settings.sources else [key], "num_replicas": replicas}
            entries.append(stream := plan_stream(site, key, settings, base, place))
            _refuse_overlap(key, stream.inputs["config"]["subjects"], index, place.at("subjects"))
        entries += _plan_consumers(site, stream, settings, place.at("consumers"))
    outputs = broker_outputs(spec, entries, topics.outputs.get("mode"), topics.outputs.get("subjects", {}))
    return Plan("BrokerComponent", name, entries, outputs, site.context)


def _plan_stack(
    site: Site, spec: BrokerSpec, stack: StackTopicsSpec, observed: ObservedBroker | None, findings: Findings
) -> Plan:
    connection = {key: getattr(spec, key) for key in ConnectionSpec.model_fields}
    broker = StackBrokerSpec.model_validate({**connection, "mode": stack.mode, "stream": stack.stream})
    subscriptions = {module: Subscription(each.sources, each) for module, each in stack.consumers.items()}
    for module, subscription in subscriptions.items():
        if unknown := sorted(set(subscription.sources) - set(stack.publishers)):
            findings.at("consumers", module).error(f"`{unknown[0]}` does not publish", "Add it to `publishers`.")
    wiring = wiring_for(stack.name, broker, observed, stack.versions, findings)
    return plan_stack_broker(site, wiring, stack.publishers, subscriptions, findings)


def _refuse_overlap(stream: str, subjects: list[str], index: SubjectIndex, findings: Findings) -> None:
    for subject in subjects:
        if other := index.add(stream, subject):
            findings.error(
                f"`{subject}` overlaps `{other[1]}` of the stream {other[0]}",
                "Give each subject to one stream; the other can copy it with `sources`.",
            )


def _plan_consumers(site: Site, stream: Planned | str, spec: StreamSpec, findings: Findings) -> list[Planned]:
    consumers = [
        plan_consumer(site, stream, name, settings, {}, findings.at(name))
        for name, settings in sorted(spec.consumers.items())
    ]
    if spec.retention == "workqueue":
        index = SubjectIndex()
        for consumer in consumers:
            name, filters = consumer.inputs["consumer"], consumer.inputs["config"]["filter_subjects"]
            for other, _ in filter(None, [index.add(name, each) for each in filters or (">",)]):
                findings.at(name).error(
                    f"on a work queue, it cannot share subjects with `{other}`", "Give each its own `filterSubjects`."
                )
    if spec.max_consumers and 0 < spec.max_consumers < len(consumers):
        findings.error("there are more of them than `maxConsumers`", "Raise that.")
    return consumers
