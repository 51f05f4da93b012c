"""Each test is a situation that users of another tool for Kafka's topics have reported."""

import copy

import pytest

from eventstack.clients.kafka.access import kafka_for
from eventstack.clients.kafka.topics import NewTopic, Topics
from sandbox.processes import wait_until
from tests.broker.support import refusal
from tests.kafka_topics.support import KafkaDriver, live, offsets, own_settings, owners, publish
from tests.stack.planning import module


def test_a_wrong_state_never_replaces_a_topic(driver, kafka, name):
    topics = {name: {"partitions": 2, "replicas": 1}}
    driver.up(topics)
    before = live(kafka, name)
    driver.state[name]["config"] = {"partitions": 9, "replicas": 0}
    driver.up(topics)
    assert live(kafka, name) == before


def test_fewer_partitions_need_consent_and_a_valid_successor(driver, kafka, name, group):
    readers = {"consumers": {group: {}}}
    driver.up({name: {"partitions": 3, **readers}})
    publish(kafka, name, 4, 2)
    kafka.topics.alter(name, {"segment.ms": "7200000"})
    before, fewer = live(kafka, name), {"partitions": 2, **readers}

    text = refusal(driver.preview, {name: fewer})
    assert f"replaces topic {name}, 4 records" in text and "set `partitions: 3`" in text
    assert "nonsense" in refusal(driver.up, {name: fewer | {"extra": {"nonsense": "1"}}}, [name])
    assert live(kafka, name) == before

    driver.up({name: fewer}, [name])
    assert len(live(kafka, name).replicas) == 2 and own_settings(kafka, name) == {"segment.ms": "7200000"}
    assert offsets(kafka, group, name) == {0: 0, 1: 0}
    assert driver.up({name: fewer}) == {}


def test_an_old_state_deletes_no_restored_topic(driver, kafka, name):
    driver.up({name: {}})
    kafka.topics.delete(live(kafka, name))
    restored = kafka.topics.create(NewTopic(name, 1))
    assert "Eventstack did not make it" in refusal(driver.preview, {name: {}})
    copy.deepcopy(driver, {id(driver.run): None}).destroy()
    driver.up({}, [name])
    assert live(kafka, name) == restored


def test_other_topics_survive_up_and_destroy(driver, kafka, name, group):
    theirs, unnamed = (kafka.topics.create(NewTopic(f"{name}-{each}", 1)) for each in ("theirs", "unnamed"))
    driver.up({name: {}, theirs.name: {"external": True, "consumers": {group: {}}}}, ephemeral=True)
    driver.destroy()
    assert (live(kafka, name), live(kafka, theirs.name), live(kafka, unnamed.name)) == (None, theirs, unnamed)
    assert owners(kafka, name) == []


def test_changing_one_setting_leaves_the_others(driver, kafka, name):
    driver.up({name: {"retention": "1d"}})
    kafka.topics.alter(name, {"cleanup.policy": "compact"})
    driver.up({name: {"retention": "2d"}})
    assert own_settings(kafka, name) == {"cleanup.policy": "compact", "retention.ms": "172800000"}


def test_partitions_are_added_under_traffic_without_a_loss(stack, pods, kafka, name, group, monkeypatch):
    modules = {"writer": module(publishes=[name]), "reader": module(consumers={group: {"topics": [name]}})}
    stack.up({name: {}}, modules=modules)
    pods.start(name)
    sent, add = publish(kafka, name, 5), Topics.add_partitions

    def add_and_publish(self, topic, total, validate_only=False):
        add(self, topic, total, validate_only=validate_only)
        for partition in () if validate_only else range(total):
            sent.extend(publish(kafka, name, 5, partition, label="new"))

    monkeypatch.setattr(Topics, "add_partitions", add_and_publish)
    wider = {name: {"partitions": 3}}
    assert stack.preview(wider, modules=modules) == {name: "update"} and pods.stops == 0
    assert stack.up(wider, modules=modules) == {name: "update"}
    wait_until(lambda: pods.values == sorted(sent), "every record")
    assert (len(sent), pods.stops, stack.up(wider, modules=modules)) == (20, 1, {})


def test_an_omitted_count_of_partitions_is_not_managed(driver, kafka, name):
    driver.up({name: {}})
    kafka.topics.add_partitions(name, 4)
    assert driver.up({name: {}}) == {} and len(live(kafka, name).replicas) == 4


