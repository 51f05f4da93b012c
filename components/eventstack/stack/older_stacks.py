"""Tells a stack that used Kafka before Eventstack managed it from a new one, without Pulumi's state.

Its groups have its modules' bare names and must keep them, and its deployer may have no way to Kafka. A new stack
writes a record before its first pod starts. Without that, the pods tell, and without pods the offsets on Kafka do.
"""

from collections.abc import Sequence

from eventstack.broker.connection import server_settings
from eventstack.broker.kafka.broker import is_managed
from eventstack.broker.kafka.observe import has_unprefixed_groups
from eventstack.broker.kafka.spec import UNMANAGED_FIX
from eventstack.broker.plan import ObservedBroker
from eventstack.clients.access import DeniedError, UnreachableError
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.engine.observer import Observer
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.kubernetes.names import STACK_LABEL
from eventstack.model.kubernetes.workloads import containers_of, pod_spec
from eventstack.model.problems import EventstackError
from eventstack.stack.messaging import KAFKA_RECORD
from eventstack.stack.names import StackNames, possible_topics
from eventstack.stack.readers import workloads_in
from eventstack.stack.spec.stack import StackSpec


def older_stacks(observer: Observer, names: StackNames, spec: StackSpec, broker: ObservedBroker) -> frozenset[str]:
    """Looks at this stack, and at those that keep the topics of the modules that have moved here."""
    if spec.broker and spec.broker.prefix_groups is False:  # The config has said it.
        return frozenset()
    if (cluster := observer.cluster) is None or (topics := possible_topics(names, spec)) is None:
        return frozenset()
    stacks = {names.data_name: (spec.namespace or names.data_name, topics[1])}
    for module in names.hosts:
        if host := names.first(module).stack:
            stacks[host.names[0]] = host.namespace, [*host.modules, *names.hosts[module].topic_names.values()]

    def is_older(stack: str, namespace: str, modules: Sequence[str]) -> bool:
        if cluster.get(ObjectId("v1", "ConfigMap", namespace, KAFKA_RECORD)):
            return False
        workloads = workloads_in(cluster, namespace, "Deployment", "StatefulSet", "CronJob")
        if any(_uses_kafka(each, stack) for each in workloads):
            return True
        assert spec.broker and broker.url
        if broker.reached and is_managed(spec.broker, broker.url):
            server = observer.reveal(server_settings(spec.broker), observer.findings.at("broker"))
            try:
                return has_unprefixed_groups(server, stack, modules)
            except (UnreachableError, DeniedError) as error:
                if not _may_be_disabled(cluster, namespace, stack, workloads, spec):
                    raise EventstackError(f"{error}\n{UNMANAGED_FIX}") from None
        return _may_be_disabled(cluster, namespace, stack, workloads, spec)

    return frozenset(stack for stack, (namespace, modules) in stacks.items() if is_older(stack, namespace, modules))


def _uses_kafka(workload: Manifest, stack: str) -> bool:
    """A variable's name may have a module's prefix."""
    variables = [each for container in containers_of(pod_spec(workload)) for each in container.get("env") or ()]

    def values(*names: str) -> list[str]:
        return [each.get("value", "").removeprefix("*:") for each in variables if each["name"].endswith(names)]

    is_ours = any(each.startswith((f"{stack}.", f"{stack}-")) for each in values("TOPIC_MAPPING", "TOPICS"))
    return is_ours and "true" in values("PUBLISHER_KAFKA_ENABLED")


def _may_be_disabled(cluster: Cluster, namespace: str, stack: str, workloads: list[Manifest], spec: StackSpec) -> bool:
    """Tells whether the stack was deployed before, and may have had pods on Kafka that it lacks now."""
    live = cluster.get(ObjectId("v1", "Namespace", None, namespace))
    has_disabled = not workloads or any(module.disabled for module in spec.modules.values())
    return has_disabled and dig(live, "metadata", "labels", STACK_LABEL) == stack
