"""Answers the guard: what would be lost if a stream or a consumer were removed, or its server's address changed."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from eventstack.broker.nats import copies
from eventstack.broker.nats.kind import AssetProperties
from eventstack.broker.nats.ownership import OwnershipHandler
from eventstack.clients.access import address_digest, address_of
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import LiveAsset
from eventstack.guard.checks import require_consent
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Assessment, Deletion, GuardedChange, Props
from eventstack.model.loss import Container, Loss
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError, counted, listed

_UNCOUNTED = "any messages that it holds"
_OUR_HELPERS = "eventstack-"  # The consumers that keep messages during a change have no mark, and begin so.


class RemovalHandler(OwnershipHandler):
    """The half of a stream's or a consumer's handler that the guard calls. `AssetHandler` adds Pulumi's half."""

    def is_kept(self, jetstream: JetStream, props: AssetProperties, live: LiveAsset) -> bool:
        """Tells whether the asset stays on the server when its resource is removed."""
        raise NotImplementedError

    def with_hidden_messages(self, jetstream: JetStream, live: LiveAsset) -> LiveAsset:
        """Adds the messages that would go with the asset, but that its own info does not count."""
        return live

    def describe_contents(self, jetstream: JetStream, live: LiveAsset) -> str:
        """Returns an empty text if the asset holds nothing."""
        return counted(live.messages) if live.messages else ""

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

    def deletion_losses(
        self, jetstream: JetStream, live: LiveAsset, owner: Owner, verb: str = "deletes", if_empty: str = ""
    ) -> list[Loss]:
        """Adds all that goes with the asset. Other people's consumers are a loss even if their stream is empty."""
        live = self.with_hidden_messages(jetstream, live)
        if not (readers := self._other_readers(jetstream, live, owner)):
            return self.removal_losses(jetstream, live, verb, if_empty)
        noun, name = self.kind.noun, self.display_name(live.key)
        contents = _with_readers(self.describe_contents(jetstream, live) or counted(0), readers)
        # An ephemeral stack's own pods may have made a consumer without a mark.
        return [Loss(name, f"{verb} {noun} {name}, {contents}", noun, is_foreign=any(each.owner for each in readers))]

    def _other_readers(self, jetstream: JetStream, live: LiveAsset, owner: Owner) -> list[LiveAsset]:
        """Leaves out consumers that are not durable, such as a bucket's watchers, which their clients make again."""
        if live.consumer or not live.info["state"]["consumer_count"]:
            return []
        others = foreign_consumers(jetstream, live.stream, owner)
        return [each for each in others if each.config.get("durable_name") and not self._may_be_ours(each, owner)]

    def _may_be_ours(self, live: LiveAsset, owner: Owner) -> bool:
        if live.owner:
            return live.is_ours(owner)
        is_helper = (live.consumer or "").startswith(_OUR_HELPERS)
        return is_helper or (live.key in self.memory.listed and not self.is_missing_from_state(live.key))

    def assets(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        return [(self.kind.noun, self.display_name(name))]

    def address(self, context: Props) -> str:
        return address_digest(AssetProperties.load(context).server)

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
        self.memory.listed.add(was.key)
        if change.has_moved:
            self.memory.moved.add(was.component)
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
        live = jetstream.find(was.stream, was.consumer)
        if live and (new_server := self.memory.declaring_server(live)):
            # It moves to another component, whose server may have only a copy.
            contents = self._describe_stranded(jetstream, new_server, was, is_wanted=True)
            return Assessment(self._stranding_losses(was, "" if was.keep_on_delete else contents))
        if live is None or not self._goes(jetstream, was, live):
            return Assessment()
        losses = self.deletion_losses(jetstream, live, was.owner)
        remove = partial(self._remove, jetstream, was, is_ephemeral=now.expendable)
        return Assessment(losses, [Deletion(key, remove, is_untracked=self.is_missing_from_state(was.key))])

    def _remove(self, jetstream: JetStream, was: AssetProperties, *, is_ephemeral: bool) -> None:
        """Looks again, because messages may have arrived since the assessment. Only a mark proves that it is ours."""
        live = jetstream.find(was.stream, was.consumer)
        if live and live.is_ours(was.owner) and self._goes(jetstream, was, live):
            losses = self.deletion_losses(jetstream, live, was.owner)
            require_consent(self.run, was.component, losses, is_ephemeral=is_ephemeral)
            jetstream.delete(live)

    def _goes(self, jetstream: JetStream, was: AssetProperties, live: LiveAsset) -> bool:
        """It stays if it is someone else's, has moved to another component, or is kept."""
        is_ours = self._may_be_ours(live, was.owner) and not self.memory.declaring_component(live)
        return is_ours and not self.is_kept(jetstream, was, live)

    # Nothing is ever deleted on a server that is left for another.

    def _assess_move(self, change: GuardedChange, was: AssetProperties, now: AssetProperties) -> list[Loss] | None:
        """Returns what stays behind on the old server, or None if the new address has the same asset, complete.

        The guard asks again once the pods have rolled, because the old ones go on publishing to the old server.
        """
        new_server = None if address_of(now.server).startswith("kafka") else jetstream_for(now.server)
        successor = new_server.find(was.stream, was.consumer) if new_server else None
        is_removed = change.wanted is None
        # This guess stands if the old server cannot be asked.
        is_same = bool(new_server and successor and not change.returns and self._is_known(new_server, was, successor))
        is_same = is_same or bool(new_server and successor and self._was_moved_to(new_server, was, successor))
        contents = "" if is_same else _UNCOUNTED
        with suppress(EventstackError):
            # If the URL is a reference whose value has changed, the old settings lead to the new server too.
            if self.address(was) == was.address:
                old_server = jetstream_for(was.server)
                live = old_server.find(was.stream, was.consumer)
                contents = self._describe_stranded(old_server, new_server, was, is_wanted=not is_removed)
                is_same = not contents and bool(live and successor and live.identity == successor.identity)
        if is_same:
            return None
        if is_removed:
            self.memory.left_behind.add((was.component, change.name))
        elif was.consumer is None and successor is None:
            title = f"the {self.kind.noun} {self.display_name(change.name)}"
            warn(f"{title} starts anew on another server; its former server keeps what it has.")
        if is_removed and was.keep_on_delete:
            return []
        if was.consumer is None and contents:
            self.memory.stranded_streams.add((was.component, was.stream))
        elif (was.component, was.stream) in self.memory.stranded_streams:
            return []  # The stream's loss includes this one, and the last look judges each asset by itself.
        return self._stranding_losses(was, contents)

    def _is_known(self, jetstream: JetStream, was: AssetProperties, live: LiveAsset) -> bool:
        """A copy, or what we once made at the new address, has our mark too. Only the time of creation tells."""
        was_compared = any(key == was.key for _, key in list(self.memory.copied_up_to))
        if live.other_owner(was.owner) or not (jetstream.keeps_creation_times or was_compared):
            return False
        # A consumer may have been made again since, so one on a stream of ours leaves the proof to that.
        times = set() if live.consumer and not was.is_external else self.times_in_state(was.key)
        return live.created in times if times else live.is_ours(was.owner)

    def _was_moved_to(self, jetstream: JetStream, was: AssetProperties, live: LiveAsset) -> bool:
        """`eventstack stream move` records that it has deleted the stream in the state, once its copy was whole."""
        last, stream = jetstream.last_move(was.stream), jetstream.stream(was.stream)
        if not (last and last.restored and stream and not live.other_owner(was.owner)):
            return False
        is_that_copy = stream.created == last.restored or stream.is_restored
        return is_that_copy and not self.times_in_state(was.stream).isdisjoint(last.origins)

    def new_login_losses(self, olds: AssetProperties, props: AssetProperties, live: LiveAsset | None) -> list[Loss]:
        """Another login may lead to another account. The guard's list has only the address, so it cannot see that."""
        if not olds or olds.server == props.server or props.component in self.memory.moved:
            return []
        contents = "" if live else _UNCOUNTED
        with suppress(EventstackError):
            if address_of(olds.server) != address_of(props.server):
                return []
            old_server, new_server = jetstream_for(olds.server), jetstream_for(props.server)
            contents = self._describe_stranded(old_server, new_server, olds, is_wanted=True)
        return self._stranding_losses(props, contents, "in another account")

    def _describe_stranded(
        self, old_server: JetStream, new_server: JetStream | None, was: AssetProperties, *, is_wanted: bool
    ) -> str:
        """Goes by the messages themselves, since a copy has the same mark, and one server has many addresses."""
        stream = None if old_server is new_server else old_server.stream(was.stream)
        live = old_server.find(was.stream, was.consumer) if stream and was.consumer else stream
        if not (stream and live and self._may_be_ours(live, was.owner)):
            return ""
        live = self.with_hidden_messages(old_server, live)
        successor = new_server.find(was.stream, was.consumer) if new_server else None
        # The new pods may have handled what an earlier check found copied, so only later messages count then.
        place = (old_server, was.key)
        copied_up_to = self.memory.copied_up_to.get(place)
        if new_server is None or successor is None:
            readers = self._other_readers(old_server, live, was.owner)
            contents = _with_readers(self.describe_contents(old_server, live), readers)
        else:
            contents = copies.describe_missing(old_server, new_server, stream, live, after=copied_up_to or 0)
        if new_server and live.consumer and is_wanted and not contents and copied_up_to is None:
            contents = copies.describe_repeats(old_server, new_server, stream, live, successor)
        if not contents:
            self.memory.copied_up_to.setdefault(place, stream.last_sequence)
        return contents and f"{contents} on {old_server.name}"

    def _stranding_losses(self, was: AssetProperties, contents: str, where: str = "on another server") -> list[Loss]:
        noun, name = self.kind.noun, self.display_name(was.key)
        effect = f"leaves {noun} {name} behind {where}, with {contents}"
        command = f"`eventstack stream move {was.component.partition('/')[2]}`"
        advice = f"To take the messages and the consumers' positions along to another NATS, run {command} first."
        return [Loss(name, effect, noun, Container("stream", was.stream), advice)] if contents else []


def _with_readers(contents: str, readers: Sequence[LiveAsset]) -> str:
    names = sorted(f"{each.consumer} of {each.owner}" if each.owner else str(each.consumer) for each in readers)
    parts = [contents, f"consumers that are not ours: {listed(names)}" if names else ""]
    return ", and ".join(filter(None, parts))


def foreign_consumers(jetstream: JetStream, stream: str, owner: Owner) -> list[LiveAsset]:
    """Leaves out the consumers that the server itself makes for mirrors and sources."""
    return [each for each in jetstream.consumers(stream) if not (each.is_ours(owner) or each.feeds_a_stream)]
