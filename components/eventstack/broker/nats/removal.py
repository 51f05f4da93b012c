"""Answers the guard: what would be lost if a stream or a consumer were removed, or its server's address changed."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

from eventstack.broker.nats.fields import Config
from eventstack.broker.nats.kind import AssetProperties, JetStreamKind
from eventstack.broker.nats.subjects import SubjectIndex
from eventstack.clients.nats.access import address_of, jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import LiveAsset
from eventstack.guard.checks import require_consent
from eventstack.model.adoption import OwnerRecord
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Assessment, Deletion, GuardedChange, Handler, Props
from eventstack.model.loss import Container, Loss
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError, counted, listed


@dataclass
class NatsMemory:
    """What this run has seen declared. An asset that leaves one component must not be deleted if another has it."""

    servers: dict[str, Props] = field(default_factory=dict)
    """Each component's present `server`. A removed resource has only the old one, whose password may be gone."""
    stream_configs: dict[tuple[JetStream, str], Config] = field(default_factory=dict)
    """The wire config that each declared stream will have after this run."""
    subjects: dict[JetStream, SubjectIndex] = field(default_factory=lambda: defaultdict(SubjectIndex))
    external_streams: set[tuple[str, str]] = field(default_factory=set)
    """The identities of the streams that a consumer of ours reads as `external`."""
    left_behind: set[tuple[str, str]] = field(default_factory=set)
    """The component and key of each removed asset that stays on a server which its component has left."""
    former_owners: dict[tuple[str, str], OwnerRecord] = field(default_factory=dict)
    """The former owners that the program has found, by component and key."""
    _declared_by: dict[object, str] = field(default_factory=dict)

    def declare(self, component: str, jetstream: JetStream, key: str, live: LiveAsset | None) -> None:
        """Refuses an asset that two components declare, even under two addresses of one server."""
        identities = [(jetstream, key), live.identity] if live else [(jetstream, key)]
        for identity in identities:
            other = self._declared_by.setdefault(identity, component)
            if other != component:
                raise EventstackError(
                    f"{key} on {jetstream.name} is declared by both {other} and {component}. "
                    "Keep one; the other can attach consumers with `external: true`."
                )

    def declaring_component(self, live: LiveAsset) -> str | None:
        return self._declared_by.get(live.identity)


