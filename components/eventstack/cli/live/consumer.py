"""Finds the live consumer that a command names."""

import argparse
from dataclasses import dataclass

from eventstack.broker.nats.replay import DeadLetter, dead_letters
from eventstack.broker.nats.status import consumers_by_name
from eventstack.cli.live.arguments import repeated_options
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Live
from eventstack.engine.status import StatusContext
from eventstack.model.plan import Planned
from eventstack.model.problems import EventstackError, choose_from
from eventstack.program.live import open_environment


@dataclass(frozen=True)
class NamedConsumer:
    name: str
    entry: Planned
    jetstream: JetStream
    live: Live
    look: StatusContext

    @property
    def keepers(self) -> dict[str, str]:
        """The streams with its dead letters' advisories and bodies. Empty without `deadLetters`."""
        return dict(self.entry.inputs.get("deadLetters", {}))

    def stream(self, name: str) -> Live:
        if (found := self.jetstream.stream(name)) is None:
            raise EventstackError(f"{self.jetstream.name} has no stream {name}. Run {self.look.up}.")
        return found

    def letters(self) -> list[DeadLetter]:
        return list(dead_letters(self.jetstream, self.stream(self.keepers["stream"]))) if self.keepers else []

    def command(self, name: str, *arguments: str) -> str:
        return self.look.command("eventstack", name, self.name, *arguments)


def find_consumer(args: argparse.Namespace) -> NamedConsumer:
    holder, _, wanted = args.consumer.partition("/")
    if not wanted:
        raise EventstackError(f"`{args.consumer}` is not STACK/CONSUMER. `eventstack status` lists the consumers.")
    opened = open_environment(args.stack, args.config, args.catalog, deployed=args.deployed).narrowed_to([holder])
    known: list[str] = []
    for component in (opened.observed(each) for each in opened.components if each.plan.of("Consumer")):
        named = consumers_by_name(component.plan)
        known += named
        if entry := named.get(wanted) or next((each for each in named.values() if each.name == wanted), None):
            look = StatusContext(component, command_options=repeated_options(args))
            jetstream = jetstream_for(component.resolve(entry.inputs["server"]))
            if (live := jetstream.consumer(entry.inputs["stream"], entry.inputs["consumer"])) is None:
                raise EventstackError(f"{jetstream.name} has no consumer {entry.name}. Run {look.up}.")
            if other := live.rival(component.environment):
                raise EventstackError(f"the consumer {live.key} belongs to the Pulumi stack {other}. Run this there.")
            return NamedConsumer(args.consumer, entry, jetstream, live, look)
    fix = choose_from(wanted, known) if known else "It has none."
    raise EventstackError(f"`{holder}` has no consumer `{wanted}`. {fix}")