def test_undeclared_settings_are_kept_and_are_no_drift(driver, kafka, name):
    topics = {name: {"retention": "1d"}}
    driver.up(topics)
    kafka.topics.alter(name, {"leader.replication.throttled.replicas": "*"})
    assert driver.up(topics) == {}
    driver.up({name: {"retention": "2d"}})
    assert own_settings(kafka, name)["leader.replication.throttled.replicas"] == "*"


def test_what_the_server_adds_or_rewrites_gives_no_diff(driver, kafka, name):
    extra = {"min.cleanable.dirty.ratio": "0.50", "cleanup.policy": "delete, compact", "preallocate": "FALSE"}
    driver.up({name: {"extra": extra}})
    kafka.topics.alter(name, {"segment.bytes": "134217728"})
    assert driver.up({name: {"extra": extra}}) == {}


def test_only_the_settings_that_differ_are_sent(driver, name, monkeypatch):
    driver.up({name: {"compact": False, "retention": "1d"}})
    sent, alter = [], Topics._alter
    monkeypatch.setattr(
        Topics, "_alter", lambda self, changes, **keys: sent.append(changes[name]) or alter(self, changes, **keys)
    )
    driver.up({name: {"compact": False, "retention": "2d"}})
    assert sent and all(each == {"retention.ms": "172800000"} for each in sent)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"replicas": 2}, "only 1 broker"),
        ({"extra": {"segment.ms": "soon"}}, "Not a number of type LONG"),
        ({"extra": {"min.insync.replicas": 2}}, "1 replica and `min.insync.replicas` 2"),
    ],
)
def test_the_preview_fails_with_the_brokers_reason(driver, kafka, name, settings, reason):
    assert reason in refusal(driver.preview, {name: settings})
    assert (live(kafka, name), owners(kafka, name)) == (None, [])


def test_an_existing_topic_is_adopted_with_its_records(driver, kafka, name, caplog):
    theirs = kafka.topics.create(NewTopic(name, 1, settings={"retention.ms": "86400000"}))
    publish(kafka, name, 3)
    assert "set `adopt: true`" in refusal(driver.preview, {name: {}})
    driver.up({name: {"adopt": True, "retention": "7d"}})
    assert f"topic {name} has 3 records\n  - retention: 1d\n  + retention: 7d" in caplog.text
    assert (live(kafka, name), owners(kafka, name)) == (theirs, [driver.owner])
    assert own_settings(kafka, name) == {"retention.ms": "604800000"}


def test_names_that_differ_in_a_dot_are_both_named(driver, kafka, name):
    dotted, underscored = f"{name}.a", f"{name}_a"
    both_new = refusal(driver.preview, {dotted: {}, underscored: {}})
    kafka.topics.create(NewTopic(dotted, 1))
    for text in (both_new, refusal(driver.preview, {underscored: {}})):
        assert dotted in text and underscored in text and "differ only" in text


def test_replicas_really_change(kafka_trio, name):
    driver = KafkaDriver(kafka_trio.access.url, "shop/test")
    kafka = kafka_for(driver.server)
    driver.up({name: {"partitions": 2, "replicas": 1}})
    publish(kafka, name, 3)
    for count, extra in ((3, {"min.insync.replicas": 2}), (2, {})):
        topics = {name: {"partitions": 2, "replicas": count, "extra": extra}}
        assert driver.up(topics) == {name: "update"}
        wait_until(lambda: [len(set(each)) for each in live(kafka, name).replicas] == [count] * 2, "the replicas")  # noqa: B023
        assert driver.up(topics) == {}
    assert len(kafka.records.read(live(kafka, name).partitions[0])) == 3
    assert "3 live brokers" in refusal(driver.preview, {name: {"replicas": 4}})


def test_uneven_replicas_and_a_running_reassignment_are_no_change(kafka_trio, name):
    driver, topics = KafkaDriver(kafka_trio.access.url, "shop/test"), {name: {"partitions": 2, "replicas": 1}}
    kafka = kafka_for(driver.server)
    driver.up(topics)
    first, second, last = sorted(kafka.nodes())
    kafka.topics.reassign(name, {0: [first, second], 1: [first]})
    wait_until(lambda: live(kafka, name).replicas == ((first, second), (first,)), "the uneven replicas")
    assert driver.preview(topics) == {}

    # A move to a node that is down does not end.
    kafka_trio.nodes[-1].stop()
    kafka.topics.reassign(name, {1: [last]})
    wait_until(lambda: len(live(kafka, name).replicas[1]) == 2, "the move to show")
    assert driver.preview(topics) == {}
