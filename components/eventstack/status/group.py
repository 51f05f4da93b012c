"""The Kafka group that `eventstack replay` names, with the pods that have to stop while its offsets are moved."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

from eventstack.broker.kafka.kind import KafkaProperties
from eventstack.broker.kafka.marks import Marks
from eventstack.broker.kafka.positions import marks_on, other_owner
from eventstack.broker.kafka.readers import await_empty
from eventstack.clients.kafka.access import Kafka, kafka_for
from eventstack.clients.kafka.topics import Topic
from eventstack.engine.status import StatusContext
from eventstack.model.problems import EventstackError, listed
from eventstack.stack.readers import stop_module, stopped_for
from eventstack.stack.rollout.resume import REPLAY


@dataclass(frozen=True)
class NamedGroup:
    name: str
    entries: Sequence[KafkaProperties]
    """It has one for each topic that it reads."""
    context: StatusContext

    @property
    def group(self) -> str:
        return str(self.entries[0].group)

    @property
    def module(self) -> str | None:
        return self.entries[0].module

    @cached_property
    def kafka(self) -> Kafka:
        return kafka_for(self.context.component.resolve(self.entries[0].server))

    def topics(self) -> list[Topic]:
        """Raises unless they exist, and the group is this environment's to move."""
        live, marks = self.kafka.topics.describe(each.topic for each in self.entries), Marks(self.kafka)
        for props in self.entries:
            if (topic := live.get(props.topic)) is None:
                raise EventstackError(f"{self.kafka.name} has no topic {props.topic}. Run {self.context.up_command}.")
            if other := other_owner(marks_on(marks, props.key, topic), self.context.component.environment):
                raise EventstackError(f"{props.title} belongs to the Pulumi stack {other}. Run this there.")
        return [live[each.topic] for each in self.entries]

    def refuse_other_members(self) -> None:
        """Stopping our own pods would not empty the group, so they are spared that."""
        live = self.kafka.groups.describe([self.group]).get(self.group)
        if live is None or not live.is_running:
            return
        topics = {each.topic for each in self.entries}
        others = [each for each in live.members or () if not {part.topic for part in each.partitions} <= topics]
        if others or not self.module:
            members = listed(sorted({f"{each.client_id} at {each.host}" for each in others or live.members or ()}))
            raise EventstackError(
                f"the group {self.group} has members that are not this environment's pods"
                f"{f' ({members})' if members else ''}, so Kafka takes no offsets for it. Stop them, and try again."
            )

    @property
    def is_left_stopped(self) -> bool:
        """A replay that was killed has left its pods stopped."""
        if not self.module:
            return False
        component = self.context.component
        return bool(stopped_for(component.cluster, self.entries[0].namespace, component.owner, REPLAY + self.group))

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """The pods stop even if the group seems empty, because a reader that assigns itself partitions is no member."""
        with ExitStack() as afterwards:
            if self.module:
                component, namespace = self.context.component, self.entries[0].namespace
                start = stop_module(component.cluster, namespace, component.owner, self.module, REPLAY + self.group)
                afterwards.callback(start)
            await_empty(self.kafka, [self.group])
            yield
