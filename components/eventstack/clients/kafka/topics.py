"""Describes, creates, changes and deletes topics."""

import base64
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from eventstack.clients.access import DeniedError, UnreachableError
from eventstack.clients.kafka.connection import (
    MISSING_TOPIC,
    Connection,
    Partition,
    RefusedError,
    by_topic,
    retried,
    rights_in,
)
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts

Changes = Mapping[str, str | None]
"""None removes the topic's own value, so that the broker's default applies."""
Refusal = RefusedError | DeniedError

_TIMEOUT_MS = 25_000
_SPREAD_SECONDS = 10
_VALIDATED_AT_ONCE = 50  # the controller limits the partitions of one request
_ABSENT = (*MISSING_TOPIC, "INVALID_TOPIC", "INVALID_TOPIC_EXCEPTION")
_TOPIC_RESOURCE, _TOPIC_SOURCE = 2, 1
_SET, _REMOVE = 0, 1


@dataclass(frozen=True)
class Topic:
    name: str
    id: str
    """This is written as Kafka's own tools write it. It is empty before Kafka 2.8."""
    replicas: tuple[tuple[int, ...], ...]
    """Each partition has the ids of its brokers."""
    is_internal: bool = False
    leaderless: tuple[int, ...] = ()
    """These partitions can be neither read nor written."""
    out_of_sync: tuple[int, ...] = ()
    """These partitions have a replica that lags behind or is down."""

    @property
    def partitions(self) -> list[Partition]:
        return [Partition(self.name, number) for number in range(len(self.replicas))]


@dataclass(frozen=True)
class Setting:
    value: str | None
    is_own: bool
    """The value is set on the topic, and not inherited from the broker."""


@dataclass(frozen=True)
class NewTopic:
    """What is None gets the broker's default."""

    name: str
    partitions: int | None = None
    replicas: int | None = None
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Validated:
    """Tells what a new topic would get, with every default. A given value comes back as it was given."""

    partitions: int
    replicas: int
    settings: dict[str, Setting]


