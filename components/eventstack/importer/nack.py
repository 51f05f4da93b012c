"""NACK's objects in JetStream's own form, with the defaults that its CRDs give them."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic.alias_generators import to_snake

from eventstack.broker.nats.buckets import BucketSpec, bucket_config, stream_names_of_bucket
from eventstack.broker.nats.fields import CONSUMER, STREAM, to_wire
from eventstack.importer.inputs import Found
from eventstack.importer.report import Report
from eventstack.importer.result import Config
from eventstack.importer.shapes import mistakes
from eventstack.importer.streams import Stream
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.problems import InvalidError, format_path
from eventstack.model.units import nanoseconds

GROUP = "jetstream.nats.io/"

_ABOUT_THE_CONNECTION = ("account", "creds", "nkey", "servers", "tls", "tlsFirst", "jsDomain")
_ABOUT_THE_OBJECT = ("name", "bucket", "streamName", "durableName", "preventDelete", "preventUpdate")
_RENAMED = {
    "replicas": "num_replicas",
    "discardPerSubject": "discard_new_per_subject",
    "allowRollup": "allow_rollup_hdrs",
    "firstSequence": "first_seq",
    "allowAtomicPublish": "allow_atomic",
    "heartbeatInterval": "idle_heartbeat",
    "maxRequestBatch": "max_batch",
    "maxRequestExpires": "max_expires",
    "maxRequestMaxBytes": "max_bytes",
    "pinnedTtl": "priority_timeout",
    "ttl": "max_age",
    "history": "max_msgs_per_subject",
    "maxValueSize": "max_msg_size",
    "limitMarkerTtl": "subject_delete_marker_ttl",
    "source": "src",
    "destination": "dest",
}
_NOT_THE_SERVERS = {"Stream": {"storage": "memory"}, "Consumer": {"ackPolicy": "none", "ackWait": "1ns"}}
_IN_NANOSECONDS = ("subject_delete_marker_ttl", "priority_timeout", "inactive_threshold")
_IN_A_SECRET = {"secret": {"name!": str}}
_ACCOUNT = {"servers": [str], **dict.fromkeys(("creds", "nkey", "token", "user", "tls"), _IN_A_SECRET)}
_COMMON = {"servers": [str], "account": str, "jsDomain": str, "metadata": {"*": str}, "mirror": dict, "sources": [dict]}
_COMMON |= dict.fromkeys(("maxAge", "ttl", "duplicateWindow", "ackWait", "deliverPolicy", "filterSubject"), str)
_COMMON |= {"subjects": [str], "filterSubjects": [str], "backoff": [str]}
_COMMON |= dict.fromkeys(("maxBytes", "maxMsgSize", "maxValueSize", "maxRequestMaxBytes"), int)
_COMMON |= dict.fromkeys(("heartbeatInterval", "maxRequestExpires", "inactiveThreshold"), str)
_SHAPES = {
    "Stream": _COMMON | {"name!": str},
    "Consumer": _COMMON | {"streamName!": str, "durableName!": str},
    "KeyValue": _COMMON | {"bucket!": str},
    "ObjectStore": _COMMON | {"bucket!": str},
    "Account": _ACCOUNT,
}


def is_readable(found: Found, report: Report) -> bool:
    if found.kind not in _SHAPES:
        report.gap(found.place, "this kind has no equivalent", found.kind)
        return False
    wrong = list(mistakes(found.manifest, {"spec!": _SHAPES[found.kind]}, ()))
    for path, mistake in wrong:
        report.error(f"{found.place}: {format_path(path)}", mistake.cause, mistake.fix)
    return not wrong


def connection_of(found: Found, accounts: Mapping[tuple[str | None, str], Found], report: Report) -> Config:
    """Without a `url` where the object leaves the server to NACK's own flags."""
    spec = found.manifest["spec"]
    login: Config = {}
    if name := spec.get("account"):
        if account := accounts.get((found.namespace, name)):
            login = _login(account)
        else:
            report.gap(found.place, f"its Account `{name}` is not in the input", f"{found.kind}.account")
    for key in (key for key in ("creds", "nkey", "tls") if spec.get(key)):
        report.note(found.place, f"`spec.{key}` names files in NACK's pod. Give the broker `{key}` yourself.")
    if spec.get("tlsFirst"):
        login["tls"] = login.get("tls", {}) | {"handshakeFirst": True}
    return login | non_empty(url=_url(spec.get("servers", [])), domain=spec.get("jsDomain") or None)


