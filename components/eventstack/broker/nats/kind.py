"""The properties and the descriptions of changes that streams and consumers share. NATS calls both assets."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from eventstack.broker.connection import Destination
from eventstack.broker.nats.fields import Config, config_key, to_wire
from eventstack.model.differences import FieldChange, dig, inline
from eventstack.model.kind import Change, Effect, Inputs, Kind, Planned, Preview
from eventstack.model.loss import Loss
from eventstack.model.owner import Owner
from eventstack.model.properties import Properties, stored_as


class AssetProperties(Properties):
    """The properties of a Stream, Bucket, DeadLetterCopy or Consumer.

    The guard records only what finds the asset again, so its records have no `config` and no outputs.
    """

    server: Inputs
    owner: Owner
    """The environment's mark: the Pulumi organization, project and stack."""
    component: str
    stream: str
    consumer: str | None = None
    config: Config
    """The fields that we manage, under the API's names and in human units."""
    adopt: bool | str = False
    """A string names the environment that the asset may be taken from."""
    keep_on_delete: bool = False
    expendable: bool = False
    is_external: bool = False
    """Whether someone else manages a consumer's stream. Only the guard's records have this."""
    address: str | None
    """Identifies the server that the asset was on. Only the guard's records have this."""
    dead_letters: dict[str, str] | None = None
    """Names the `stream` with a consumer's advisories, and the one with the `bodies` of its dead letters."""
    starts_later: bool = False
    """Whether a new consumer skips what its stream holds. Only the guard's records have this, and the next two."""
    moves_to: Sequence[str] = ()
    """The keys of those that have taken the subjects of a removed asset."""
    since: int | None = None
    """Those on a removed consumer's own stream get every message after this number."""

    instance_id: str = stored_as("claim")
    """An output: the random id in the asset's mark, which tells this resource from any other with the same name."""
    created: str
    """An output: when the server says that it created the asset."""
    interim: Sequence[str] = ()
    """An output: the subjects that were written beside the declared ones, until the old pods' events are read."""

    @property
    def key(self) -> str:
        """Returns `stream` or `stream/consumer`."""
        return "/".join(inline(self[key]) for key in ("stream", "consumer") if key in self)

    @property
    def subject_field(self) -> str:
        return "filter_subjects" if self.consumer else "subjects"

    @property
    def subjects(self) -> list[str]:
        """Returns what a stream stores or a consumer reads. It is empty in the record of an earlier release."""
        if "config" not in self:
            return list(self.get("subjects", ()))
        return list(self.config[self.subject_field] or ([">"] if self.consumer else []))

    @property
    def reads_managed_stream(self) -> bool:
        """Whether this environment manages the stream that a consumer or a mirror reads."""
        return "streamId" in self

    @property
    def has_outputs(self) -> bool:
        """`check` gets only the old inputs, whereas `diff` and `update` get the old outputs."""
        return "claim" in self

    def inputs_only(self) -> Inputs:
        return {key: value for key, value in self.items() if key not in ("claim", "created", "interim")}


