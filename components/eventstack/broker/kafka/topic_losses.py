"""Counts what a topic would lose by its deletion, by other settings, or by more partitions. Nothing here writes."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from eventstack.broker.kafka.kind import KafkaProperties
from eventstack.broker.kafka.live import UNCOUNTED, LiveGroup, LiveKafka
from eventstack.broker.kafka.marks import Mark
from eventstack.broker.kafka.readers import Readers
from eventstack.broker.kafka.settings import LossyChange, lossy_changes
from eventstack.clients.kafka.connection import RefusedError
from eventstack.clients.kafka.topics import NewTopic, Topic, Validated
from eventstack.model.handler import RunMemory
from eventstack.model.loss import Loss
from eventstack.model.owner import is_same_owner
from eventstack.model.problems import EventstackError, counted, listed


def trial_name(topic: str) -> str:
    """Kafka validates only a topic that does not exist. This name is under any prefix that a right is granted for."""
    return f"{topic[:232]}-eventstack-trial"


def reader_marks(props: KafkaProperties, live: LiveKafka, topic: Topic) -> list[Mark]:
    marks = (each for each in live.marks.of_readers(topic.name) if each.is_for(topic))
    return [each for each in marks if is_same_owner(each.owner, props.owner)]


def split_readers(
    props: KafkaProperties, live: LiveKafka, topic: Topic, readers: Readers, *, fresh: bool = True
) -> tuple[list[LiveGroup], list[LiveGroup]]:
    """Returns this environment's groups on the topic, and the others. One that it has removed is neither."""
    groups = {each.name: each for each in live.readers(topic.name, fresh=fresh)}
    marks = reader_marks(props, live, topic)
    ours = {each.group for each in marks if not each.is_released}
    for name in {str(each.group) for each in readers.listed if each.topic == topic.name}:
        if name in groups or live.group(name, fresh=fresh).hides_assignment:
            ours.add(name)
    removed = {each.group for each in marks}
    others = [
        each
        for name, each in groups.items()
        if name not in ours and (name not in removed or topic.name in each.assigned_topics)
    ]
    return [groups.get(name) or live.group(name, fresh=fresh) for name in sorted(ours)], others


def deletion_loss(run: RunMemory, props: KafkaProperties, live: LiveKafka, topic: Topic, verb: str) -> Loss | None:
    """Other people's groups are a loss even if the topic is empty."""
    contents = live.count(topic)
    _, others = split_readers(props, live, topic, Readers(run, props, live), fresh=False)
    if not (contents or others):
        return None
    effect = f"{verb} topic {topic.name}, {contents or counted(0, 'record')}"
    if others:
        effect += f", and the offsets of groups that are not ours: {listed([each.name for each in others])}"
    # An ephemeral stack's own pods may have made a group without a mark.
    marks = (mark for each in others for mark in live.marks_on(f"{topic.name}/{each.name}", topic))
    is_foreign = any(not (mark.is_released or is_same_owner(mark.owner, props.owner)) for mark in marks)
    return Loss(topic.name, effect, "topic", is_foreign=is_foreign)


def settings_after(live: LiveKafka, topic: Topic, changes: Mapping[str, str | None]) -> dict[str, str | None]:
    """A topic's own value hides the default, which only a trial creation shows. It stays None if that is refused."""
    settings = {key: each.value for key, each in live.settings(topic.name).items()} | dict(changes)
    if removed := [key for key, value in changes.items() if value is None]:
        trial = NewTopic(trial_name(topic.name), 1)
        if isinstance(outcome := live.kafka.topics.validate([trial])[trial.name], Validated):
            settings |= {key: outcome.settings[key].value for key in removed if key in outcome.settings}
    return settings


def dropped_by(live: LiveKafka, topic: Topic, changes: Mapping[str, str | None]) -> Iterator[str]:
    """Words each change that lets Kafka drop records. It drops only whole segments, so each count is an upper bound."""
    was = {key: each.value for key, each in live.settings(topic.name).items()}
    for change in lossy_changes(was, settings_after(live, topic, changes)):
        try:
            cut = _first_kept(live, topic, change)
        except RefusedError:  # A partition has no leader.
            yield f"{change.text} on topic {topic.name}, dropping {UNCOUNTED}"
            continue
        if dropped := live.count(topic, ends=cut):
            effect = f"{change.text} on topic {topic.name}, dropping up to {dropped.removeprefix('up to ')}"
            yield effect + "".join(_passed_groups(live, topic, cut))


def _first_kept(live: LiveKafka, topic: Topic, change: LossyChange) -> dict[int, int]:
    records, partitions = live.kafka.records, topic.partitions
    if change.max_age_ms is not None:
        offsets = records.offsets_at(partitions, int(time.time() * 1000) - change.max_age_ms)
    else:
        if change.max_bytes is not None:
            with suppress(EventstackError):  # Without the sizes, every partition may be too large.
                partitions = [
                    each for each, size in live.kafka.topics.sizes(partitions).items() if size > change.max_bytes
                ]
        offsets = records.ends(partitions)
    return {partition.number: offset for partition, offset in offsets.items()}


def _passed_groups(live: LiveKafka, topic: Topic, cut: Mapping[int, int]) -> Iterator[str]:
    """A client whose position is dropped may jump to the end, so its whole backlog counts."""
    for group in live.readers(topic.name):
        offsets = group.offsets_on(topic.name)
        if any(offset < cut.get(number, 0) for number, offset in offsets.items()) and (
            backlog := live.count(topic, offsets)
        ):
            yield f"; the group {group.name} may miss its {backlog}"


def risks_of_growing(
    props: KafkaProperties, live: LiveKafka, topic: Topic, readers: Readers
) -> Iterator[tuple[str, str]]:
    """Yields, each with its advice, what stopping our own readers cannot make safe."""
    ours, others = split_readers(props, live, topic, readers)
    if running := [each.name for each in ours if each.is_running and not readers.can_stop(each)]:
        advice = "Stop the members that are not this environment's pods during this `up`, and they miss nothing."
        yield f"whose first records running groups may skip: {listed(running)}", advice
    if others:
        advice = "Eventstack sets the offsets only of the groups that this environment declares."
        yield f"whose first records groups that are not ours may skip: {listed([each.name for each in others])}", advice
    if not live.kafka.groups.sees_all():
        yield (
            "whose first records groups that we cannot see may skip",
            "To see them all, grant Describe on the cluster.",
        )
    if live.kafka.records.has_keys(topic.partitions) is not False:
        yield "which moves keys to other partitions, so the records of one key may be read out of order", ""
