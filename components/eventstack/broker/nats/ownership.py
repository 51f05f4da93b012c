"""Tells whose a stream or a consumer is, and ends its takeover.

An asset is ours if it has our mark. A mark can be lost, as with the registry or in a snapshot, so one without a mark is
ours if it is the one in our state. Any other becomes ours only through `adopt`.
"""

from typing import ClassVar

from eventstack.broker.nats.fields import CONSUMER, PAUSED_INDEFINITELY, Config, Fields, config_key
from eventstack.broker.nats.kind import AssetProperties, JetStreamKind
from eventstack.broker.nats.memory import NatsMemory
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import AssetMark, LiveAsset
from eventstack.model.adoption import HOW_TO_END, OwnerMark
from eventstack.model.diagnostics import warn
from eventstack.model.differences import inline
from eventstack.model.handler import Handler
from eventstack.model.owner import Owner, is_same_owner, rename_hint
from eventstack.model.problems import EventstackError

_EPHEMERAL_TAKES_NOTHING = "What is ephemeral is deleted without asking, so it adopts nothing."


class OwnershipHandler(Handler[AssetProperties]):
    """The base of a stream's or a consumer's handler."""

    properties = AssetProperties
    kind: ClassVar[JetStreamKind]
    fields: ClassVar[Fields]

    def is_equivalent(self, declared: Config, live: LiveAsset) -> bool:
        """Tells whether an asset without a mark stores or reads what the config says."""
        raise NotImplementedError

    def display_name(self, key: str) -> str:
        """Returns the name by which users know the asset, and allow its loss."""
        return key

    @property
    def memory(self) -> NatsMemory:
        return self.run.part(NatsMemory)

    def note_in_state(self, outputs: AssetProperties) -> None:
        """`check` and the guard get no outputs from Pulumi, so they go by what the refresh has seen."""
        self.run.refresh_notes.append((f"NATS {outputs.key}", outputs.created))

    def times_in_state(self, key: str) -> set[str]:
        """Returns when the state says that the asset was created. Components on several servers may have the key."""
        subject = f"NATS {key}"
        return {created for about, created in self.run.refresh_notes if about == subject}

    def is_missing_from_state(self, key: str) -> bool:
        """Only a run that has refreshed can tell."""
        return self.run.is_refreshed and not self.times_in_state(key)

    def is_still_ours(self, jetstream: JetStream, outputs: AssetProperties, live: LiveAsset) -> bool:
        if live.owner is not None:
            return live.is_ours(outputs.owner)
        if live.created == outputs.created:
            return True
        # A snapshot does not take the marks along. An older server gives the copy its original's time.
        stream = jetstream.stream(live.stream)
        is_copy = stream is not None and (stream.is_restored or stream.created in self.times_in_state(live.stream))
        if stream and is_copy and not stream.other_owner(outputs.owner):
            return self.is_equivalent(outputs.config, live)
        # A replay or a client may make a consumer again, and a restart may change an older server's record of a time.
        may_be_the_same = live.consumer is not None or not jetstream.keeps_creation_times
        may_guess = may_be_the_same and not outputs.expendable and outputs.component not in self.memory.moved
        return may_guess and self.is_equivalent(outputs.config, live)

    def refuse_foreign(
        self, jetstream: JetStream, olds: AssetProperties, props: AssetProperties, live: LiveAsset
    ) -> None:
        title = f"the {self.kind.noun} {self.display_name(props.key)}"
        if live.owner is None:
            has_returned = is_same_owner(live.released_by, props.owner)
            if not (props.adopt or has_returned or self._is_in_state(jetstream, olds, props, live)):
                fix = "To take it over, set `adopt: true`. Or choose another name."
                if props.expendable:
                    fix = f"{_EPHEMERAL_TAKES_NOTHING} Choose another name, such as one with `{{environment}}` in it."
                raise EventstackError(f"{title} already exists, and Eventstack did not make it. {fix}")
            return
        may_take = isinstance(props.adopt, str) and live.is_ours(Owner(props.adopt))
        was_ours = bool(olds) and live.owner == olds.owner
        if not (live.is_ours(props.owner) or may_take or was_ours):
            raise EventstackError(
                f"{title} belongs to the Pulumi stack {live.owner}. Choose another name, or remove it "
                f"there with `keepOnDelete`. If that stack is gone, set `adopt: {live.owner}`."
                + rename_hint(live.owner, props.owner)
            )
        if props.expendable and live.adopted_from:
            raise EventstackError(f"the takeover of {title} is open. {_EPHEMERAL_TAKES_NOTHING} {HOW_TO_END}")
        if live.is_rewritten and (theirs := self.fields.drift(props.config, live.config)):
            settings = ", ".join(f"`{config_key(key)}: {inline(value)}`" for key, value in theirs.items())
            warn(
                f"{title} has a second writer, which has set {settings} again since the last `up`. It is probably a "
                "program that declares it as it starts. Give both the same settings."
            )

    def _is_in_state(
        self, jetstream: JetStream, olds: AssetProperties, props: AssetProperties, live: LiveAsset
    ) -> bool:
        if olds and olds.has_outputs:
            return self.is_still_ours(jetstream, olds, live)
        # `diff` has the outputs, and asks again. The state may also have it under a component from which it moves.
        return bool(olds) or live.created in self.times_in_state(props.key)

    # `eventstack takeover` calls these.

    def read_mark(self, props: AssetProperties) -> OwnerMark | None:
        live = jetstream_for(props.server).find(props.stream, props.consumer)
        if live is None or live.other_owner(props.owner):
            return None
        return OwnerMark(live.owner, live.adopted_from)

    def keep_adopted(self, props: AssetProperties) -> None:
        jetstream = jetstream_for(props.server)
        live = jetstream.find(props.stream, props.consumer)
        if live and live.is_ours(props.owner) and live.adopted_from:
            jetstream.set_mark(live, AssetMark(str(live.owner), str(live.instance_id)))

    def hand_back(self, props: AssetProperties) -> None:
        jetstream = jetstream_for(props.server)
        live = jetstream.find(props.stream, props.consumer)
        if live is None or live.other_owner(props.owner):
            return
        # The former owner knows nothing of `paused: true`, so it would never end that pause.
        if not CONSUMER.differing(live.config, {"pause_until": PAUSED_INDEFINITELY}, ["pause_until"]):
            jetstream.pause(live, None)
        jetstream.release(live, may_return=False)