class Topics:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def describe(self, names: Iterable[str] | None = None, node: int | None = None) -> dict[str, Topic]:
        """Leaves out the topics that do not exist. Without names, it returns all that this user may see."""
        found = self._metadata(None if names is None else list(names), node)
        return {topic.name: _topic(topic) for topic in found}

    def rights(self, names: Iterable[str]) -> dict[str, frozenset[str]]:
        """Returns this user's rights, such as "Delete", on each topic that exists."""
        found = self._metadata(list(names), None, include_topic_authorized_operations=True)
        return {topic.name: rights_in(topic) for topic in found}

    @retried
    def _metadata(self, names: list[str] | None, node: int | None, **options: bool) -> list[Any]:
        topics = self._connection.metadata(names, node, **options).topics
        for topic in topics:
            self._connection.check(topic, f"describe the topic {topic.name}", "Describe on it", _ABSENT)
        return [topic for topic in topics if not topic.error_code]

    def settings(self, names: Iterable[str], node: int | None = None) -> dict[str, dict[str, Setting]]:
        resources = [{**_resource(name), "configuration_keys": None} for name in dict.fromkeys(names)]
        return self._settings(resources, node) if resources else {}

    @retried
    def _settings(self, resources: list[dict[str, Any]], node: int | None) -> dict[str, dict[str, Setting]]:
        results = self._connection.ask(node, "DescribeConfigs", resources=resources).results
        for each in results:
            action = f"read the settings of the topic {each.resource_name}"
            self._connection.check(each, action, "DescribeConfigs on it", _ABSENT)
        return {each.resource_name: _settings(each.configs) for each in results if not each.error_code}

    def validate(self, topics: Iterable[NewTopic]) -> dict[str, Validated | Refusal]:
        """Asks what creating each topic would do, and changes nothing."""
        wanted, outcomes = list(topics), dict[str, Validated | Refusal]()
        for first in range(0, len(wanted), _VALIDATED_AT_ONCE):
            for answer, error in self._create(wanted[first : first + _VALIDATED_AT_ONCE], validate_only=True):
                if not error and answer.topic_config_error_code:
                    denial = f"denies this user the right to read the settings of the topic {answer.name}"
                    error = DeniedError(f"{self._connection.name} {denial}. Grant DescribeConfigs on it.")
                shape = answer.num_partitions, answer.replication_factor
                outcomes[answer.name] = error or Validated(*shape, _settings(answer.configs or ()))
        return outcomes

    def create(self, topic: NewTopic) -> Topic:
        [(answer, error)] = self._create([topic], validate_only=False)
        if error:
            raise error
        created_id = _id(answer.topic_id)
        live = self._wait_for(topic.name, lambda live: bool(live and created_id in ("", live.id)))
        if live is None or created_id not in ("", live.id):
            raise EventstackError(f"{self._connection.name} created the topic {topic.name}, but does not show it.")
        return live

    @retried
    def _create(self, topics: Sequence[NewTopic], validate_only: bool) -> list[tuple[Any, Refusal | None]]:
        entries = [
            {
                "name": topic.name,
                "num_partitions": -1 if topic.partitions is None else topic.partitions,
                "replication_factor": -1 if topic.replicas is None else topic.replicas,
                "configs": [{"name": name, "value": value} for name, value in topic.settings.items()],
            }
            for topic in topics
        ]
        answers = self._connection.ask_controller(
            "CreateTopics", topics=entries, timeout_ms=_TIMEOUT_MS, validate_only=validate_only
        ).topics
        return [
            (each, self._connection.error_in(each, f"create the topic {each.name}", "Create on it")) for each in answers
        ]

    def validate_changes(self, changes: Mapping[str, Changes]) -> dict[str, Refusal]:
        """Returns the error of each topic whose changes the broker would not take, and changes nothing."""
        return self._alter(changes, validate_only=True) if changes else {}

    def alter(self, name: str, changes: Changes) -> None:
        """Leaves every other setting alone."""
        before = self.settings([name]).get(name, {})
        if error := self._alter({name: changes}, validate_only=False).get(name):
            raise error

        def is_shown(node: int) -> bool:
            # The broker may write a value differently, so any new value of the topic's own counts.
            now = self.settings([name], node).get(name, {})
            return all(
                key not in now
                or (
                    now[key].is_own == (value is not None)
                    and (now[key] != before.get(key) or value in (None, now[key].value))
                )
                for key, value in changes.items()
            )

        self._wait_for_brokers(is_shown)

    @retried
    def _alter(self, changes: Mapping[str, Changes], validate_only: bool) -> dict[str, Refusal]:
        resources = [
            {
                **_resource(topic),
                "configs": [
                    {"name": name, "config_operation": _REMOVE if value is None else _SET, "value": value}
                    for name, value in settings.items()
                ],
            }
            for topic, settings in changes.items()
        ]
        answer = self._connection.ask(None, "IncrementalAlterConfigs", resources=resources, validate_only=validate_only)
        return {
            each.resource_name: error
            for each in answer.responses
            if (
                error := self._connection.error_in(each, f"change the topic {each.resource_name}", "AlterConfigs on it")
            )
        }

    @retried
    def add_partitions(self, name: str, total: int, *, validate_only: bool = False) -> None:
        topics = [{"name": name, "count": total, "assignments": None}]
        [answer] = self._connection.ask_controller(
            "CreatePartitions", topics=topics, timeout_ms=_TIMEOUT_MS, validate_only=validate_only
        ).results
        self._connection.check(answer, f"add partitions to the topic {name}", "Alter on it")
        if not validate_only:
            self._wait_for(name, lambda live: bool(live and len(live.replicas) >= total))

    @retried
    def reassign(self, name: str, replicas: Mapping[int, Sequence[int]]) -> None:
        """Starts to move each of these partitions to those brokers. `reassigning` tells when that is done."""
        partitions = [{"partition_index": number, "replicas": list(nodes)} for number, nodes in replicas.items()]
        answer = self._connection.ask_controller(
            "AlterPartitionReassignments", topics=[{"name": name, "partitions": partitions}], timeout_ms=_TIMEOUT_MS
        )
        for each in (answer, *(partition for topic in answer.responses for partition in topic.partitions)):
            self._connection.check(each, f"change the replicas of the topic {name}", "Alter on the cluster")

    def reassigning(self, names: Iterable[str]) -> dict[Partition, tuple[int, ...]]:
        """Returns the brokers that each partition will have, if it is being moved."""
        wanted = set(names)
        return {
            Partition(topic.name, each.partition_index): tuple(
                n for n in each.replicas if n not in each.removing_replicas
            )
            for topic in self._reassignments()
            if topic.name in wanted
            for each in topic.partitions
        }

    @retried
    def _reassignments(self) -> Any:
        answer = self._connection.ask_controller("ListPartitionReassignments", topics=None, timeout_ms=_TIMEOUT_MS)
        self._connection.check(answer, "list the partitions that are being moved", "Describe on the cluster")
        return answer.topics

    @retried
    def delete(self, topic: Topic) -> None:
        """Deletes by id, so a topic that has taken the name meanwhile stays."""
        if self.describe([topic.name]).get(topic.name, topic).id != topic.id:
            return
        topic_id = uuid.UUID(bytes=base64.urlsafe_b64decode(f"{topic.id}==")) if topic.id else None
        [answer] = self._connection.ask_controller(
            "DeleteTopics",
            topics=[{"name": None if topic_id else topic.name, "topic_id": topic_id}],
            topic_names=[topic.name],  # only a broker before Kafka 2.8 is sent this
            timeout_ms=_TIMEOUT_MS,
        ).responses
        self._connection.check(answer, f"delete the topic {topic.name}", "Delete on it", MISSING_TOPIC)
        self._wait_for(topic.name, lambda live: live is None or live.id != topic.id)

    def sizes(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Returns the bytes of each partition's largest replica."""
        wanted = set(partitions)
        sizes = self._sizes(wanted) if wanted else {}
        if missing := sorted(wanted - set(sizes)):
            # Before Kafka 3.2, a denial is an empty answer.
            cause = f"{self._connection.name} tells no size for the topic {missing[0].topic}"
            raise EventstackError(f"{cause}. Check its brokers, and that this user has Describe on the cluster.")
        return sizes

    @retried
    def _sizes(self, partitions: set[Partition]) -> dict[Partition, int]:
        topics = [
            {"topic": topic, "partitions": list(numbers)}
            for topic, numbers in by_topic(dict.fromkeys(partitions)).items()
        ]
        sizes: dict[Partition, int] = {}
        for broker in self._connection.metadata().brokers:
            answer = self._connection.ask(broker.node_id, "DescribeLogDirs", topics=topics)
            self._connection.check(answer, "read the sizes of topics", "Describe on the cluster")
            for topic in (topic for folder in answer.results for topic in folder.topics):
                for each in topic.partitions:
                    partition = Partition(topic.name, each.partition_index)
                    sizes[partition] = max(sizes.get(partition, 0), each.partition_size)
        return sizes

    def _wait_for(self, name: str, is_shown: Callable[[Topic | None], bool]) -> Topic | None:
        self._wait_for_brokers(lambda node: is_shown(self.describe([name], node).get(name)))
        return self.describe([name]).get(name)

    def _wait_for_brokers(self, is_shown: Callable[[int], bool]) -> None:
        """Each broker hears of a change a little later, and the next read may go to any of them.

        The change itself is made, so a broker that is down or slow is no error.
        """
        for broker in self._connection.metadata().brokers:
            with suppress(UnreachableError):
                any(is_shown(broker.node_id) for _ in attempts(_SPREAD_SECONDS))


def _resource(topic: str) -> dict[str, Any]:
    return {"resource_type": _TOPIC_RESOURCE, "resource_name": topic}


def _topic(answer: Any) -> Topic:
    partitions = sorted(answer.partitions, key=lambda each: each.partition_index)
    replicas = tuple(tuple(each.replica_nodes) for each in partitions)
    leaderless = tuple(each.partition_index for each in partitions if each.leader_id < 0)
    out_of_sync = tuple(each.partition_index for each in partitions if set(each.replica_nodes) - set(each.isr_nodes))
    return Topic(answer.name, _id(answer.topic_id), replicas, answer.is_internal, leaderless, out_of_sync)


def _id(topic_id: uuid.UUID | None) -> str:
    return base64.urlsafe_b64encode(topic_id.bytes).decode().rstrip("=") if topic_id and topic_id.int else ""


def _settings(configs: Iterable[Any]) -> dict[str, Setting]:
    return {each.name: Setting(each.value, each.config_source == _TOPIC_SOURCE) for each in configs}
