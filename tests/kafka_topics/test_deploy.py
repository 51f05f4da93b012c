"""Kafka through the real engine and a real API server, with real clients in the place of the simulated pods."""

import threading
import time
from contextlib import contextmanager

import pytest

from eventstack.broker.plan import ObservedBroker
from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.engine.observer import LiveComponent
from eventstack.model.broker_url import parse_url
from eventstack.model.kubernetes.names import STACK_LABEL
from eventstack.model.kubernetes.workloads import is_alive
from eventstack.model.owner import Owner
from eventstack.model.plan import Plan
from eventstack.model.problems import EventstackError
from eventstack.stack.messaging import KAFKA_RECORD
from eventstack.stack.names import resolve_names
from eventstack.stack.older_stacks import older_stacks
from eventstack.stack.spec.stack import StackSpec
from sandbox.processes import LOOPBACK, free_port, wait_until
from tests.kafka_topics.support import Pods, live, publish
from tests.stack.planning import module


@contextmanager
def repeating(action):
    has_to_stop, failures = threading.Event(), []

    def repeat():
        try:
            while not has_to_stop.wait(0.3):
                action()
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_to_stop.set()
        thread.join()
    assert failures == []


def test_a_client_that_starts_at_the_end_gets_every_record(project, kube_env, kafka, kafka_server, name):
    topic, sent, running = f"{name}.orders", [], []
    reader, cluster = Pods(kafka_server, f"{name}-hooks"), cluster_from({})

    def pods_of(module_name):
        found = cluster.select("v1", "Pod", name, f"app.kubernetes.io/name={module_name}")
        return [pod for pod in found if is_alive(pod) and "deletionTimestamp" not in pod["metadata"]]

    def write():
        if sent or pods_of("orders"):
            for partition in live(kafka, topic).partitions:
                sent.extend(publish(kafka, topic, 1, partition.number, label=time.monotonic()))

    def follow_pods():
        """The member restarts with its pods, and first starts only when there is something to miss."""
        if (found := [pod["metadata"]["uid"] for pod in pods_of("hooks")]) != running and sent:
            running[:] = found
            reader.start(topic) if found else reader.stop()

    modules = {"orders": module(publishes=True), "hooks": module(consumes=["orders"])}
    stack = {"broker": {"url": kafka_server.url}, "modules": modules}
    deployment = project({"stacks": {name: stack}})
    stack = deployment.config["stacks"][name]
    with repeating(follow_pods):
        with repeating(write):
            deployment.up(preview=True)
            wait_until(lambda: reader.values, "the first record")
            stack["modules"]["hooks"]["version"] = "v1.1.0"
            deployment.up()
            before = list(running)
            stack["topics"] = {topic: {"partitions": 3}}
            grown = deployment.up(preview=True)
            wait_until(lambda: any(value.startswith(f"{topic} 2 ".encode()) for value in sent), "the new partition")
        wait_until(lambda: set(reader.values) == set(sent), "every record")
    reader.stop()
    assert running != before, "the reader was not stopped"
    assert [step.name for step in grown.changes if ":providers:" not in step.type] == [f"{name}/{topic}"]

    del stack["topics"]
    deployment.up()
    assert len(live(kafka, topic).replicas) == 3
    assert f"deletes topic {topic}, {len(sent):,} records" in deployment.destroy(check=False).text
    deployment.destroy(env={"EVENTSTACK_ALLOW_LOSS": topic})
    assert live(kafka, topic) is None


def test_an_older_stack_is_told_from_a_new_one_without_state(cluster, kube_env, namespace):
    url = f"kafka://{LOOPBACK}:{free_port()}"
    config = {"broker": {"url": url}, "modules": {"orders": module(publishes=True)}}
    observer = LiveComponent(Plan("StackComponent", namespace), Owner("shop/test"), dict)

    def is_older():
        spec = StackSpec.model_validate(config)
        return bool(
            older_stacks(observer, resolve_names(namespace, spec), spec, ObservedBroker(parse_url(url), reached=True))
        )

    with pytest.raises(EventstackError, match="cannot connect to Kafka"):
        is_older()

    cluster.patch("namespace", namespace, {"metadata": {"labels": {STACK_LABEL: namespace}}})
    assert is_older(), "a stack that was disabled has no pods"

    variables = {"PUBLISHER_KAFKA_ENABLED": "true", "PUBLISHER_TOPIC_MAPPING": f"*:{namespace}.orders"}
    container = {"name": "a", "image": "a", "env": [{"name": key, "value": value} for key, value in variables.items()]}
    template = {"metadata": {"labels": {"a": "a"}}, "spec": {"containers": [container]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"a": "a"}}, "template": template}
    cluster.apply(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec}, namespace=namespace
    )
    assert is_older()

    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": KAFKA_RECORD}}, namespace=namespace)
    assert not is_older()