class RemovalHandler(Handler[AssetProperties]):
    """The half of a stream's or a consumer's handler that the guard calls. `AssetHandler` adds Pulumi's half."""

    properties = AssetProperties
    kind: ClassVar[JetStreamKind]

    def is_kept(self, jetstream: JetStream, props: AssetProperties, live: LiveAsset) -> bool:
        """Tells whether the asset stays on the server when its resource is removed."""
        raise NotImplementedError

    def with_hidden_messages(self, jetstream: JetStream, live: LiveAsset) -> LiveAsset:
        """Adds the messages that would go with the asset, but that its own info does not count."""
        return live

    def display_name(self, key: str) -> str:
        """Returns the name by which users know the asset, and allow its loss."""
        return key

    def describe_contents(self, jetstream: JetStream, live: LiveAsset) -> str:
        """Returns an empty text if the asset holds nothing."""
        return counted(live.messages) if live.messages else ""

    @property
    def memory(self) -> NatsMemory:
        return self.run.part(NatsMemory)

    def removal_losses(
        self, jetstream: JetStream, live: LiveAsset, verb: str = "deletes", if_empty: str = ""
    ) -> list[Loss]:
        """Removing an empty asset is no loss, unless `if_empty` describes its contents."""
        contents = self.describe_contents(jetstream, live) or if_empty
        if not contents:
            return []
        noun, name = self.kind.noun, self.display_name(live.key)
        container = Container("stream", live.stream) if live.consumer else None
        return [Loss(name, f"{verb} {noun} {name}, {contents}", noun, container)]

    def assets(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        return [(self.kind.noun, self.display_name(name))]

    def address(self, context: Props) -> str:
        return hashlib.sha256(address_of(AssetProperties.load(context).server).encode()).hexdigest()[:16]

    def note_remaining(self, wanted: Props, leaving: Sequence[GuardedChange]) -> None:
        props = AssetProperties.load(wanted)
        if not any(each.was.get("stream") == props.stream for each in leaving):
            return
        jetstream = jetstream_for(props.server)
        self.memory.declare(props.component, jetstream, props.key, jetstream.find(props.stream, props.consumer))
        if props.is_external and (stream := jetstream.stream(props.stream)):
            self.memory.external_streams.add(stream.identity)

    def assess(self, change: GuardedChange) -> Assessment:
        was, now = AssetProperties.load(change.was), AssetProperties.load(change.context)
        if change.has_moved:
            losses = self._assess_move(change, was, now)
            if losses is not None:
                return Assessment(losses)
        if change.wanted is not None:
            return Assessment()  # The resource's own `check` judges an update.
        self.memory.servers[was.component] = now.server
        try:
            return self._assess_removal(change.key, was, now)
        except EventstackError as error:
            if was.keep_on_delete:
                return Assessment()
            raise EventstackError(
                f"cannot tell what removing {self.display_name(change.name)} would lose: {error}\n"
                "If the address or the credentials have changed, deploy that change first."
            ) from None

    def _assess_removal(self, key: str, was: AssetProperties, now: AssetProperties) -> Assessment:
        jetstream = jetstream_for(now.server)
        live = self._find_if_removed(jetstream, was)
        if live is None:
            return Assessment()
        if not live.consumer and live.info["state"]["consumer_count"]:
            others = [str(each.consumer) for each in foreign_consumers(jetstream, live.stream, was.owner)]
            if others:
                name = self.display_name(live.key)
                warn(f"the {self.kind.noun} {name} takes consumers with it that are not ours: {listed(others)}")
        deletion = Deletion(key, partial(self._remove, jetstream, was, is_ephemeral=now.expendable))
        return Assessment(self.removal_losses(jetstream, live), [deletion])

    def _remove(self, jetstream: JetStream, was: AssetProperties, *, is_ephemeral: bool) -> None:
        """Looks again, because messages may have arrived since the assessment."""
        live = self._find_if_removed(jetstream, was)
        if live and live.is_ours(was.owner):
            require_consent(self.run, was.component, self.removal_losses(jetstream, live), is_ephemeral=is_ephemeral)
            jetstream.delete(live)

    def _find_if_removed(self, jetstream: JetStream, was: AssetProperties) -> LiveAsset | None:
        """Returns None if the asset is gone, is another environment's, has moved to another component, or is kept."""
        live = jetstream.find(was.stream, was.consumer)
        if live is None or live.other_owner(was.owner) or self.memory.declaring_component(live):
            return None
        return None if self.is_kept(jetstream, was, live) else self.with_hidden_messages(jetstream, live)

    def _assess_move(self, change: GuardedChange, was: AssetProperties, now: AssetProperties) -> list[Loss] | None:
        """Returns what stays behind on the old server, or None if the new address leads to the same asset.

        Nothing is ever deleted on a server that is left for another.
        """
        at_new_address = None
        if not address_of(now.server).startswith("kafka"):
            at_new_address = jetstream_for(now.server).find(was.stream, was.consumer)
        # These two guesses stand if the old server cannot be asked.
        seems_the_same = at_new_address is not None and at_new_address.is_ours(was.owner)
        contents = "any messages that it holds"
        with suppress(EventstackError):
            # If the URL is a reference whose value has changed, the old settings lead to the new server too.
            if self.address(was) == was.address:
                old_server = jetstream_for(was.server)
                live = old_server.find(was.stream, was.consumer)
                if live and at_new_address and live.identity == at_new_address.identity:
                    return None
                contents = self._describe_left_behind(old_server, was, live)
                seems_the_same = False
        if seems_the_same and not change.returns:
            return None

        noun, name = self.kind.noun, self.display_name(change.name)
        is_removed = change.wanted is None
        if is_removed:
            self.memory.left_behind.add((was.component, change.name))
        elif was.consumer is None:
            warn(f"the {noun} {name} starts anew on another server; its former server keeps what it has.")
        if not contents or (is_removed and was.keep_on_delete):
            return []
        effect = f"leaves {noun} {name} behind on another server, with {contents}"
        return [Loss(name, effect, noun, Container("stream", was.stream))]

    def _describe_left_behind(self, jetstream: JetStream, was: AssetProperties, live: LiveAsset | None) -> str:
        if live is None or live.other_owner(was.owner):
            return ""
        contents = self.describe_contents(jetstream, self.with_hidden_messages(jetstream, live))
        return contents and f"{contents} on {jetstream.name}"


def foreign_consumers(jetstream: JetStream, stream: str, owner: Owner) -> list[LiveAsset]:
    """Leaves out the consumers that the server itself makes for mirrors and sources."""
    return [each for each in jetstream.consumers(stream) if not (each.is_ours(owner) or each.feeds_a_stream)]
