"""What the guard refuses on Kafka, and whose a topic is."""

import time
from functools import partial

import pytest

from eventstack.broker.kafka.marks import Marks
from eventstack.clients.kafka.access import kafka_for
from eventstack.clients.kafka.connection import Connection, Partition
from eventstack.clients.kafka.topics import NewTopic, Topics
from sandbox.kafka_server import KafkaCluster
from sandbox.processes import LOOPBACK, free_port
from tests.broker.support import refusal
from tests.kafka_topics.support import KafkaDriver, live, offsets, own_settings, owners, publish

DAY_MS = 86_400_000


class Killed(BaseException):
    pass


def days_ago(days):
    return int(time.time() * 1000) - days * DAY_MS


def test_deleting_needs_consent_for_records_and_for_other_groups(driver, kafka, name, group):
    full, read, empty = (f"{name}-{each}" for each in ("full", "read", "empty"))
    driver.up({full: {"consumers": {f"{group}-ours": {}}}, read: {}, empty: {}})
    publish(kafka, full, 7)
    kafka.groups.commit(group, {Partition(read, 0): 0})
    for text in (refusal(driver.preview, {}), refusal(driver.up, {}), refusal(driver.destroy)):
        assert f"deletes topic {full}, 7 records" in text and empty not in text and "-ours" not in text
        assert f"deletes topic {read}, 0 records, and the offsets of groups that are not ours: {group}" in text
    driver.up({}, [full, read])
    assert kafka.topics.describe([full, read, empty]) == {}


def test_a_record_that_arrives_after_the_guards_check_is_not_deleted(driver, kafka, name, monkeypatch):
    driver.up({name: {}})
    monkeypatch.setattr(
        "eventstack.broker.kafka.topic_handler.await_old_pods", lambda _: publish(kafka, name, 1) and None
    )
    assert f"deletes topic {name}, 1 record" in refusal(driver.up, {})
    assert live(kafka, name)


@pytest.mark.parametrize(
    ("before", "after", "effect"),
    [
        ({"retention": "forever"}, {"retention": "1d"}, "lowers retention to 1d on topic {}, dropping up to 5 records"),
        ({"retention": "forever"}, {}, "lowers retention to 7d on topic {}, dropping up to 3 records"),
        ({"compact": True}, {"compact": False}, "starts to apply retention 7d on topic {}, dropping up to 3 records"),
        ({"retention": "30d"}, {"compact": True}, "starts compaction on topic {}, dropping up to 6 records"),
        ({"retention": "30d"}, {"retention": "30d", "retentionBytes": 10}, "to 10 on topic {}, dropping up to 6"),
        ({"compact": True}, {"compact": True, "extra": {"delete.retention.ms": 1}}, "lowers delete.retention.ms to 1"),
        ({"retention": "30d"}, {"retention": "20d", "retentionBytes": "1Gi"}, None),
    ],
)
def test_settings_that_drop_records(driver, kafka, name, before, after, effect):
    driver.up({name: before})
    for count, days in ((3, 10), (2, 2), (1, 0)):
        publish(kafka, name, count, keyed=True, time_ms=days_ago(days))
    if effect:
        assert effect.format(name) in refusal(driver.preview, {name: after})
        assert effect.format(name) in refusal(driver.up, {name: after})
        assert driver.up({name: before}) == {}
    driver.up({name: after}, [name] if effect else [])
    assert driver.up({name: after}) == {}
    assert ("retention.ms" in own_settings(kafka, name)) == ("retention" in after)


def test_retention_that_passes_a_group_counts_its_whole_backlog(driver, kafka, name, group):
    driver.up({name: {"consumers": {group: {}}}})
    publish(kafka, name, 2, time_ms=days_ago(2))
    publish(kafka, name, 5)
    text = refusal(driver.preview, {name: {"retention": "1d", "consumers": {group: {}}}})
    assert f"dropping up to 2 records; the group {group} may miss its 7 records" in text


def test_more_partitions_need_consent_for_keys_and_for_other_groups(driver, kafka, name, group):
    driver.up({name: {}})
    publish(kafka, name, 1, keyed=True)
    kafka.groups.commit(group, {Partition(name, 0): 1})
    text = refusal(driver.preview, {name: {"partitions": 2}})
    assert "may be read out of order" in text and f"not ours may skip: {group}" in text
    driver.up({name: {"partitions": 2}}, [name])
    assert (len(live(kafka, name).replicas), offsets(kafka, group, name)) == (2, {0: 1})


def test_a_kept_topic_excuses_its_reader_only_if_both_go(driver, kafka, name, group):
    driver.up({name: {"keepOnDelete": True, "consumers": {group: {}}}})
    publish(kafka, name, 2)
    assert "with 2 records unread" in refusal(driver.preview, {name: {"keepOnDelete": True}})
    driver.up({})
    assert live(kafka, name) and owners(kafka, f"{name}/{group}") == []


