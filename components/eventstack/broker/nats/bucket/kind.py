"""Plans a bucket, which is a stream with the name and the settings that NATS' clients expect."""

import re
from collections.abc import Iterator
from dataclasses import replace

from eventstack.broker.nats.bucket.spec import BucketSpec
from eventstack.broker.nats.fields import STREAM, Config, config_key
from eventstack.broker.nats.jetstream_kind import Site
from eventstack.broker.nats.settings import StreamSettings, declared_config
from eventstack.broker.nats.stream.kind import StreamKind
from eventstack.broker.nats.validation import stream_mistakes
from eventstack.guard.consent import Loss
from eventstack.model.changes import Change, Effect, Preview
from eventstack.model.differences import inline
from eventstack.model.plan import Box, Inputs, Planned
from eventstack.model.problems import Findings

_PREFIXES = {"keyValue": "KV_", "objectStore": "OBJ_"}
_OWN_WORDS = {"maxAge": "ttl", "maxMsgsPerSubject": "history", "maxMsgSize": "maxValueSize"}


def streams_of(bucket: str) -> list[str]:
    """The stream that it is, for each type."""
    return [prefix + bucket for prefix in _PREFIXES.values()]


def bucket_of(stream: str) -> str:
    return stream.partition("_")[2]


def is_object_store(stream: str) -> bool:
    return stream.startswith(_PREFIXES["objectStore"])


def reworded(text: str) -> str:
    """With a bucket's keys in place of a stream's."""
    text = re.sub(r"(?<![-\w])max(Age|MsgsPerSubject|MsgSize)\b", lambda key: _OWN_WORDS[key[0]], text)
    return re.sub(r"(?<= )message(?=s?($| that| stay))", "value", text)


class BucketKind(StreamKind):
    def name_of(self, inputs: Inputs) -> str:
        return bucket_of(inline(inputs.get("stream")))

    def output(self, entry: Planned) -> tuple[str, Inputs]:
        kind = "objectStore" if is_object_store(entry.name) else "keyValue"
        return bucket_of(entry.name), {"type": kind, "stream": entry.name}

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        kind = "object store" if is_object_store(inline(change.inputs["stream"])) else "key-value"
        for effect in super().effects(change, preview):
            yield replace(effect, text=reworded(effect.text), reason=effect.reason and kind)

    def removal(self, change: Change, preview: Preview) -> Effect:
        effect = super().removal(change, preview)
        return replace(effect, text=reworded(effect.text))

    def possible_losses(self, change: Change) -> Iterator[Loss]:
        return (replace(loss, effect=reworded(loss.effect)) for loss in super().possible_losses(change))


KIND = BucketKind("Bucket")


def bucket_config(name: str, spec: BucketSpec) -> Config:
    """What makes a stream a bucket."""
    config: Config = {"subjects": [f"$O.{name}.C.>", f"$O.{name}.M.>"]}
    if spec.type == "keyValue":
        config = {"subjects": [f"$KV.{name}.>"], "max_msgs_per_subject": spec.history, "deny_delete": True}
    return config | {"retention": "limits", "discard": "new", "allow_rollup_hdrs": True, "allow_direct": True}


def plan_bucket(site: Site, name: str, spec: BucketSpec, findings: Findings) -> Planned:
    stream = _PREFIXES[spec.type] + name
    config = bucket_config(name, spec)
    config |= {} if site.replicas is None else {"num_replicas": site.replicas}
    shared = {key: value for key, value in spec if key in StreamSettings.model_fields}
    settings = StreamSettings(**shared, max_age=spec.ttl, max_msg_size=spec.max_value_size)
    config |= declared_config(settings, STREAM, findings)
    for field, cause, fix in stream_mistakes(stream, config):
        findings.at(reworded(config_key(field))).error(cause, fix)
    holds = {"stream": stream, "keepOnDelete": spec.keep_on_delete}
    shows, groups = (Box("stream", stream, (name, "bucket")),), (site.account.stream_group(stream),)
    return KIND.planned(site, holds, config, spec.adopt, shows=shows, groups=groups)