def _url(servers: list[str]) -> str | None:
    return ",".join(each if "://" in each else f"nats://{each}" for each in servers) or None


def _login(account: Found) -> Config:
    spec = account.manifest["spec"]

    def secret(group: str, key: str) -> Config | None:
        name, entry = dig(spec, group, "secret", "name"), dig(spec, group, key)
        return non_empty(secret=name, key=entry, namespace=account.namespace) if name and entry else None

    tls = non_empty(
        **{key: secret("tls", key) for key in ("ca", "cert", "key")}, handshakeFirst=spec.get("tlsFirst") or None
    )
    return non_empty(
        url=_url(spec.get("servers", [])),
        creds=secret("creds", "file"),
        nkey=secret("nkey", "seed"),
        token=secret("token", "token"),
        username=secret("user", "user"),
        password=secret("user", "password"),
        tls=tls,
    )


def add_to(streams: dict[str, Stream], found: Found, report: Report) -> None:
    spec = _NOT_THE_SERVERS.get(found.kind, {}) | found.manifest["spec"]
    fields = CONSUMER if found.kind == "Consumer" else STREAM
    try:
        wire = to_wire(
            _fields({k: v for k, v in spec.items() if k not in (*_ABOUT_THE_CONNECTION, *_ABOUT_THE_OBJECT)})
        )
        fields.differing(wire, wire, wire)  # reads the times
    except (TypeError, ValueError) as error:
        cause = error.cause if isinstance(error, InvalidError) else "this is not a time"
        report.error(found.place, f"one of its durations or times is wrong: {cause}", "Correct it in the input.")
        return
    for key in [key for key in wire if key not in fields.since]:
        written = next(each for each in spec if _RENAMED.get(each, to_snake(each)) == key)
        report.gap(found.place, f"the field `spec.{written}` has no equivalent", f"{found.kind}.{written}")
        del wire[key]
    if spec.get("preventUpdate"):
        report.note(found.place, "with `preventUpdate` the server may have other settings. Import them with `--nats`.")
    if found.kind == "Consumer":
        if spec["ackWait"] == "1ns" and spec["ackPolicy"] != "none" and not spec.get("backoff"):
            report.note(found.place, "NACK's default for `ackWait` is 1ns, which is kept. You may want a longer one.")
        stream = streams.setdefault(spec["streamName"], Stream(None))
        stream.consumers[spec["durableName"]] = wire
        return
    name = spec.get("name", "")
    if found.kind != "Stream":
        is_store = found.kind == "ObjectStore"
        kind: Literal["keyValue", "objectStore"] = "objectStore" if is_store else "keyValue"
        name = stream_names_of_bucket(spec["bucket"])[is_store]
        wire = bucket_config(spec["bucket"], BucketSpec(type=kind)) | wire
        if wire.keys() & {"mirror", "sources"}:
            cause = "a bucket that copies another can only be read from the server, with `--nats`"
            report.gap(found.place, cause, f"{found.kind}/{found.name}")
            return
        wire |= {"allow_msg_ttl": True} if "subject_delete_marker_ttl" in wire else {}
    elif not wire.keys() & {"mirror", "sources"}:
        wire.setdefault("subjects", [name])
    stream = streams.setdefault(name, Stream(None))
    stream.wire, stream.is_kept = wire, bool(spec.get("preventDelete"))


def _fields(spec: Config) -> Config:
    """Without what is empty or zero, which NACK does not send."""
    wire = {_RENAMED.get(key, to_snake(key)): _value(key, value) for key, value in spec.items() if value}
    if external := non_empty(
        api=wire.pop("external_api_prefix", None), deliver=wire.pop("external_deliver_prefix", None)
    ):
        wire["external"] = external
    if "name" not in wire and "filter_subject" in wire:
        wire["filter_subjects"] = [wire.pop("filter_subject")]
    return wire | {key: nanoseconds(wire[key]) for key in _IN_NANOSECONDS if isinstance(wire.get(key), str)}


def _value(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_value(key, item) for item in value]
    if isinstance(value, dict) and key != "metadata":
        return _fields(value)
    if key == "deliverPolicy":
        return to_snake(value)
    return "s2" if key == "compression" and value is True else value
