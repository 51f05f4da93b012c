"""Finds the streams and buckets that `eventstack stream` names, and the servers on which they are and should be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from eventstack.broker.nats.buckets import bucket_name_of
from eventstack.broker.nats.fields import Config
from eventstack.broker.nats.kind import AssetProperties
from eventstack.broker.nats.transfer.move import Move, is_same_server
from eventstack.broker.nats.transfer.restore import Destination
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.engine.observer import LiveComponent
from eventstack.model.kind import Inputs, Planned
from eventstack.model.problems import EventstackError, choose_from
from eventstack.program.live import LiveEnvironment


@dataclass(frozen=True)
class NamedStream:
    component: LiveComponent
    entry: Planned

    @property
    def stream(self) -> str:
        return str(self.entry.inputs["stream"])

    @property
    def noun(self) -> str:
        return self.entry.kind.noun

    @property
    def short_name(self) -> str:
        return bucket_name_of(self.stream) if self.entry.kind.name == "Bucket" else self.stream

    @property
    def name(self) -> str:
        return f"{self.component.plan.name}/{self.short_name}"

    @property
    def server(self) -> Inputs:
        return dict(self.component.resolve(self.entry.inputs["server"]))

    @property
    def jetstream(self) -> JetStream:
        return jetstream_for(self.server)

    def destination(self, deployed: "NamedStream | None" = None, *, is_same_server: bool = False) -> Destination:
        former = _configs(deployed.component) if deployed else {}
        return Destination(self.jetstream, self.component.environment, _configs(self.component), former, is_same_server)


def _configs(component: LiveComponent) -> dict[str, Config]:
    entries = (entry for kind in ("Stream", "Bucket", "DeadLetterCopy") for entry in component.plan.of(kind))
    return {entry.inputs["stream"]: component.resolve(entry.inputs["config"]) for entry in entries}


def _streams_of(components: Sequence[LiveComponent]) -> Iterator[NamedStream]:
    """A list of dead letters goes with its stream, unless someone else manages that."""
    consumers = [AssetProperties.load(entry.inputs) for each in components for entry in each.plan.of("Consumer")]
    lists = {each.dead_letters["stream"] for each in consumers if each.dead_letters and each.reads_managed_stream}
    for component in components:
        entries = (*component.plan.of("Stream"), *component.plan.of("Bucket"))
        yield from (NamedStream(component, entry) for entry in entries if entry.inputs["stream"] not in lists)


def find_streams(names: Sequence[str], environment: LiveEnvironment) -> list[NamedStream]:
    """A name is `STACK/STREAM`, or `STACK` for all of that one's. No name stands for the whole environment."""
    narrowed = environment.narrowed_to([name.partition("/")[0] for name in names])
    with_streams = (each for each in narrowed.components if each.plan.of("Stream") or each.plan.of("Bucket"))
    found = list(_streams_of(list(map(environment.observed, with_streams))))

    def is_meant(each: NamedStream, name: str) -> bool:
        component = each.component.plan.name
        return name in (component, each.name, f"{component}/{each.stream}")

    for name in names or [environment.name]:
        if not any(not names or is_meant(each, name) for each in found):
            fix = choose_from(name, [each.name for each in found]) if found else "Kafka's topics are not copied."
            raise EventstackError(f"`{name}` names no stream or bucket on NATS. {fix}")
    return [each for each in found if not names or any(is_meant(each, name) for name in names)]


def plan_moves(
    wanted: Sequence[NamedStream], deployed: LiveEnvironment | None, variable: str | None
) -> Iterator[tuple[NamedStream, Move]]:
    """Each stream is on the server that the state has for it, or else at the URL in `variable`."""
    recorded = list(_streams_of(deployed.components)) if deployed else []
    for each in wanted:
        namesakes = [other for other in recorded if other.stream == each.stream]
        # It may have moved to another component as well.
        former = max(namesakes, key=lambda other: other.name == each.name, default=None)
        server = (former or each).server
        source = jetstream_for(server | {"url": {"env": variable}} if variable else server)
        destination = each.destination(former, is_same_server=is_same_server(source, each.jetstream))
        move = Move(source, destination, each.stream, each.short_name)
        move.check()
        if former and not (move.original or move.is_unfinished or each.jetstream.stream(each.stream)):
            raise EventstackError(
                f"{source.name} has no {each.noun} {each.short_name}. If `url` comes from a variable that has changed, "
                "pass `--from-env` with the name of one that has the former URL."
            )
        yield each, move
