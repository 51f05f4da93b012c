"""What the kinds that live in JetStream share: their inputs, and how their changes are worded."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from eventstack.broker.connection import Account
from eventstack.broker.nats.fields import Config, config_key, to_wire
from eventstack.guard.consent import Loss
from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import FieldChange, dig, inline
from eventstack.model.kind import Kind
from eventstack.model.plan import WHOSE, Inputs, Planned


@dataclass(frozen=True)
class Site:
    """Where a component's streams are, and on which terms."""

    name: str
    """The component's."""
    server: Inputs
    account: Account
    replicas: Any
    """Of a stream that sets none."""
    expendable: bool = False

    @property
    def context(self) -> Inputs:
        return {"server": self.server, **WHOSE, "expendable": self.expendable}


def key_of(inputs: Inputs) -> str:
    return "/".join(inline(inputs[key]) for key in ("stream", "consumer") if key in inputs)


class JetStreamKind(Kind):
    is_bookkeeping = False
    takes_consent = True
    wiring = (*Kind.wiring, "streamId", "adopt")
    options: ClassVar = {"delete_before_replace": True}
    limits: ClassVar[tuple[str, ...]]
    """The fields that drop messages when they are lowered."""

    @property
    def loss_noun(self) -> str:
        return self.noun

    def planned(self, site: Site, holds: Inputs, config: Config, adopt: bool | str, **entry: Any) -> Planned:
        """`holds` names it. A switch that is off is left out of the state."""
        inputs = {
            key: value
            for key, value in (site.context | holds | {"adopt": adopt}).items()
            if value and key != "isExternal"
        }
        inputs |= {"config": config} | entry.pop("wiring", {})
        return Planned(self, key_of(holds), inputs, holds=holds, adopts=bool(adopt), **entry)

    def adopting(self, entry: Planned) -> Planned:
        return replace(entry, inputs={"adopt": True} | entry.inputs, adopts=True)

    def output(self, entry: Planned) -> tuple[str, Inputs]:
        """Its name and its value among the component's outputs, under the plural of its noun."""
        raise NotImplementedError

    def fixed_fields(self, was: Config, target: Config) -> tuple[str, ...]:
        """The changed fields that not even the newest server can change in place."""
        raise NotImplementedError

    def narrowings(self, change: Change, was: Config, target: Config) -> Iterator[str]:
        for limit in self.limits:
            if target.get(limit, 0) > 0 and not 0 < was.get(limit, 0) <= target[limit]:
                yield f"lowers {config_key(limit)} to {change.inputs['config'][limit]}"

    def name_of(self, inputs: Inputs) -> str:
        return key_of(inputs)

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (0, change.name)

    def foreseen(self, change: Change) -> Change:
        return replace(change, forced_by=self._forced_by(change))

    def _forced_by(self, change: Change) -> list[str]:
        with suppress(KeyError, AttributeError, ValueError):  # the engine has blanked a part
            was, target = (to_wire(inputs["config"]) for inputs in (change.live or {}, change.wanted or {}))
            return list(map(config_key, self.fixed_fields(was, target)))
        return []

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        if change.live and change.action == "update":
            for what in self.narrowings(change, to_wire(change.live["config"]), to_wire(change.inputs["config"])):
                yield Loss(change.name, f"{what} on {change.title}, which may drop messages")

    def cause(self, change: Change) -> str:
        if change.action == "delete":
            return super().cause(change)
        fields = [name for name in change.forced_by if name != "config"] or self._forced_by(change)
        fields = fields or list(dict.fromkeys(map(_setting, _settings([*change.changed, *change.drifted]))))
        return f"forced by {', '.join(fields) or 'its live settings'}"

    def removal(self, change: Change, preview: Preview) -> Effect:
        if change.action == "delete":
            staying = [each for each in _on_its_stream(change, preview) if each.wanted]
            if successor := next((each for each in staying if each.name == change.name), None):
                return change.effect(f"moves {change.title} to {successor.component}, with all it holds")
            # A stream that is no longer ours stays for as long as a consumer of ours reads it.
            if change.inputs.get("keepOnDelete") or (staying and "consumer" not in change.inputs):
                return change.effect(f"stops managing {change.title}, which stays on the server")
        effect = super().removal(change, preview)
        if preview.base is None:
            return effect
        return replace(effect, text=f"{effect.text}, with any messages that it holds", loses_data=True)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action == "create":
            is_moved = any(each.name == change.name for each in _on_its_stream(change, preview) if not each.wanted)
            subjects = dig(change.inputs, "config", "subjects") or dig(change.inputs, "config", "filter_subjects")
            if not (is_moved or change.is_drift):
                reason = ", ".join(map(inline, subjects)) if isinstance(subjects, list) else ""
                yield change.effect(f"creates {change.title}", reason)
        elif change.action == "update" and (fields := _settings(list(change.changed))):
            edits = (f"{_setting(field)} {_value(field.old)} → {_value(field.new)}" for field in fields)
            yield change.effect(f"changes {change.title}: {', '.join(edits)}")


def _on_its_stream(change: Change, preview: Preview) -> list[Change]:
    url = inline(dig(change.inputs, "server", "url"))
    namesakes = preview.by_input("stream").get(inline(change.inputs["stream"]), ())
    return [each for each in namesakes if inline(dig(each.inputs, "server", "url")) == url]


def _settings(fields: list[FieldChange]) -> list[FieldChange]:
    return [field for field in fields if field.is_under("config") and len(field.path) > 1]


def _setting(field: FieldChange) -> str:
    return config_key(field.path[1].removeprefix("."))


def _value(value: object) -> str:
    return "default" if value is None else inline(value)
