"""The Bucket kind. A key-value bucket or object store is a stream with the name and settings that clients expect."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator
from pydantic.alias_generators import to_camel

from eventstack.broker.connection import Destination
from eventstack.broker.nats.fields import STREAM, Config, config_key
from eventstack.broker.nats.settings import (
    Adopt,
    Description,
    Metadata,
    Placement,
    Replicas,
    StreamSettings,
    declared_config,
)
from eventstack.broker.nats.streams import StreamKind
from eventstack.broker.nats.subjects import NoPlaceholders
from eventstack.broker.nats.validation import stream_mistakes
from eventstack.model.differences import inline
from eventstack.model.kind import Box, Change, Effect, Inputs, Planned, Preview
from eventstack.model.loss import Loss
from eventstack.model.problems import Findings, InvalidError
from eventstack.model.spec import Spec, satisfying
from eventstack.model.units import Duration, Size

_STREAM_PREFIXES = {"keyValue": "KV_", "objectStore": "OBJ_"}
_BUCKET_KEYS = {"maxAge": "ttl", "maxMsgsPerSubject": "history", "maxMsgSize": "maxValueSize"}

BucketName = Annotated[
    str,
    NoPlaceholders,
    satisfying(re.compile(r"[-a-zA-Z0-9_]{1,250}").fullmatch, "a bucket's name", "Use letters, digits, `_` and `-`."),
]


class BucketSpec(Spec):
    type: Literal["keyValue", "objectStore"] = Field(
        default="keyValue", description="Another type makes another bucket."
    )
    description: Description | None = Field(default=None, description="Text for people.")
    ttl: Duration | None = Field(default=None, description="How long a value or an object is kept.")
    history: Annotated[int, Field(strict=True, ge=1, le=64)] = Field(
        default=1, description="The values kept for each key."
    )
    max_bytes: Size | None = Field(default=None, description="The most that it holds. Beyond that, writes fail.")
    max_value_size: Size | None = Field(default=None, description="The largest value of a key.")
    storage: Literal["file", "memory"] | None = Field(default=None, description="Where it is kept. It cannot change.")
    replicas: Replicas | None = Field(
        default=None, description="Copies. By default the URL's `replicas`, or 3 for a new one on a cluster."
    )
    compression: Literal["none", "s2"] | None = Field(default=None, description="Compression on disk.")
    allow_direct: StrictBool | None = Field(
        default=None, description="Lets any replica answer a read. It is on by default, as in most clients."
    )
    allow_msg_ttl: StrictBool | None = Field(default=None, description="Lets a key have a lifetime of its own.")
    placement: Placement | None = Field(default=None, description="Which servers hold it.")
    metadata: Metadata | None = Field(default=None, description="Keys and values for your own use.")
    keep_on_delete: StrictBool = Field(default=False, description="Leaves it on the server when it is removed.")
    adopt: Adopt = Field(default=False, description="`project/stack` takes it from that Pulumi stack.")

    @model_validator(mode="after")
    def _check_keys_of_type(self) -> Self:
        if self.type == "objectStore" and (keys := sorted(self.model_fields_set & {"history", "max_value_size"})):
            raise InvalidError(f"an object store has no `{to_camel(keys[0])}`", "Remove it.")
        return self


def stream_names_of_bucket(bucket: str) -> list[str]:
    """Returns the name of its stream as a key-value bucket, and as an object store."""
    return [prefix + bucket for prefix in _STREAM_PREFIXES.values()]


def bucket_name_of(stream: str) -> str:
    return stream.partition("_")[2]


def is_object_store(stream: str) -> bool:
    return stream.startswith(_STREAM_PREFIXES["objectStore"])


def in_bucket_terms(text: str) -> str:
    """Rewrites a sentence about a stream with a bucket's config keys, and with values in place of messages."""
    text = re.sub(r"(?<![-\w])max(Age|MsgsPerSubject|MsgSize)\b", lambda key: _BUCKET_KEYS[key[0]], text)
    return re.sub(r"(?<= )message(?=s?($| that| stay))", "value", text)


class BucketKind(StreamKind):
    def name_of(self, inputs: Inputs) -> str:
        return bucket_name_of(inline(inputs.get("stream")))

    def output(self, entry: Planned) -> tuple[str, Inputs]:
        kind = "objectStore" if is_object_store(entry.name) else "keyValue"
        return bucket_name_of(entry.name), {"type": kind, "stream": entry.name}

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        kind = "object store" if is_object_store(inline(change.inputs["stream"])) else "key-value"
        for effect in super().effects(change, preview):
            yield replace(effect, text=in_bucket_terms(effect.text), reason=effect.reason and kind)

    def removal(self, change: Change, preview: Preview) -> Effect:
        effect = super().removal(change, preview)
        return replace(effect, text=in_bucket_terms(effect.text))

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        return (replace(loss, effect=in_bucket_terms(loss.effect)) for loss in super().possible_losses(change))


BUCKET_KIND = BucketKind("Bucket")


def bucket_config(name: str, spec: BucketSpec) -> Config:
    """Returns the fields that make a stream a bucket."""
    config: Config = {"subjects": [f"$O.{name}.C.>", f"$O.{name}.M.>"]}
    if spec.type == "keyValue":
        config = {"subjects": [f"$KV.{name}.>"], "max_msgs_per_subject": spec.history, "deny_delete": True}
    return config | {"retention": "limits", "discard": "new", "allow_rollup_hdrs": True, "allow_direct": True}


def plan_bucket(destination: Destination, name: str, spec: BucketSpec, findings: Findings) -> Planned:
    stream = _STREAM_PREFIXES[spec.type] + name
    config = bucket_config(name, spec)
    if destination.replicas is not None:
        config["num_replicas"] = destination.replicas
    shared = {key: value for key, value in spec if key in StreamSettings.model_fields}
    settings = StreamSettings(**shared, max_age=spec.ttl, max_msg_size=spec.max_value_size)
    config |= declared_config(settings, STREAM, findings)
    for field, cause, fix in stream_mistakes(stream, config):
        findings.at(in_bucket_terms(config_key(field))).error(cause, fix)
    inventory_item = {"stream": stream, "keepOnDelete": spec.keep_on_delete}
    graph_parts, groups = (Box("stream", stream, (name, "bucket")),), (destination.account.stream_group(stream),)
    return BUCKET_KIND.plan_entry(
        destination, inventory_item, config, spec.adopt, graph_parts=graph_parts, groups=groups
    )
