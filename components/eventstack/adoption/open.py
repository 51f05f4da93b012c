"""Tells from the live cluster and brokers what a component has taken over, and not yet kept or handed back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eventstack.adoption.former import Former, helm_release_of, in_words
from eventstack.adoption.originals import Original, originals_in
from eventstack.adoption.predecessor import Predecessor
from eventstack.broker.nats.kind import JetStreamKind
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Live, Mark
from eventstack.engine.observer import LiveComponent
from eventstack.model.plan import Planned


class OnBroker(NamedTuple):
    entry: Planned
    jetstream: JetStream
    live: Live

    @property
    def title(self) -> str:
        return f"{self.entry.kind.noun} {self.entry.kind.name_of(self.entry.inputs)}"

    @property
    def former(self) -> Former | None:
        return Former.parse(self.live.adopted_from) if self.live.adopted_from else None

    def mark(self, owner: str, *, is_kept: bool) -> None:
        """Leaves it ours with no former owner, or else with no mark at all."""
        live = _find(self.jetstream, self.entry)
        if live and live.is_ours(owner) and (live.adopted_from or not is_kept):
            mark = Mark(str(live.owner), str(live.claim)) if is_kept else None
            self.jetstream.write(live.stream, live.consumer, live.config, mark, is_new=False)


@dataclass(frozen=True)
class Takeover:
    component: LiveComponent
    originals: Sequence[Original]
    on_broker: Sequence[OnBroker]
    """All of its streams, consumers and buckets that exist, taken or not."""
    predecessors: Sequence[Predecessor]
    """The operators that it has paused or taken from."""

    @property
    def namespace(self) -> str:
        return str(self.component.plan.outputs["namespace"])

    @property
    def formers(self) -> list[Former]:
        """A stream's maker is seldom known, so it is named only where there is no other."""
        known = [each.former for each in self.originals]
        known += (Former("operator", api_version=f"{each.group}/") for each in self.predecessors)
        on_broker = [each.former for each in self.on_broker if each.former]
        return list(dict.fromkeys([*known, *(each for each in on_broker if each.sort != "other")] or on_broker))

    @property
    def releases(self) -> list[Former]:
        return list(filter(None, dict.fromkeys(helm_release_of(each.manifest) for each in self.originals)))

    def __str__(self) -> str:
        return f"{self.component.plan.title}, taken over from {in_words(self.formers)}"


def find_takeover(component: LiveComponent, predecessors: Sequence[Predecessor]) -> Takeover | None:
    """It only reads. None if no takeover is open."""
    plan = component.plan
    namespace = plan.outputs.get("namespace") if plan.component_kind == "StackComponent" else None
    namespaces = {namespace, *(each["metadata"].get("namespace") for each in plan.manifests)}
    originals = [
        each
        for name in sorted(filter(None, namespaces))
        for each in originals_in(component.cluster, name, component.owner)
    ]
    groups = {each.former.api_version.partition("/")[0] for each in originals}
    involved = [
        each
        for each in predecessors
        if namespace and (each.group in groups or each.is_paused(component.cluster, namespace))
    ]
    found = (_on_broker(component, entry) for entry in plan.resources if isinstance(entry.kind, JetStreamKind))
    takeover = Takeover(component, originals, list(filter(None, found)), involved)
    return takeover if takeover.formers else None


def _on_broker(component: LiveComponent, entry: Planned) -> OnBroker | None:
    jetstream = jetstream_for(component.resolve(entry.inputs["server"]))
    live = _find(jetstream, entry)
    return OnBroker(entry, jetstream, live) if live and not live.rival(component.environment) else None


def _find(jetstream: JetStream, entry: Planned) -> Live | None:
    stream, consumer = entry.inputs["stream"], entry.inputs.get("consumer")
    return jetstream.consumer(stream, consumer) if consumer else jetstream.stream(stream)
