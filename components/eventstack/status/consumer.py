"""Finds the live consumer that `eventstack dead-letters` or `replay` names."""

from collections.abc import Iterator
from dataclasses import dataclass

from eventstack.broker.nats.replay import DeadLetter, dead_letters
from eventstack.broker.nats.status import consumers_by_name
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream, Message
from eventstack.clients.nats.live import LiveAsset
from eventstack.engine.status import StatusContext
from eventstack.model.kind import Planned
from eventstack.model.problems import EventstackError, choose_from
from eventstack.program.live import LiveEnvironment


@dataclass(frozen=True)
class NamedConsumer:
    name: str
    entry: Planned
    jetstream: JetStream
    live: LiveAsset
    context: StatusContext

    @property
    def dead_letter_streams(self) -> dict[str, str]:
        """Names the streams that keep its dead letters' advisories and bodies. It is empty without `deadLetters`."""
        return dict(self.entry.inputs.get("deadLetters", {}))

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

    def command(self, name: str, *arguments: str) -> str:
        return self.context.command("eventstack", name, self.name, *arguments)


def find_consumer(full_name: str, environment: LiveEnvironment) -> NamedConsumer:
    component_name, _, wanted = full_name.partition("/")
    if not wanted:
        raise EventstackError(f"`{full_name}` is not STACK/CONSUMER. `eventstack status` lists the consumers.")
    known: list[str] = []
    candidates = (each for each in environment.narrowed_to([component_name]).components if each.plan.of("Consumer"))
    for component in map(environment.observed, candidates):
        named = consumers_by_name(component.plan)
        known += named
        if entry := named.get(wanted) or next((each for each in named.values() if each.name == wanted), None):
            context = StatusContext(component, command_options=environment.command_options)
            jetstream = jetstream_for(component.resolve(entry.inputs["server"]))
            if (live := jetstream.consumer(entry.inputs["stream"], entry.inputs["consumer"])) is None:
                raise EventstackError(f"{jetstream.name} has no consumer {entry.name}. Run {context.up_command}.")
            if other := live.other_owner(component.environment):
                raise EventstackError(f"the consumer {live.key} belongs to the Pulumi stack {other}. Run this there.")
            return NamedConsumer(full_name, entry, jetstream, live, context)
    fix = choose_from(wanted, known) if known else "It has none."
    raise EventstackError(f"`{component_name}` has no consumer `{wanted}`. {fix}")
