"""A real member of a Kafka group that behaves as Formance's client does, and moves only when it is told to."""

from unittest import mock

from kafka.protocol.consumer import ConsumerProtocolAssignment, ConsumerProtocolSubscription

from eventstack.clients.kafka import link
from eventstack.clients.kafka.connection import by_topic, code_of, retried

# These versions need no second round to join, and the session is long enough to do without heartbeats.
_REQUESTS = {"JoinGroup": ("consumer", 3, 3), "SyncGroup": ("consumer", 1, 1), "LeaveGroup": ("consumer", 1, 1)}
_SESSION_MS = 1_200_000


class Member:
    """It starts at the end where its group has no offset, or one out of range. It commits only after it has read."""

    def __init__(self, kafka, group, topics):
        self._kafka, self.group, self.topics, self.positions = kafka, group, topics, {}
        [self._node] = kafka.nodes()
        partitions = self.partitions()
        subscription = ConsumerProtocolSubscription(topics=sorted(topics), user_data=b"", version=0)
        joined = self._ask(
            "JoinGroup",
            member_id="",
            session_timeout_ms=_SESSION_MS,
            rebalance_timeout_ms=1000,
            protocol_type="consumer",
            protocols=[{"name": "range", "metadata": bytes(subscription.encode())}],
        )
        self._id, self._generation = joined.member_id, joined.generation_id
        assigned = [(topic, [*numbers]) for topic, numbers in by_topic(dict.fromkeys(partitions)).items()]
        assignment = ConsumerProtocolAssignment(assigned_partitions=assigned, user_data=b"", version=0)
        assignments = [{"member_id": self._id, "assignment": bytes(assignment.encode())}]
        self._ask("SyncGroup", member_id=self._id, generation_id=self._generation, assignments=assignments)
        self.positions = dict.fromkeys(partitions, -1) | kafka.groups.offsets([group], partitions)[group]

    def partitions(self):
        """Those that its topics have now. It reads only those in `positions`, which they had when it joined."""
        return [each for topic in self._kafka.topics.describe(self.topics).values() for each in topic.partitions]

    def read(self, skipped_topics=()):
        """Yields each record with its partition. A position out of range jumps also where nothing is read."""
        records = self._kafka.records
        partitions = [each for each in self.partitions() if each in self.positions]
        starts, ends = records.starts(partitions), records.ends(partitions)
        for partition in partitions:
            if not starts[partition] <= self.positions[partition] <= ends[partition]:
                self.positions[partition] = ends[partition]
            if self.positions[partition] < ends[partition] and partition.topic not in skipped_topics:
                for record in records.read(partition, self.positions[partition]):
                    self.positions[partition] = record.offset + 1
                    yield partition, record
                self._commit(partition)

    def _commit(self, partition):
        offset = {"partition_index": partition.number, "committed_offset": self.positions[partition]}
        identity = {"group_id": self.group, "member_id": self._id, "generation_id_or_member_epoch": self._generation}
        topics = [{"name": partition.topic, "partitions": [offset]}]
        answer = self._kafka.connection.ask(self._node, "OffsetCommit", topics=topics, **identity)
        assert code_of(answer.topics[0].partitions[0]) in ("", "UNKNOWN_TOPIC_OR_PARTITION")

    def leave(self):
        self._ask("LeaveGroup", member_id=self._id)

    @retried
    def _ask(self, request, **fields):
        with mock.patch.dict(link._REQUESTS, _REQUESTS):
            answer = self._kafka.connection.ask(self._node, request, group_id=self.group, **fields)
        self._kafka.connection.check(answer, f"take a {request} for {self.group}", "Read")
        return answer
