"""The provider of a bucket: a stream's, which counts keys or objects."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import replace

from eventstack.broker.nats.buckets import bucket_name_of, in_bucket_terms, is_object_store
from eventstack.broker.nats.converging import Change
from eventstack.broker.nats.stream.handler import StreamHandler
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Live
from eventstack.model.handler import Props
from eventstack.model.loss import Loss
from eventstack.model.wording import counted

_MOST_READ = 200
"""A deleted key leaves a marker, which only reading it tells from a value."""
_MARKER = re.compile(rb"^(KV-Operation: ?(DEL|PURGE)|Nats-Marker-Reason:)", re.MULTILINE)


class BucketHandler(StreamHandler):
    noun = "bucket"

    def called(self, key: str) -> str:
        return bucket_name_of(key)

    def amount(self, jetstream: JetStream, live: Live) -> str:
        return _objects(jetstream, live) if is_object_store(live.stream) else _keys(jetstream, live)

    def losses(self, olds: Props, props: Props, change: Change) -> Iterator[Loss]:
        for loss in super().losses(olds, props, change):
            effect = in_bucket_terms(loss.effect)
            if is_object_store(props["stream"]):  # an object is many messages, and broken without any one
                effect = re.sub("dropping .*", "dropping objects or parts of them", effect)
            yield replace(loss, effect=effect)


def _keys(jetstream: JetStream, live: Live) -> str:
    if (subjects := live.info["state"].get("num_subjects", 0)) > _MOST_READ:
        return f"up to {counted(subjects, 'key')}"
    counts = jetstream.subject_counts(live.stream, ">")
    deleted = [subject for subject in counts if _MARKER.search(_last(jetstream, live, subject, "hdrs"))]
    present, remembered = len(counts) - len(deleted), sum(counts[subject] > 1 for subject in deleted)
    if remembered:
        return f"{counted(present, 'key')} and the history of {counted(remembered, 'deleted key')}"
    return counted(present, "key") if present else ""


def _objects(jetstream: JetStream, live: Live) -> str:
    subjects = jetstream.subject_counts(live.stream, f"$O.{bucket_name_of(live.stream)}.M.>")
    if len(subjects) > _MOST_READ:
        return f"up to {counted(len(subjects), 'object')}"
    present = sum(not json.loads(_last(jetstream, live, each, "data") or "{}").get("deleted") for each in subjects)
    if present:
        return counted(present, "object")
    return "an unfinished upload" if live.messages > sum(subjects.values()) else ""


def _last(jetstream: JetStream, live: Live, subject: str, part: str) -> bytes:
    """Empty for one that has gone meanwhile."""
    answer = jetstream.look_up(f"STREAM.MSG.GET.{live.stream}", {"last_by_subj": subject})
    return base64.b64decode(answer["message"].get(part, "")) if answer else b""
