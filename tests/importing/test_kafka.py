"""Strimzi's objects, and a live Kafka."""

import itertools

import pytest

from eventstack.broker.kafka.marks import Mark, Marks
from eventstack.broker.kafka.spec import REGISTRY, TopicSpec
from eventstack.cli.main import main
from eventstack.clients.kafka.topics import NewTopic
from eventstack.importer.kafka import topic_config
from sandbox.kafka_server import PASSWORD
from tests.importing.support import deployment, imported, manifest, notes, refusal, stack_of
from tests.support.kafka import add_user


def kafka_topic(name, cluster="main", **spec):
    metadata = {"namespace": "kafka", "labels": {"strimzi.io/cluster": cluster} if cluster else {}}
    return manifest("KafkaTopic", name, "kafka.strimzi.io/v1beta2", metadata, spec=spec)


def test_strimzis_objects_become_the_topics_of_each_cluster():
    config = {"retention.ms": 6.048e8, "segment.bytes": "1073741824", "preallocate": True, "cleanup.policy": ["delete"]}
    result = imported(
        kafka_topic("orders", topicName="Orders_v1", partitions=6, replicas=3, config=config),
        kafka_topic("prices", config={"cleanup.policy": "compact"}),
        kafka_topic("consumer-offsets---84e7a678", topicName="__consumer_offsets"),
        kafka_topic("audit", "other"),
        kafka_topic("stray", None),
    )
    extra = {"preallocate": "true", "segment.bytes": "1073741824"}
    orders = {"partitions": 6, "replicas": 3, "retention": "7d", "compact": False, "extra": extra}
    assert result.config["eventstack:brokers"] == {
        "kafka": {
            "url": "kafka://main-kafka-bootstrap.kafka.svc:9092",
            "topics": {"Orders_v1": orders, "prices": {"compact": True}},
        },
        "kafka-2": {"url": "kafka://other-kafka-bootstrap.kafka.svc:9092", "topics": {"audit": {}}},
        "kafka-3": {"url": {"env": "KAFKA_URL"}, "topics": {"stray": {}}},
    }
    assert "check the port and the login" in notes(result)


def test_every_combination_of_settings_comes_back_exactly():
    choices = {
        "retention.ms": (None, "-1", "0", "1", "90000", "86400000", "9223372036854775807", "soon"),
        "retention.bytes": (None, "-1", "0", "1000", "1073741824"),
        "cleanup.policy": (None, "", "delete", "compact", "compact,delete", "delete,compact"),
    }
    for values in itertools.product(*choices.values()):
        settings = {key: value for key, value in zip(choices, values, strict=True) if value is not None}
        assert TopicSpec.model_validate(topic_config(1, 1, settings)).settings == settings


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ([kafka_topic("a", partitions="3")], "spec.partitions"),
        ([kafka_topic("a", partitions=0)], "partitions"),
        ([kafka_topic("a", config={"retention.ms": {"days": 7}})], "a setting is a single value"),
        ([kafka_topic("a"), kafka_topic("b", topicName="a")], "another KafkaTopic is about the topic `a`"),
        ([kafka_topic("a", topicName="no spaces")], "a topic's name"),
    ],
)
def test_a_wrong_object_is_refused(objects, said):
    assert said in refusal(*objects)


def test_a_live_cluster_gives_its_own_settings_and_groups_and_wins_over_the_objects(
    kafka, kafka_server, unique, monkeypatch, capsys
):
    """The login sees only this test's topics and groups."""
    orders, marked, billing, audit = map(unique, ("orders", "marked", "billing", "audit"))
    settings = {"retention.ms": "-1", "segment.ms": "600000", "leader.replication.throttled.replicas": "0:1"}
    topic = kafka.topics.create(NewTopic(orders, 2, settings=settings))
    Marks(kafka).write([Mark(marked, "shop/prod", kafka.topics.create(NewTopic(marked)).id)])
    for group in (billing, audit):
        kafka.groups.commit(group, {topic.partitions[0]: 0})
    rights = [("TOPIC", each, right) for each in (orders, marked, REGISTRY) for right in ("READ", "DESCRIBE_CONFIGS")]
    login = add_user(kafka_server, unique("user"), *rights, *(("GROUP", each, "DESCRIBE") for each in (billing, audit)))
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    login["password"] = {"env": "KAFKA_PASSWORD"}

    objects = [deployment(), kafka_topic("orders", topicName=orders, partitions=1)]
    result = imported(*objects, kafka=login, consumers={billing: "web"})
    stack = stack_of(result)
    expected = {"partitions": 2, "replicas": 1, "retention": "forever", "extra": {"segment.ms": "600000"}}
    assert (stack["broker"], stack["topics"]) == (login, {orders: expected | {"consumers": {audit: {}}}})
    assert stack["modules"]["web"]["consumers"] == {billing: {"topics": [orders]}}
    assert f"Topic/{marked}: left out: it belongs to shop/prod" in notes(result)

    assert main(["import", "--kafka", login["url"], "--kafka-user", login["username"]]) == 0
    assert "password: {env: KAFKA_PASSWORD}" in capsys.readouterr().out

    url = f"{login['url']}&saslEnabled=true&saslUsername={login['username']}&saslPassword={PASSWORD}"
    result = imported(kafka={"url": url}, skips=[f"Group/{audit}"])
    [broker] = result.config["eventstack:brokers"].values()
    assert (broker["url"], result.secrets) == ({"env": "KAFKA_URL"}, {"KAFKA_URL": url})
    assert broker["topics"][orders]["consumers"] == {billing: {}}
    assert "saslPassword" not in result.text + notes(result)