def test_a_retention_that_equals_the_default_is_set_all_the_same(driver, kafka, name):
    driver.up({name: {}})
    driver.up({name: {"retention": "7d", "compact": False}})
    assert own_settings(kafka, name) == {"retention.ms": "604800000"}


def test_drift_is_repaired(driver, kafka, name, group, caplog):
    topics = {name: {"retention": "2d", "consumers": {group: {}}}}
    driver.up(topics)
    kafka.topics.alter(name, {"retention.ms": "3600000"})
    assert driver.up(topics) == {name: "update"} and own_settings(kafka, name) == {"retention.ms": "172800000"}
    kafka.topics.delete(live(kafka, name))
    assert set(driver.up(topics).values()) == {"create"} and offsets(kafka, group, name) == {0: 0}
    assert "makes it again, empty" in caplog.text and driver.up(topics) == {}


def test_another_environment_takes_a_topic_only_when_it_is_let_go_or_named(driver, kafka, kafka_server, name):
    other = KafkaDriver(kafka_server.url, "shop/other")
    driver.up({name: {"keepOnDelete": True}})
    publish(kafka, name, 1)
    assert f"belongs to the Pulumi stack {driver.owner}" in refusal(other.preview, {name: {"adopt": True}})
    driver.up({})
    assert owners(kafka, name) == [] and "did not make it" in refusal(other.preview, {name: {}})
    driver.up({name: {}})
    other.up({name: {"adopt": driver.owner}})
    driver.destroy()
    assert owners(kafka, name) == ["shop/other"] and live(kafka, name)
    other.up({name: {"external": True}})
    other.destroy()
    assert owners(kafka, name) == [] and live(kafka, name)


def test_a_lost_state_or_a_lost_mark_keeps_the_topic_ours(driver, kafka, kafka_server, name, group):
    topics = {name: {"consumers": {group: {}}}}
    driver.up(topics)
    marks = Marks(kafka)
    marks.write(erase=[*marks.of(name), *marks.of_readers(name)])
    driver.up(topics)
    again = KafkaDriver(kafka_server.url, driver.owner)
    again.up(topics)
    assert again.up(topics) == {} and owners(kafka, name) == owners(kafka, f"{name}/{group}") == [driver.owner]


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_run_that_is_killed_after_creating_still_owns_the_topic(driver, kafka, name, monkeypatch, goes_on):
    create = Topics.create

    def create_and_die(self, topic):
        created = create(self, topic)
        if topic.name == name:
            raise Killed
        return created

    driver.up({})
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Topics, "create", create_and_die)
        driver.up({name: {}})
    if goes_on:
        driver.up({name: {}})
    else:
        driver.destroy()
    assert (bool(live(kafka, name)), owners(kafka, name)) == (goes_on, [driver.owner] if goes_on else [])


def test_a_topic_that_a_producer_makes_just_before_us_gets_its_settings(driver, kafka, name, monkeypatch):
    create = Topics.create

    def come_second(self, topic):
        if topic.name == name:
            create(self, NewTopic(name, 1))
            publish(kafka, name, 1)
        return create(self, topic)

    monkeypatch.setattr(Topics, "create", come_second)
    topics = {name: {"partitions": 2, "retention": "30d"}}
    driver.up(topics)
    assert driver.up(topics) == {} and len(kafka.records.read(Partition(name, 0))) == 1


def test_a_move_needs_consent_only_for_another_cluster(driver, kafka, kafka_server, scope, tool, name):
    topics = {name: {}}
    driver.up(topics)
    publish(kafka, name, 2)
    driver.server["url"] = f"{kafka_server.url},{LOOPBACK}:{free_port()}"
    driver.up(topics)

    second = KafkaCluster(scope, tool("kafka"))
    try:
        driver.server["url"] = second.access.url
        assert f"leaves topic {name} behind on another cluster, with 2 records" in refusal(driver.preview, topics)
        driver.up(topics, [name])
        assert live(kafka_for(driver.server), name) and driver.up(topics) == {}

        # An old pod publishes to the former cluster while the new ones start.
        driver.server["url"] = kafka_server.url
        late = partial(publish, kafka_for({"url": second.access.url}), name, 1)
        assert "with 1 record" in refusal(driver.up, topics, while_pods_roll=late)
        driver.server["url"] = second.access.url
        driver.up(topics, [name])
    finally:
        second.kill()
    driver.server["url"] = kafka_server.url
    assert "any records that it holds" in refusal(driver.preview, topics) and live(kafka, name)


def test_a_preview_asks_no_more_for_more_topics(driver, name, group, monkeypatch):
    requests, exchange, counts = [], Connection._exchange, []
    monkeypatch.setattr(Connection, "_exchange", lambda *given: requests.append(given[2]) or exchange(*given))
    for count in (2, 12):
        topics = {f"{name}-{n}": {"retention": "1d", "consumers": {f"{group}-{n}": {}}} for n in range(count)}
        driver.up(topics)
        requests.clear()
        assert driver.preview(topics) == {}
        counts.append(len(requests))
    assert counts[1] < counts[0] + 10, requests
