"""Drives the handlers of topics and groups in Pulumi's order, and stands in for a module's pods."""

from contextlib import ExitStack

from eventstack.broker.kafka.kind import KafkaKind, KafkaProperties
from eventstack.broker.kafka.marks import Marks
from eventstack.broker.plan import ObservedBroker, plan_broker
from eventstack.broker.spec import BrokerSpec
from eventstack.clients.kafka.connection import Partition
from eventstack.model.opaque import evaluate
from eventstack.model.plan import CLUSTER, COMPONENT, ENVIRONMENT
from eventstack.model.problems import Findings
from eventstack.model.spec import require
from eventstack.stack.plan import ObservedStack
from tests.broker.support import Driver
from tests.stack.planning import check
from tests.support.kafka import member


class KafkaDriver(Driver):
    """Deploys a broker, or with `stack` the Kafka part of that stack. `up` takes the config's `topics`."""

    def __init__(self, url, owner, stack=None, is_older=False, **connection_keys):
        super().__init__(url, owner, **connection_keys)
        self.stack, self.is_older, self._is_preview = stack, is_older, False

    def up(self, topics, allow=(), *, preview=False, **keys):
        self._is_preview = preview
        return super().up(topics, allow, preview=preview, **keys)

    def _refresh(self, state):
        inputs = super()._refresh(state)
        self.run.is_preview = self._is_preview
        return {key: KafkaProperties(each).inputs_only() for key, each in inputs.items()}

    def destroy(self):
        self._is_preview = False
        super().destroy()

    def plan(self, topics, **keys):
        if self.stack:
            older = frozenset([self.stack] if self.is_older else [])
            observed = ObservedStack(ObservedBroker(reached=True, older_stacks=older))
            plan, findings = check({"broker": self.server, "topics": topics, **keys}, self.stack, observed)
        else:
            findings = Findings()
            plan = plan_broker(
                "b", require(BrokerSpec, {**self.server, "topics": topics, **keys}, findings), None, findings
            )
        findings.raise_errors()
        title = f"{plan.component_kind}/{plan.name}"
        supplied = {ENVIRONMENT: self.owner, COMPONENT: title, CLUSTER: {}}
        entries = [entry for entry in plan.resources if isinstance(entry.kind, KafkaKind)]
        self._kinds |= {entry.name: entry.kind.name for entry in entries}
        inputs, context = evaluate(
            [{entry.name: entry.inputs for entry in entries}, plan.context], lambda leaf: supplied.get(leaf, leaf.label)
        )
        record = {"context": context, "items": {entry.key: entry.inventory_item for entry in entries}}
        return inputs, {"guard": "b", "components": {title: record}}


class Pods:
    """Runs one real member that starts at the end, and keeps what it has read across restarts."""

    def __init__(self, server, group):
        self._server, self._group, self._running, self._runs = server, group, ExitStack(), []
        self.topics, self.stops = (), 0

    def start(self, *topics):
        self.stop()
        self.topics = topics or self.topics
        self._runs.append(self._running.enter_context(member(self._server, self._group, *self.topics)))

    def stop(self):
        self._running.close()

    def stop_module(self, *_):
        self.stop()
        self.stops += 1
        return self.start

    @property
    def values(self):
        return sorted(record.value for records in self._runs for record in list(records))


def publish(kafka, topic, count, partition=0, *, keyed=False, time_ms=None, label=""):
    """Returns the values."""
    values = [f"{topic} {partition} {time_ms} {label}{number}".encode() for number in range(count)]
    kafka.records.append(Partition(topic, partition), [(value if keyed else None, value) for value in values], time_ms)
    return values


def live(kafka, topic):
    return kafka.topics.describe([topic]).get(topic)


def own_settings(kafka, topic):
    return {key: each.value for key, each in kafka.topics.settings([topic])[topic].items() if each.is_own}


def offsets(kafka, group, topic):
    return {each.number: at for each, at in kafka.groups.offsets([group])[group].items() if each.topic == topic}


def owners(kafka, key):
    return [mark.owner for mark in Marks(kafka).of(key) if not mark.is_released]
