"""Asks Kafka what a plan needs to know: which names a stack's groups have, and which disabled modules have one."""

from collections.abc import Iterable, Sequence

from eventstack.broker.kafka.kind import KafkaProperties
from eventstack.broker.kafka.marks import Marks
from eventstack.clients.access import DeniedError, Server, UnreachableError
from eventstack.clients.kafka.access import kafka_for
from eventstack.model.kind import Planned


def has_unprefixed_groups(server: Server, stack: str, modules: Sequence[str]) -> bool:
    """Tells whether the stack's topics are read by groups that have its modules' bare names, and by no prefixed one."""
    kafka, prefixes = kafka_for(server), (f"{stack}.", f"{stack}-")
    topics = {prefix + module for prefix in prefixes for module in modules} & kafka.topics.describe().keys()
    if not topics:
        return False
    prefixed = {f"{stack}-{module}" for module in modules}
    offsets = kafka.groups.offsets(kafka.groups.describe().keys() & {*modules, *prefixed})
    reading = {group for group, positions in offsets.items() if any(each.topic in topics for each in positions)}
    return bool(reading) and reading.isdisjoint(prefixed)


def existing_groups(server: Server, entries: Iterable[Planned]) -> frozenset[str]:
    """Returns the config's names of those planned groups that have a position, or had one that was recorded."""
    kafka, planned = kafka_for(server), [KafkaProperties(entry.inputs) for entry in entries]
    try:
        offsets, marks = kafka.groups.offsets(str(each.group) for each in planned), Marks(kafka)
        read = {f"{each.topic}/{group}" for group, positions in offsets.items() for each in positions}
        return frozenset(
            each.reader
            for each in planned
            if each.key in read or any(not mark.is_released for mark in marks.of(each.key))
        )
    except (UnreachableError, DeniedError):
        if not all(each.is_inherited for each in planned):
            raise
        return frozenset(each.reader for each in planned)  # Their handler says what to do without Kafka.