class JetStreamKind(Kind):
    is_bookkeeping = False
    takes_consent = True
    locating_keys = ("server", "stream", "consumer")
    hidden_inputs = (*Kind.hidden_inputs, "streamId", "adopt")
    options: ClassVar = {"delete_before_replace": True}
    lossy_limits: ClassVar[tuple[str, ...]]
    """The fields that drop messages when they are lowered."""

    @property
    def loss_noun(self) -> str:
        return self.noun

    def plan_entry(
        self, destination: Destination, inventory_item: Inputs, config: Config, adopt: bool | str, **options: Any
    ) -> Planned:
        """`inventory_item` names the asset, and `options` are further fields of the entry."""
        settings = destination.context | inventory_item | {"adopt": adopt}
        # A switch that is off is left out of the state.
        inputs = {key: value for key, value in settings.items() if value and key != "isExternal"}
        props = AssetProperties(inputs, config=config)
        # A subject may move, so each asset's step has to know those of the others.
        item = inventory_item | {"subjects": props.subjects}
        item |= {"startsLater": True} if config.get("deliver_policy", "all") != "all" else {}
        return Planned(self, props.key, dict(props), inventory_item=item, adopts=bool(adopt), **options)

    def with_adopt(self, entry: Planned) -> Planned:
        return replace(entry, inputs={"adopt": True} | entry.inputs, adopts=True)

    def output(self, entry: Planned) -> tuple[str, Inputs]:
        """Returns the name and the value under which the component's outputs list the entry."""
        raise NotImplementedError

    def immutable_fields(self, was: Config, target: Config) -> tuple[str, ...]:
        """Returns the changed fields that not even the newest server can change in place."""
        raise NotImplementedError

    def lossy_updates(self, change: Change, was: Config, target: Config) -> Iterator[str]:
        """Describes each update that may drop messages. `was` and `target` are wire configs."""
        for limit in self.lossy_limits:
            if lowered_limit(was, target, limit):
                yield f"lowers {config_key(limit)} to {change.inputs['config'][limit]}"

    def name_of(self, inputs: Inputs) -> str:
        return AssetProperties(inputs).key

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (0, change.name)

    def predict_replacement(self, change: Change) -> Change:
        return replace(change, forced_by=self._replacing_keys(change))

    def _replacing_keys(self, change: Change) -> list[str]:
        with suppress(KeyError, AttributeError, ValueError):  # the engine has blanked a part
            was, target = (to_wire(inputs["config"]) for inputs in (change.live or {}, change.wanted or {}))
            return list(map(config_key, self.immutable_fields(was, target)))
        return []

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        if change.live and change.action == "update":
            for what in self.lossy_updates(change, to_wire(change.live["config"]), to_wire(change.inputs["config"])):
                yield Loss(change.name, f"{what} on {change.title}, which may drop messages")

    def advice_if_deleted(self, change: Change, preview: Preview) -> str:
        """A memory stream leaves nothing to restore, and a work queue keeps just what its consumer has yet to get."""
        streams = (each for each in _changes_on_same_stream(change, preview) if "consumer" not in each.inputs)
        stream = next(streams, None)
        if stream and stream.was_deleted_outside:
            if dig(stream.inputs, "config", "storage") == "memory":
                return ""
            return "Restore a backup with `eventstack stream restore`, or run `pulumi up` to start again with no data."
        if stream and dig(stream.inputs, "config", "retention") == "workqueue":
            return ""
        return (
            "A consumer's position goes with it, and an interest stream drops its events meanwhile. "
            "Run `pulumi up` to start it again as its `deliverPolicy` says."
        )

    def cause(self, change: Change) -> str:
        if change.action == "delete":
            return super().cause(change)
        fields = [name for name in change.forced_by if name != "config"] or self._replacing_keys(change)
        if not fields:
            differences = _config_changes([*change.changed, *change.drifted])
            fields = list(dict.fromkeys(map(_config_key_of, differences)))
        return f"forced by {', '.join(fields) or 'its live settings'}"

    def removal(self, change: Change, preview: Preview) -> Effect:
        if change.action == "delete":
            staying = [each for each in _changes_on_same_stream(change, preview) if each.wanted]
            if successor := next((each for each in staying if each.name == change.name), None):
                return change.effect(f"moves {change.title} to {successor.component}, with all it holds")
            # A stream that is no longer ours stays if the config calls it external, or a consumer of ours reads it.
            props = AssetProperties.load(change.inputs)
            if props.keep_on_delete or (props.consumer is None and (staying or _is_external(change, preview))):
                return change.effect(f"stops managing {change.title}, which stays on the server")
        effect = super().removal(change, preview)
        if preview.base is None:
            return effect
        return replace(effect, text=f"{effect.text}, with any messages that it holds", loses_data=True)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action == "create":
            leaving = [each.name for each in _changes_on_same_stream(change, preview) if not each.wanted]
            subjects = dig(change.inputs, "config", "subjects") or dig(change.inputs, "config", "filter_subjects")
            if change.name not in leaving and not change.is_drift:
                reason = ", ".join(map(inline, subjects)) if isinstance(subjects, list) else ""
                yield change.effect(f"creates {change.title}", reason)
        elif change.action == "update" and (fields := _config_changes(list(change.changed))):
            yield change.effect(f"changes {change.title}: {', '.join(map(_describe_edit, fields))}")


def lowered_limit(was: Config, target: Config, field: str) -> int | None:
    """Returns the new limit if it is tighter than the old one. Zero and -1 mean that there is no limit."""
    old, new = was.get(field, 0), target.get(field, 0)
    return new if new > 0 and not 0 < old <= new else None


def _changes_on_same_stream(change: Change, preview: Preview) -> list[Change]:
    """Returns the changes to the same stream and to its consumers, in any component."""
    url = inline(dig(change.inputs, "server", "url"))
    same_name = preview.by_input("stream").get(inline(change.inputs["stream"]), ())
    return [each for each in same_name if inline(dig(each.inputs, "server", "url")) == url]


def _is_external(change: Change, preview: Preview) -> bool:
    url = inline(dig(change.inputs, "server", "url"))
    records = (each.wanted for each in preview.resources if each.kind.name == "Publishers" and each.wanted)
    on_server = (record for record in records if inline(dig(record, "server", "url")) == url)
    return any(change.inputs["stream"] in record.get("external", ()) for record in on_server)


def _config_changes(fields: list[FieldChange]) -> list[FieldChange]:
    return [field for field in fields if field.is_under("config") and len(field.path) > 1]


def _config_key_of(field: FieldChange) -> str:
    return config_key(field.path[1].removeprefix("."))


def _describe_edit(field: FieldChange) -> str:
    old, new = ("default" if value is None else inline(value) for value in (field.old, field.new))
    return f"{_config_key_of(field)} {old} → {new}"
