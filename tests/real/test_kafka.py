"""Kafka in pods that advertise names which only the cluster resolves."""

from eventstack.clients.kafka.access import kafka_for
from sandbox.real import servers


def test_up_reaches_each_broker_through_the_tunnel(kube_env, project, namespace, scope):
    kube_env.apply(*servers.kafka_manifests(namespace, scope.folder(namespace), nodes=2), namespace=namespace)
    kube_env.kubectl("rollout", "status", "statefulset/kafka", "--timeout=180s", namespace=namespace)
    broker = {"url": f"kafka://kafka.{namespace}.svc:9092"}
    topics = {"orders": {"partitions": 2, "replicas": 2, "consumers": {"billing": {}}}}
    deployment = project({"brokers": {"events": {**broker, "topics": topics}}})
    deployment.up()

    kafka = kafka_for(broker)
    orders = kafka.topics.describe(["orders"])["orders"]
    assert sorted(orders.replicas) == [(0, 1), (1, 0)]
    assert kafka.groups.offsets(["billing"]) == {"billing": dict.fromkeys(orders.partitions, 0)}

    # Each partition has another leader, so the guard's count needs both pods.
    for partition in orders.partitions:
        kafka.records.append(partition, [(None, b"paid")] * 3)
    deployment.config["brokers"]["events"]["topics"]["orders"]["partitions"] = 1
    refused = deployment.preview(check=False)
    assert refused.code != 0
    assert "6 records" in refused.text
