"""The Topic and ConsumerGroup kinds: what Pulumi stores of them, and how a review words their changes.

A ConsumerGroup is one group's position on one topic, as a NATS consumer belongs to one stream.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from eventstack.broker.kafka.settings import lossy_changes
from eventstack.broker.kafka.spec import in_config_terms
from eventstack.model.differences import dig, inline
from eventstack.model.kind import Change, Effect, Inputs, Kind, Planned, Preview
from eventstack.model.loss import Loss
from eventstack.model.owner import Owner
from eventstack.model.problems import counted
from eventstack.model.properties import Properties

_OUTPUTS = ("topicId", "isMarked")


class TopicConfig(Properties):
    """Has only what is declared. The rest is not managed."""

    partitions: int | None = None
    replicas: int | None = None
    settings: Mapping[str, str] = {}
    """These have Kafka's names and units."""


class KafkaProperties(Properties):
    """The properties of a Topic or a ConsumerGroup. The guard's records lack `config` and the outputs."""

    server: Inputs
    owner: Owner
    """The environment's mark."""
    component: str
    topic: str
    group: str | None = None
    adopt: bool | str = False
    """A string names the environment that it may be taken from."""
    expendable: bool = False
    keep_on_delete: bool = False
    is_inherited: bool = False
    """Its pods ran before Eventstack managed Kafka, so it may exist without a mark, or be out of our reach."""
    is_external: bool = False
    """The topic is someone else's, and only has to exist."""
    is_managed: bool = True
    """Only a component's context has this. It is false where only the pods' variables are set."""
    published: Sequence[str] = ()
    """Only a component's context has this too. It lists the topics that the component publishes to."""
    address: str | None
    """Identifies the cluster that it was on. Only the guard's records have this."""

    config: TopicConfig = TopicConfig()
    """Only a topic has this, and only a group has the rest of the inputs."""
    reader: str
    """The config's name for the group, which may lack the stack's name."""
    module: str | None = None
    """The label of the pods that read. It is None if they run elsewhere."""
    namespace: str
    cluster: Inputs | None = None
    is_stopped: bool = False
    """Its module or its stack is disabled."""
    starts_at_end: bool = False
    former_group: str | None = None
    """A new group starts where this one is, if that has a position."""

    topic_id: str | None = None
    """An output. It is None for as long as Kafka has been out of reach."""
    is_marked: bool = False
    """An output. What is external or inherited may only be used, and then has no mark of ours."""

    @property
    def key(self) -> str:
        """Returns `topic` or `topic/group`."""
        return "/".join(inline(self[key]) for key in ("topic", "group") if key in self)

    @property
    def title(self) -> str:
        return f"the group {self.group} on {self.topic}" if self.group else f"the topic {self.topic}"

    def inputs_only(self) -> Inputs:
        return {key: value for key, value in self.items() if key not in _OUTPUTS}


class KafkaKind(Kind):
    is_bookkeeping = False
    takes_consent = True
    locating_keys = ("server", "topic", "group", "isInherited", "isExternal", "adopt")
    hidden_inputs = (*Kind.hidden_inputs, "adopt", "isInherited", "reader", "module", "namespace", "formerGroup")

    @property
    def loss_noun(self) -> str:
        return self.noun

    def with_adopt(self, entry: Planned) -> Planned:
        return replace(entry, inputs={"adopt": True} | entry.inputs, adopts=True)

    def name_of(self, inputs: Inputs) -> str:
        return KafkaProperties(inputs).key

    def sort_key(self, change: Change) -> tuple[Any, ...]:
        return (0, change.name)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action != "create" or change.is_drift or _counterpart(change, preview):
            return
        if change.inputs.get("isExternal"):
            yield change.effect(f"uses {change.title}", "it is someone else's")
        elif change.inputs.get("isInherited"):
            yield change.effect(f"creates {change.title}, unless it exists")
        else:
            count = dig(change.inputs, "config", "partitions")
            yield change.effect(f"creates {change.title}", counted(count, "partition") if type(count) is int else "")

    def removal(self, change: Change, preview: Preview) -> Effect:
        if change.action == "delete":
            if successor := _counterpart(change, preview):
                return change.effect(f"moves {change.title} to {successor.component}, with all it holds")
            topic_stays = any(each.wanted for each in preview.by_input("topic")[inline(change.inputs["topic"])])
            is_kept = change.inputs.get("keepOnDelete") and not (topic_stays and "group" in change.inputs)
            if is_kept or change.inputs.get("isExternal"):
                return change.effect(f"stops managing {change.title}, which stays on Kafka")
        effect = super().removal(change, preview)
        if preview.base is None:
            return effect
        held = "has yet to read" if "group" in change.inputs else "holds"
        return replace(effect, text=f"{effect.text}, with any records that it {held}", loses_data=True)


