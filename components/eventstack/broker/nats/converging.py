"""What streams and consumers have in common: whose one is, what would change, and how to get there."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from eventstack.adoption.former import Former
from eventstack.broker.nats.fields import Config, Fields, config_key, merge_config, to_wire, unsupported_settings
from eventstack.broker.nats.holding import HoldingHandler
from eventstack.broker.nats.kind import asset_key
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import ALREADY_EXISTS, JetStream, RefusedError
from eventstack.clients.nats.live import Live, Mark
from eventstack.guard.checks import check_losses_if_guard_missing, is_cleared_for_deletion, require_consent
from eventstack.model.adoption import HOW_TO_END, TakeoverReport
from eventstack.model.diagnostics import warn
from eventstack.model.differences import FieldChange, inline
from eventstack.model.handler import Diff, Props, Refreshed, has_unknowns
from eventstack.model.loss import Loss
from eventstack.model.owner import rename_hint
from eventstack.model.problems import EventstackError

_OUTPUTS_ONLY = ("claim", "created")


@dataclass(frozen=True)
class Change:
    jetstream: JetStream
    live: Live | None
    target: Config
    fields: tuple[str, ...]
    """Those in which the target differs from the live config."""
    fixed: tuple[str, ...] = ()
    """Those among them that need a replacement."""


class JetStreamHandler(HoldingHandler):
    """`config` in the props is a declared config. `check` vets a change, and each write vets it again."""

    fields: ClassVar[Fields]

    @property
    def kind_name(self) -> str:
        return type(self).__name__.removesuffix("Handler")

    def resembles(self, declared: Config, live: Live) -> bool:
        """Whether an unmarked one is what an operator would have made in our place."""
        raise NotImplementedError

    def fixed_fields(self, change: Change) -> tuple[str, ...]:
        raise NotImplementedError

    def obstacles(self, props: Props, change: Change) -> Iterator[str]:
        """What this server would refuse."""
        raise NotImplementedError

    def losses(self, olds: Props, props: Props, change: Change) -> Iterator[Loss]:
        raise NotImplementedError

    def advice(self, props: Props, change: Change) -> str:
        """For one that is to be replaced."""
        return f"NATS cannot change {_listed(change.fixed)} in place; undo that to keep the {self.noun}."

    def make_way(self, jetstream: JetStream, live: Live) -> None:
        """Deletes it for its replacement."""
        jetstream.delete(live)

    def check(self, olds: Props, props: Props) -> Props:
        if former := props.pop("former", None):  # it belongs to this run, and is no part of the state
            self.declarations.former_owners[props["component"], asset_key(props)] = Former.parse(former)
        if has_unknowns([props["server"], props["config"]]):
            self.run.adopting_components.add(props["component"])
            return props
        change = self.compare(olds, props)
        self.declarations.servers[props["component"]] = props["server"]
        self.declarations.declare(props["component"], change.jetstream, asset_key(props), change.live)
        self._vet(olds, props, change)
        if change.live and _is_taken(olds, props, change.live):
            self.run.adopting_components.add(props["component"])
            warn(str(self._report(props, change, change.live)))
        elif change.live and change.live.adopted_from:
            warn(f"{props['component'].partition('/')[2]}: the takeover on the broker is open. {HOW_TO_END}")
        return props

    def _report(self, props: Props, change: Change, live: Live) -> TakeoverReport:
        drift = self.fields.drift(props["config"], live.config)
        fields = [FieldChange((config_key(key),), value, props["config"][key]) for key, value in drift.items()]
        held = not change.fixed and self.amount(change.jetstream, live)
        former = f"the Pulumi stack {live.owner}" if live.owner else str(self._former_of(props))
        title = f"{self.noun} {self.called(asset_key(props))}"
        return TakeoverReport(title, former, [(f"{title} has {held}", False)] if held else [], fields)

    def diff(self, olds: Props, news: Props) -> Diff:
        if has_unknowns(news):
            return Diff(changes=True)
        differs = _inputs(olds) != news
        try:
            change = self.compare(olds, news)
        except EventstackError:
            return Diff(changes=differs)  # after a refresh with old credentials; `check` decides
        # On another server, the old resource's `delete` would hit the wrong one; `update` replaces it there.
        if change.fixed and olds["server"] == news["server"]:
            return Diff(changes=True, replaces=["config"], delete_before_replace=True)
        is_marked = change.live is not None and change.live.claim == olds["claim"]
        return Diff(changes=differs or bool(change.fields) or not is_marked)

    def create(self, props: Props) -> tuple[str, Props]:
        return asset_key(props), self.converge({}, props, secrets.token_hex(6))

    def update(self, olds: Props, news: Props) -> Props:
        return self.converge(olds, news, olds["claim"])

    def read(self, props: Props) -> Refreshed | None:
        try:
            jetstream = jetstream_for(props["server"])
            live = _as_listed(jetstream, props) or self.find(jetstream, props)
        except EventstackError as error:
            warn(f"{props['component']} keeps its state unrefreshed, because with its last settings: {error}")
            return Refreshed(props)
        if live is None or not self._is_ours(props, live):
            return None
        seen = {**props, "config": props["config"] | self.fields.drift(props["config"], live.config)}
        return Refreshed(seen, inputs=_inputs(seen))

    def delete(self, props: Props) -> None:
        check_losses_if_guard_missing(self.run)
        if (props["component"], asset_key(props)) in self.declarations.left_behind:
            return None
        server = self.declarations.servers.get(props["component"]) or props["server"]
        try:
            jetstream = jetstream_for(server)
            live = self.find(jetstream, props)
        except EventstackError as error:
            if not props.get("keepOnDelete"):
                raise EventstackError(f"{self._title(props)} was not deleted: {error}") from None
            return warn(f"what {props['component']} keeps stays marked as ours: {error}")
        if live is None or not self._is_ours(props, live):
            return None
        is_cleared = is_cleared_for_deletion(self.run, props["component"], f"{self.kind_name} {asset_key(props)}")
        if live.claim not in (None, props["claim"]) and not is_cleared:
            return None
        holder = self.declarations.holder(live)
        if holder is None and self.is_kept(jetstream, props, live):
            if any(self.losses({}, props, Change(jetstream, live, live.config, ()))):
                return warn(f"{self._title(props)} stays marked as ours: any write to it would lose messages")
            jetstream.write(live.stream, live.consumer, live.config, None, is_new=False)
        elif holder is None:
            # A consumer ends at the guard's last check. Pulumi gets here only after its readers' pods have gone.
            if not (is_cleared and live.consumer):
                self._require_consent(props, self.removal_loss(jetstream, self.weighed(jetstream, live)))
            jetstream.delete(live)
        elif holder == props["component"]:
            self._require_consent(props, self.removal_loss(jetstream, self.weighed(jetstream, live), "replaces"))
            self.make_way(jetstream, live)
        return None

    def converge(self, olds: Props, props: Props, claim: str) -> Props:
        jetstream_for(props["server"]).listings.forget()
        try:
            live = self._apply(olds, props, Mark(props["owner"], claim))
        except RefusedError as error:
            if error.code not in ALREADY_EXISTS:
                raise
            live = self._apply(olds, props, Mark(props["owner"], claim))  # someone made it meanwhile; see who
        self.declarations.declare(props["component"], jetstream_for(props["server"]), asset_key(props), live)
        if dropped := self.fields.drift(props["config"], live.config):
            warn(f"{self._title(props)}: the server did not keep {_listed(tuple(dropped))} as set. Remove that.")
        return {**props, "claim": claim, "created": live.created}

    def _apply(self, olds: Props, props: Props, mark: Mark) -> Live:
        change = self.compare(olds, props)
        self._vet(olds, props, change)
        jetstream, live = change.jetstream, change.live
        if live and not change.fields and (live.owner, live.claim) == (mark.owner, mark.claim):
            return live
        if live and not change.fixed:
            is_adopted = props.get("adopt") and live.owner is None
            mark = mark._replace(adopted_from=self._former_of(props).text if is_adopted else live.adopted_from)
        if live and change.fixed:
            self.make_way(jetstream, live)
        return self.write(props, change, mark)

    def write(self, props: Props, change: Change, mark: Mark) -> Live:
        is_new = change.live is None or bool(change.fixed)
        return change.jetstream.write(props["stream"], props.get("consumer"), change.target, mark, is_new=is_new)

    def compare(self, olds: Props, props: Props) -> Change:
        jetstream = jetstream_for(props["server"])
        # A listing is believed only where it says that there is nothing to do.
        listed = _as_listed(jetstream, props) if olds else None
        if listed and not (change := self._against(jetstream, listed, olds, props)).fields:
            return change
        return self._against(jetstream, self.find(jetstream, props), olds, props)

    def _against(self, jetstream: JetStream, live: Live | None, olds: Props, props: Props) -> Change:
        declared, formerly = props["config"], olds.get("config", {})
        if live is None:
            return Change(jetstream, None, to_wire(declared), tuple(declared))
        target = merge_config(live.config, declared, formerly)
        released = self.fields.differing(live.config, target, {"metadata", *(formerly.keys() - declared.keys())})
        change = Change(jetstream, live, target, tuple(sorted({*self.fields.drift(declared, live.config), *released})))
        if fixed := self.fixed_fields(change):
            return Change(jetstream, live, to_wire(declared), change.fields, fixed)
        return change

    def _vet(self, olds: Props, props: Props, change: Change) -> None:
        if change.live:
            self._refuse_foreign(olds, props, change.live)
            if change.fixed and props.get("adopt") and _is_taken(olds, props, change.live):
                self._refuse_replacement(props, change.fixed, change.live)
        obstacles = [
            *unsupported_settings(
                self.fields, props["config"], change.jetstream.version, is_lone=change.jetstream.is_lone
            ),
            *self.obstacles(props, change),
        ]
        if obstacles:
            raise EventstackError("\n".join(f"{self._title(props)}: {obstacle}" for obstacle in obstacles))
        advice = self.advice(props, change)
        losses = self.losses(olds, props, change)
        self._require_consent(props, (replace(loss, advice=advice) if change.fixed else loss for loss in losses))

    def _require_consent(self, props: Props, losses: Iterable[Loss]) -> None:
        require_consent(self.run, props["component"], losses, is_ephemeral=props.get("expendable", False))

    def _refuse_foreign(self, olds: Props, props: Props, live: Live) -> None:
        adopt = props.get("adopt")
        if live.owner is not None:
            if not (live.is_ours(props["owner"]) or live.is_ours(str(adopt)) or live.owner == olds.get("owner")):
                raise EventstackError(
                    f"{self._title(props)} belongs to the Pulumi stack {live.owner}. Choose another name, or remove it "
                    f"there with `keepOnDelete`. If that stack is gone, set `adopt: {live.owner}`."
                    + rename_hint(live.owner, props["owner"])
                )
            return
        # `check` gets no outputs to go by, but the refresh before it has dropped what is no longer ours.
        is_in_state = olds.get("server") == props["server"] and olds.get("created", live.created) == live.created
        if not (adopt or is_in_state or self.resembles(props["config"], live)):
            subjects = ", ".join(live.config.get("filter_subjects" if live.consumer else "subjects", ()))
            raise EventstackError(
                f"{self._title(props)} already exists, set up differently (on {subjects or 'no subject'}), "
                "and Eventstack did not make it. To take it over, set `adopt: true`. Or choose another name."
            )

    def _refuse_replacement(self, props: Props, fixed: tuple[str, ...], live: Live) -> None:
        found = {key: live.config.get(key) for key in fixed} | self.fields.drift(props["config"], live.config)
        settings = (
            f"set `{config_key(key)}: {inline(found[key])}`" if found[key] else f"remove `{config_key(key)}`"
            for key in fixed
        )
        raise EventstackError(
            f"{self._title(props)} cannot be taken over: NATS cannot change its {_listed(fixed)} in place. "
            f"To match it, {' and '.join(settings)}."
        )

    def _is_ours(self, outputs: Props, live: Live) -> bool:
        if live.owner is not None:
            return live.is_ours(outputs["owner"])
        # Any update that leaves the metadata out erases the mark.
        return live.created == outputs["created"] or self.resembles(outputs["config"], live)

    def _former_of(self, props: Props) -> Former:
        return self.declarations.former_owners.get((props["component"], asset_key(props)), Former("other"))

    def _title(self, props: Props) -> str:
        return f"the {self.noun} {self.called(asset_key(props))}"


def _is_taken(olds: Props, props: Props, live: Live) -> bool:
    return not olds and not live.is_ours(props["owner"])


def _as_listed(jetstream: JetStream, props: Props) -> Live | None:
    live = jetstream.listings.find(props["stream"], props.get("consumer"))
    return live if live and live.is_ours(props["owner"]) else None


def _inputs(outputs: Props) -> Props:
    return {key: value for key, value in outputs.items() if key not in _OUTPUTS_ONLY}


def _listed(fields: tuple[str, ...]) -> str:
    return " and ".join(f"`{config_key(field)}`" for field in fields)
