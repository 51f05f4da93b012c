"""Streams, consumers and buckets in JetStream's own form, as config."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_camel

from eventstack.broker.nats.buckets import (
    BucketSpec,
    bucket_config,
    bucket_name_of,
    in_bucket_terms,
    stream_names_of_bucket,
)
from eventstack.broker.nats.fields import CONSUMER, STREAM, Fields, config_key, in_human_units, to_wire
from eventstack.broker.spec import ConsumerSpec, StreamSpec
from eventstack.importer.pods import accepted
from eventstack.importer.result import Config
from eventstack.model.differences import inline
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.plan import Plan
from eventstack.model.spec import Spec, config_keys

_NAMES = ("name", "durable_name")
_DAY = 24


@dataclass
class Stream:
    wire: Config | None
    """None for one of which only consumers are known."""
    is_kept: bool = False
    consumers: dict[str, Config] = field(default_factory=dict)


def stores_config(streams: Mapping[str, Stream]) -> Config:
    config: Config = {"streams": {}, "buckets": {}}
    for name, stream in sorted(streams.items()):
        keeping = {"keepOnDelete": True} if stream.is_kept else {}
        consumers = non_empty(consumers={key: _consumer(wire) for key, wire in sorted(stream.consumers.items())})
        if stream.wire is None:
            config["streams"][name] = {"external": True} | consumers
        elif not consumers and (bucket := _bucket(name, stream.wire)) is not None:
            config["buckets"][bucket_name_of(name)] = bucket | keeping
        else:
            config["streams"][name] = (
                _settings(StreamSpec, STREAM, stream.wire, {"subjects": [name]}) | keeping | consumers
            )
    return non_empty(**config)


def _consumer(wire: Config) -> Config:
    if wire.get("backoff"):  # the server copies its first entry there
        wire = {key: value for key, value in wire.items() if key != "ack_wait"}
    return _settings(ConsumerSpec, CONSUMER, wire, {"ack_policy": "explicit"})


def _settings(model: type[Spec], fields: Fields, wire: Config, ours: Config) -> Config:
    """The fields that differ from what we and the server make of their absence. Those without a key go in `extra`."""
    base = ours | {"max_age": wire.get("max_age")}
    keys = [key for key in dict.fromkeys((*ours, *wire)) if key not in _NAMES]
    differing = fields.differing(wire, base, keys) + (["max_age"] if wire.get("max_age") else [])
    own = {key: wire.get(key) or fields.defaults.get(key) for key in keys if key in differing}
    known, human = config_keys(model), in_human_units(non_empty(**own))
    config = {config_key(key): _camel(key, value) for key, value in human.items() if config_key(key) in known}
    return config | non_empty(extra={key: own[key] for key in human if config_key(key) not in known})


def _camel(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_camel(key, item) for item in value]
    if isinstance(value, dict) and key != "metadata":
        return {to_camel(name): _camel(name, item) for name, item in value.items() if item}
    is_days = key == "max_age" and value.endswith("h") and int(value[:-1]) % _DAY == 0
    return f"{int(value[:-1]) // _DAY}d" if is_days else value


def _bucket(stream: str, wire: Config) -> Config | None:
    """None unless a bucket's keys can say all of it."""
    name, types = bucket_name_of(stream), ("keyValue", "objectStore")
    kind = dict(zip(stream_names_of_bucket(name), types, strict=True)).get(stream)
    if kind is None:
        return None
    usual = bucket_config(name, BucketSpec(type=kind))
    if STREAM.effective(wire, "num_replicas") == 1:  # with no replica that could answer late, it changes no answer
        wire = wire | {"allow_direct": True}
    if any(key != "max_msgs_per_subject" for key in STREAM.differing(wire, usual, usual)):
        return None
    config = {in_bucket_terms(key): value for key, value in _settings(StreamSpec, STREAM, wire, usual).items()}
    config.pop("allowMsgTtl", None)  # some clients turn it on for every bucket, and it stays on
    config = ({} if kind == types[0] else {"type": kind}) | config
    return config if accepted(BucketSpec, config) == config else None


def stream_changes(streams: Mapping[str, Stream], plan: Plan) -> Iterator[str]:
    """All in which the plan differs from the input."""
    planned = {
        (entry.inputs["stream"], entry.inputs.get("consumer")): to_wire(entry.inputs["config"])
        for entry in plan.resources
        if "stream" in entry.inputs and "config" in entry.inputs
    }
    for name, stream in streams.items():
        for consumer, wire in ((None, stream.wire), *stream.consumers.items()):
            if wire is not None:
                ours, fields = planned[name, consumer], CONSUMER if consumer else STREAM
                keys = (wire.keys() | ours.keys()) - {*_NAMES, *(["ack_wait"] if wire.get("backoff") else [])}
                for key in fields.differing(wire, ours, keys):
                    title = f"{name}/{consumer}" if consumer else name
                    outcome = f"becomes {inline(ours[key])}" if key in ours else "is left to the server"
                    yield f"{title}: {config_key(key)} {outcome}"