class TopicKind(KafkaKind):
    def settings(self, entry: Planned) -> Inputs | None:
        props = KafkaProperties(entry.inputs)
        return None if props.is_external else {"name": entry.name, "config": dict(props.config)}

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        yield from super().effects(change, preview)
        if change.action != "update":
            return
        if change.inputs.get("isExternal") and not dig(change.recorded, "isExternal"):
            yield change.effect(f"stops managing {change.title}, which stays on Kafka")
            return
        if edits := list(_edits(_config(change.recorded or change.live), _config(change.wanted))):
            yield change.effect(f"changes {change.title}: {', '.join(edits)}")
        was, wanted = _config(change.live).partitions, _config(change.wanted).partitions
        if isinstance(was, int) and isinstance(wanted, int) and wanted < was:
            effect = change.effect(f"replaces {change.title}", "Kafka cannot remove partitions", destructive=True)
            yield replace(effect, tally=("replaces", self.noun, change.name))

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        if not (change.live and change.action == "update") or change.inputs.get("isExternal"):
            return
        old, new = (_address(inputs) for inputs in (change.live, change.wanted))
        if old != new:
            effect = f"gives {change.title} another address; if that is another cluster, its records stay behind"
            yield Loss(change.name, effect)
        was, wanted = _config(change.live), _config(change.wanted)
        with suppress(TypeError, ValueError):  # The engine has blanked a part, or Kafka will refuse the value.
            if was.partitions and wanted.partitions and wanted.partitions < was.partitions:
                yield Loss(change.name, f"replaces {change.title}, with any records that it holds")
            for each in lossy_changes(was.settings, wanted.settings):
                yield Loss(change.name, f"{each.text} on {change.title}, which may drop records")

    def advice_if_deleted(self, change: Change, preview: Preview) -> str:
        return "Restore it, or run `pulumi up` to make it again, empty."


class GroupKind(KafkaKind):
    @property
    def noun(self) -> str:
        return "group"

    def settings(self, entry: Planned) -> Inputs:
        props = KafkaProperties(entry.inputs)
        return {"topic": props.topic, "name": props.group, "config": {"start": "end" if props.starts_at_end else "all"}}

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        yield from super().effects(change, preview)
        props = KafkaProperties(change.inputs)
        if change.action == "create" and props.module and not (props.is_stopped or change.is_drift):
            others = preview.by_input("group").get(inline(props.group), ())
            if any(each.live and each.inputs["topic"] != props.topic for each in others):
                yield change.effect(f"stops the pods of the group {props.group} while it gets its new offsets")
        topics = (each for each in preview.by_input("topic").get(inline(props.topic), ()) if each.kind == TOPIC_KIND)
        for each in topics if props.module and change.live and not props.is_stopped else ():
            is_resized = _config(each.wanted).partitions not in (None, _config(each.live).partitions)
            if each.action == "update" and is_resized and _address(each.inputs) == _address(change.inputs):
                yield change.effect(f"stops the pods of {props.module} while {each.title} gets its new partitions")
        if dig(change.wanted, "isStopped") and not dig(change.recorded, "isStopped"):
            yield change.effect(f"keeps the position of {change.title}", "its module is disabled")

    def advice_if_deleted(self, change: Change, preview: Preview) -> str:
        return "Set its position with `eventstack replay`, or run `pulumi up` to return to the last one recorded."


TOPIC_KIND = TopicKind("Topic")
GROUP_KIND = GroupKind("ConsumerGroup")


def _config(inputs: Inputs | None) -> TopicConfig:
    config = dig(inputs, "config")
    return TopicConfig(config if isinstance(config, dict) else {})


def _address(inputs: Inputs | None) -> str:
    return inline(dig(inputs, "server", "url")).partition("?")[0]


def _counterpart(change: Change, preview: Preview) -> Change | None:
    """Returns the other half of a move between two components."""
    same_topic = preview.by_input("topic").get(inline(change.inputs["topic"]), ())
    same = (each for each in same_topic if each.name == change.name and each.kind == change.kind)
    halves = (each for each in same if bool(each.wanted) != bool(change.wanted))
    return next((each for each in halves if _address(each.inputs) == _address(change.inputs)), None)


def _edits(was: TopicConfig, wanted: TopicConfig) -> Iterator[str]:
    for key in ("partitions", "replicas"):
        if wanted.get(key) not in (None, was.get(key)):
            yield f"{key} {inline(was.get(key, 'default'))} → {inline(wanted[key])}"
    for key in sorted({*was.settings, *wanted.settings}):
        old, new = (inline(each.settings.get(key, "default")) for each in (was, wanted))
        if old != new:
            (name, before), (other, after) = in_config_terms(key, old), in_config_terms(key, new)
            yield f"{other if name == key else name} {before} → {after}"
