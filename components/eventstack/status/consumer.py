"""Finds the live consumer that `eventstack dead-letters` or `replay` names."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from eventstack.broker.kafka.positions import groups_by_name
from eventstack.broker.nats.dead_letters import advisory_stream_name
from eventstack.broker.nats.drop_count import find_optional
from eventstack.broker.nats.replay import DeadLetter, dead_letters, first_read_message
from eventstack.broker.nats.status import consumers_by_name
from eventstack.broker.nats.subjects import matches_filters
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream, Message
from eventstack.clients.nats.live import LiveAsset
from eventstack.engine.status import StatusContext
from eventstack.model.kind import Planned
from eventstack.model.problems import EventstackError, choose_from
from eventstack.program.live import LiveEnvironment
from eventstack.status.group import NamedGroup


@dataclass
class ReplayRoutes:
    """Sorts the dead letters that a replay is about by how each can reach the reader."""

    start: int | None = None
    """The consumer is moved back to this number."""
    read_again: list[DeadLetter] = field(default_factory=list)
    handed_over: list[DeadLetter] = field(default_factory=list)
    filtered_out: list[DeadLetter] = field(default_factory=list)
    gone: list[DeadLetter] = field(default_factory=list)


@dataclass(frozen=True)
class NamedConsumer:
    name: str
    entry: Planned
    jetstream: JetStream
    live: LiveAsset
    context: StatusContext

    @cached_property
    def dead_letter_streams(self) -> dict[str, str]:
        """Names the streams that keep its dead letters' advisories and bodies. It is empty if none are listed."""
        if planned := self.entry.inputs.get("deadLetters"):
            return dict(planned)
        name = advisory_stream_name(self.live.stream, str(self.live.consumer))
        return {"stream": name, "bodies": self.live.stream} if find_optional(self.jetstream, name) else {}

    def stream(self, name: str) -> LiveAsset:
        if (found := self.jetstream.stream(name)) is None:
            raise EventstackError(f"{self.jetstream.name} has no stream {name}. Run {self.context.up_command}.")
        return found

    def dead_letters(self) -> Iterator[DeadLetter]:
        if self.dead_letter_streams:
            yield from dead_letters(self.jetstream, self.stream(self.dead_letter_streams["stream"]))

    def message_of(self, letter: DeadLetter) -> Message | None:
        """Tries both the mirror and its stream, because a mirror may be behind or have narrower limits."""
        streams = dict.fromkeys((self.dead_letter_streams["bodies"], self.live.stream))
        return next(filter(None, (letter.message_in(self.jetstream, stream) for stream in streams)), None)

    def replay_routes(self, stream: LiveAsset, asked: int | None) -> ReplayRoutes:
        """`asked` is the number from which the user wants everything again."""
        routes, jetstream = ReplayRoutes(), self.jetstream
        is_held: dict[DeadLetter, bool] = {}
        starts = []
        for letter in (each for each in self.dead_letters() if each.sequence >= (asked or 0)):
            bodies = self.dead_letter_streams["bodies"]
            original = letter.message_in(jetstream, stream.stream)
            copy = letter.message_in(jetstream, bodies) if bodies != stream.stream else None
            if (message := original or copy) is None:
                routes.gone.append(letter)
            elif not matches_filters(self.live.filters, message.subject):
                routes.filtered_out.append(letter)
            else:
                is_held[letter] = original is not None
                # An interest stream holds a terminated message only until the other consumers have read it.
                if original and not (copy and letter.is_terminated and stream.retention != "limits"):
                    starts.append(letter.sequence)
        start = asked or min(starts, default=None)
        for letter in is_held:
            is_read_again = start and is_held[letter] and letter.sequence >= start
            (routes.read_again if is_read_again else routes.handed_over).append(letter)
        # A move that would bring nothing is an error only if there is nothing else to do.
        routes.start = start if start and (not is_held or first_read_message(jetstream, self.live, start)) else None
        return routes

    def command(self, name: str, *arguments: str) -> str:
        return self.context.command("eventstack", name, self.name, *arguments)


def find_consumer(full_name: str, environment: LiveEnvironment) -> NamedConsumer:
    if isinstance(found := find_reader(full_name, environment), NamedGroup):
        raise EventstackError(
            f"{full_name} is a group on Kafka, which never learns that a reader has given up on a record, and so keeps "
            "no dead letters. Have the program publish them to a topic of their own."
        )
    return found


def find_reader(full_name: str, environment: LiveEnvironment) -> NamedConsumer | NamedGroup:
    component_name, _, wanted = full_name.partition("/")
    if not wanted:
        raise EventstackError(f"`{full_name}` is not STACK/CONSUMER. `eventstack status` lists the consumers.")
    known: list[str] = []
    components = environment.narrowed_to([component_name]).components
    candidates = (each for each in components if each.plan.of("Consumer") or each.plan.of("ConsumerGroup"))
    for component in map(environment.observed, candidates):
        context = StatusContext(component, command_options=environment.command_options)
        named, groups = consumers_by_name(component.plan), groups_by_name(component.plan)
        known += (*named, *groups)
        # The group of `consumes` has the stack's name before that of its module, which is enough to name it.
        if entries := groups.get(wanted) or next((each for each in groups.values() if each[0].reader == wanted), None):
            return NamedGroup(full_name, entries, context)
        if entry := named.get(wanted) or next((each for each in named.values() if each.name == wanted), None):
            jetstream = jetstream_for(component.resolve(entry.inputs["server"]))
            if (live := jetstream.consumer(entry.inputs["stream"], entry.inputs["consumer"])) is None:
                raise EventstackError(f"{jetstream.name} has no consumer {entry.name}. Run {context.up_command}.")
            if other := live.other_owner(component.environment):
                raise EventstackError(f"the consumer {live.key} belongs to the Pulumi stack {other}. Run this there.")
            return NamedConsumer(full_name, entry, jetstream, live, context)
    fix = choose_from(wanted, known) if known else "It has none."
    raise EventstackError(f"`{component_name}` has no consumer `{wanted}`. {fix}")
