"""Kafka in pods that advertise names which only the cluster resolves."""

from eventstack.clients.kafka.access import kafka_for
from sandbox.real import images, servers


def test_up_reaches_each_broker_through_the_tunnel(kube_env, project, namespace, scope):
    kube_env.apply(*servers.kafka_manifests(namespace, scope.folder(namespace), nodes=2), namespace=namespace)
    kube_env.kubectl("rollout", "status", "statefulset/kafka", "--timeout=180s", namespace=namespace)
    broker = {"url": f"kafka://kafka.{namespace}.svc:9092"}
    command = ["sh", "-c", "trap exit TERM; sleep 3600 & wait"]
    idle = {"image": images.BUSYBOX, "imagePullPolicy": "IfNotPresent", "command": command}
    stack = {
        "broker": broker,
        "topics": {"orders": {"partitions": 2, "replicas": 2}},
        "modules": {"billing": {**idle, "publishes": ["orders"], "consumers": {"billing": {"topics": ["orders"]}}}},
    }
    deployment = project({"stacks": {f"{namespace}-shop": stack}})
    deployment.up()

    kafka = kafka_for(broker)
    orders = kafka.topics.describe(["orders"])["orders"]
    assert sorted(orders.replicas) == [(0, 1), (1, 0)]
    assert kafka.groups.offsets(["billing"]) == {"billing": dict.fromkeys(orders.partitions, 0)}

    # Each partition has another leader, so the guard's count needs both pods.
    for partition in orders.partitions:
        kafka.records.append(partition, [(None, b"paid")] * 3)
    deployment.config["stacks"][f"{namespace}-shop"]["topics"]["orders"]["partitions"] = 1
    refused = deployment.preview(check=False)
    assert refused.code != 0
    assert "6 records" in refused.text
