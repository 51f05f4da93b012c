"""Tells the guard what the removal of something in JetStream, or a change of its server, would lose."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress

from eventstack.broker.nats.declarations import Declarations
from eventstack.broker.nats.kind import asset_key
from eventstack.clients.nats.access import address_of, jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Live
from eventstack.guard.checks import require_consent
from eventstack.model.diagnostics import warn
from eventstack.model.handler import (
    Assessment,
    Deletion,
    GuardedChange,
    Handler,
    Props,
)
from eventstack.model.loss import Container, Loss
from eventstack.model.problems import EventstackError
from eventstack.model.wording import counted, listed


class HoldingHandler(Handler):
    noun: str

    @property
    def declarations(self) -> Declarations:
        return self.run.part(Declarations)

    def find(self, jetstream: JetStream, props: Props) -> Live | None:
        raise NotImplementedError

    def is_kept(self, jetstream: JetStream, props: Props, live: Live) -> bool:
        """Whether it stays on the server when its resource is removed."""
        raise NotImplementedError

    def weighed(self, jetstream: JetStream, live: Live) -> Live:
        """With whatever it holds that its own info does not tell."""
        return live

    def called(self, key: str) -> str:
        """The name by which users know it, and allow its loss."""
        return key

    def amount(self, jetstream: JetStream, live: Live) -> str:
        """What it holds, in words. Empty if that is nothing."""
        return counted(live.messages) if live.messages else ""

    def removal_loss(self, jetstream: JetStream, live: Live, verb: str = "deletes", if_empty: str = "") -> list[Loss]:
        name, held = self.called(live.key), self.amount(jetstream, live) or if_empty
        within = Container("stream", live.stream) if live.consumer else None
        return [Loss(name, f"{verb} {self.noun} {name}, {held}", self.noun, within)] if held else []

    def assets(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        return [(self.noun, self.called(name))]

    def address(self, context: Props) -> str:
        return hashlib.sha256(address_of(context["server"]).encode()).hexdigest()[:16]

    def note_remaining(self, wanted: Props, leaving: Sequence[GuardedChange]) -> None:
        if any(each.was.get("stream") == wanted["stream"] for each in leaving):
            jetstream = jetstream_for(wanted["server"])
            self.declarations.declare(wanted["component"], jetstream, asset_key(wanted), self.find(jetstream, wanted))
            if wanted.get("isExternal") and (stream := jetstream.stream(wanted["stream"])):
                self.declarations.read_from.add(stream.identity)

    def assess(self, change: GuardedChange) -> Assessment:
        was = change.was
        if change.has_moved and (losses := self._left_behind(change)) is not None:
            return Assessment(losses)
        if change.wanted is not None:
            return Assessment()
        self.declarations.servers[was["component"]] = server = change.context["server"]
        try:
            return self._removal(change, jetstream_for(server))
        except EventstackError as error:
            if was["keepOnDelete"]:
                return Assessment()
            raise EventstackError(
                f"cannot tell what removing {self.called(change.name)} would lose: {error}\n"
                "If the address or the credentials have changed, deploy that change first."
            ) from None

    def _removal(self, change: GuardedChange, jetstream: JetStream) -> Assessment:
        was = change.was

        def doomed() -> Live | None:
            live = self.find(jetstream, was)
            if live is None or live.rival(was["owner"]) or self.declarations.holder(live):
                return None
            return None if self.is_kept(jetstream, was, live) else self.weighed(jetstream, live)

        def remove() -> None:
            if (live := doomed()) and live.is_ours(was["owner"]):
                require_consent(
                    self.run,
                    was["component"],
                    self.removal_loss(jetstream, live),
                    is_ephemeral=change.context.get("expendable", False),
                )
                jetstream.delete(live)

        if (live := doomed()) is None:
            return Assessment()
        if not live.consumer and live.info["state"]["consumer_count"]:
            others = [
                each.consumer or ""
                for each in jetstream.consumers(live.stream)
                if not (each.is_ours(was["owner"]) or each.feeds_a_stream)
            ]
            if others:
                name = self.called(live.key)
                warn(f"the {self.noun} {name} takes consumers with it that are not ours: {listed(others)}")
        return Assessment(self.removal_loss(jetstream, live), [Deletion(change.key, remove)])

    def _left_behind(self, change: GuardedChange) -> list[Loss] | None:
        """None if the new address leads to the same one. Nothing is deleted on a server that is left for another."""
        was, context, name = change.was, change.context, self.called(change.name)
        present = None
        if not address_of(context["server"]).startswith("kafka"):
            present = self.find(jetstream_for(context["server"]), was)
        is_there = present is not None and present.is_ours(was["owner"])
        held = "any messages that it holds"
        with suppress(EventstackError):
            if self.address(was) == was["address"]:  # not so where a variable or a Secret has changed
                former = jetstream_for(was["server"])
                live = self.find(former, was)
                if live and present and live.identity == present.identity:
                    return None
                held = self.amount(former, self.weighed(former, live)) if live and not live.rival(was["owner"]) else ""
                held, is_there = held and f"{held} on {former.name}", False
        if is_there and not change.returns:
            return None
        if change.wanted is None:
            self.declarations.left_behind.add((was["component"], change.name))
        elif "consumer" not in was:
            warn(f"the {self.noun} {name} starts anew on another server; its former server keeps what it has.")
        is_loss = held and not (change.wanted is None and was["keepOnDelete"])
        effect = f"leaves {self.noun} {name} behind on another server, with {held}"
        return [Loss(name, effect, self.noun, Container("stream", was["stream"]))] if is_loss else []
