"""Plans the streams and consumers of a BrokerComponent."""

from eventstack.broker.connection import ConnectionSpec, Destination, account_of
from eventstack.broker.layout import Presence
from eventstack.broker.nats.dead_letters import one_copy_each
from eventstack.broker.site import ObservedBroker, broker_outputs, known_url, site_of
from eventstack.broker.spec import BrokerSpec, StackTopicsSpec, Stores
from eventstack.broker.stack_plan import Subscription, plan_stack_broker, wiring_for
from eventstack.broker.stack_spec import StackBrokerSpec
from eventstack.broker.stores import plan_stores, presence_of
from eventstack.model.plan import Plan
from eventstack.model.problems import Findings


def plan_broker(name: str, spec: BrokerSpec, observed: ObservedBroker | None, findings: Findings) -> Plan:
    url, site = known_url(spec.url, observed), site_of(name, spec, observed, None, expendable=spec.ephemeral)
    declares = any(getattr(spec, key) for key in Stores.model_fields)
    if url and url.scheme == "kafka" and (declares or not spec.stack):
        findings.at("url").error(f"the streams of `{name}` need NATS, and the URL is Kafka's", "Use a `nats://` URL.")
    if url is None and observed is None and declares:
        findings.at("url").assume("the URL is not known yet, so it is taken for NATS with no parameters")
    topics = _plan_stack(site, spec, spec.stack, observed, findings.at("stack")) if spec.stack else Plan("", name)
    entries = one_copy_each(plan_stores(site, spec, topics.resources, "stack", findings))
    entries = [entry.kind.adopting(entry) for entry in entries] if spec.adopt else entries
    outputs = broker_outputs(spec, entries, topics.outputs.get("mode"), topics.outputs.get("subjects", {}))
    return Plan("BrokerComponent", name, entries, outputs, site.context)


def broker_presence(spec: BrokerSpec, plan: Plan) -> Presence:
    return presence_of(plan, account_of(plan.context["server"]), spec)


def _plan_stack(
    site: Destination, spec: BrokerSpec, stack: StackTopicsSpec, observed: ObservedBroker | None, findings: Findings
) -> Plan:
    connection = {key: getattr(spec, key) for key in ConnectionSpec.model_fields}
    broker = StackBrokerSpec(**connection, mode=stack.mode, stream=stack.stream)
    subscriptions = {module: Subscription(each.sources, each) for module, each in stack.consumers.items()}
    for module, subscription in subscriptions.items():
        if unknown := sorted(set(subscription.sources) - set(stack.publishers)):
            findings.at("consumers", module).error(f"`{unknown[0]}` does not publish", "Add it to `publishers`.")
    wiring = wiring_for(stack.name, broker, observed, stack.versions, findings)
    return plan_stack_broker(site, wiring, stack.publishers, subscriptions, findings)
