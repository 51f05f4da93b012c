"""Reads streams, consumers and buckets from NACK's objects and from a live server, and writes them as config.

In between they are held as `wire`, the form in which JetStream's API takes and gives their settings.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_camel, to_snake

from eventstack.broker.nats.buckets import (
    BucketSpec,
    bucket_config,
    bucket_name_of,
    in_bucket_terms,
    stream_names_of_bucket,
)
from eventstack.broker.nats.fields import CONSUMER, STREAM, Fields, config_key, in_human_units, to_wire
from eventstack.broker.spec import ConsumerSpec, StreamSpec
from eventstack.importer.inputs import InputObject, shape_errors
from eventstack.importer.output import Config, ImportLog, Vault
from eventstack.importer.pods import valid_keys
from eventstack.model.broker_url import parse_url
from eventstack.model.differences import dig, inline
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.plan import Plan
from eventstack.model.problems import EventstackError, InvalidError, format_path
from eventstack.model.spec import Spec, fields_by_key
from eventstack.model.units import nanoseconds

_NAME_FIELDS = ("name", "durable_name")
_HOURS_PER_DAY = 24
_CONNECTION_KEYS = ("account", "creds", "nkey", "servers", "tls", "tlsFirst", "jsDomain")
_OBJECT_KEYS = ("name", "bucket", "streamName", "durableName", "preventDelete", "preventUpdate")
_WIRE_NAMES = {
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
_NACK_DEFAULTS = {"Stream": {"storage": "memory"}, "Consumer": {"ackPolicy": "none", "ackWait": "1ns"}}
"""NACK's CRDs have these defaults, where the server has others."""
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


@dataclass
class ImportedStream:
    wire: Config | None = None
    """It is None if only the stream's consumers are known."""
    keep_on_delete: bool = False
    consumers: dict[str, Config] = field(default_factory=dict)


@dataclass
class ImportedServer:
    connection: Config = field(repr=False)
    streams: dict[str, ImportedStream] = field(default_factory=dict)


def is_nack_object(found: InputObject) -> bool:
    return str(found.manifest["apiVersion"]).startswith("jetstream.nats.io/")


def read_servers(
    objects: Sequence[InputObject], live: Config | None, vault: Vault, log: ImportLog
) -> list[ImportedServer]:
    """Groups streams by server. `live` reaches NACK's default server, whose settings win over the objects'."""
    objects = [each for each in objects if _is_valid(each, log)]
    accounts = {(each.namespace, each.name): each for each in objects if each.kind == "Account"}
    servers = [ImportedServer(live)] if live else []
    for found in (each for each in objects if each.kind != "Account"):
        connection = _connection_of(found, accounts, log)
        connection = live if live and connection in ({}, {"url": live["url"]}) else connection
        server = next((each for each in servers if each.connection == connection), None)
        if server is None:
            server = ImportedServer(connection)
            servers.append(server)
        _add_nack_object(server.streams, found, log)
    for account in accounts.values():
        log.note(account.place, "it is the login of the broker whose streams name it.")
    if live:
        _read_live(servers[0], log)
    for server in servers:
        login = {key: value for key, value in server.connection.items() if key != "url"}
        server.connection = {"url": _printable_url(server.connection.get("url"), vault, log), **login}
    return servers


def _printable_url(url: str | None, vault: Vault, log: ImportLog) -> str | Config:
    if url is None:
        reference = vault.keep("nats url", None)
        (name,) = reference.values()
        log.note("input", f"NACK's objects do not name their server. Set {name}, or write the broker's `url`.")
        return reference
    try:
        return vault.keep("nats url", url) if parse_url(url).username else url
    except InvalidError as error:
        raise EventstackError(f"the `servers` of NACK's objects: {error}") from None


def _read_live(server: ImportedServer, log: ImportLog) -> None:
    # The client is slow to load, and most imports do not need it.
    from eventstack.clients.nats.access import jetstream_for
    from eventstack.clients.nats.connection import close_connections
    from eventstack.clients.nats.registry import REGISTRY

    try:
        parse_url(server.connection["url"])
    except InvalidError as error:
        raise EventstackError(f"--nats: {error}") from None
    try:
        jetstream = jetstream_for(server.connection)
        for name in jetstream.streams_on(""):
            place = f"{jetstream.name}: Stream/{name}"
            if name == REGISTRY or log.is_skipped(place, ("Stream", f"Stream/{name}")):
                continue
            if not (live := jetstream.stream(name)):
                continue
            if live.owner or name.startswith("$MQTT_"):
                log.note(place, f"left out: it belongs to {live.owner or 'the server'}.")
                continue
            stream = server.streams.setdefault(name, ImportedStream())
            stream.wire = live.config
            for consumer in jetstream.consumers(name):
                place = f"{jetstream.name}: Consumer/{consumer.key}"
                if consumer.owner or consumer.feeds_a_stream or not consumer.config.get("durable_name"):
                    log.note(place, f"left out: it belongs to {consumer.owner or 'the client that made it'}.")
                elif not log.is_skipped(place, ("Consumer", f"Consumer/{consumer.key}")):
                    stream.consumers[str(consumer.consumer)] = consumer.config
    finally:
        close_connections()


def _is_valid(found: InputObject, log: ImportLog) -> bool:
    if found.kind not in _SHAPES:
        log.unsupported(found.place, "this kind has no equivalent", found.kind)
        return False
    errors = list(shape_errors(found.manifest, {"spec!": _SHAPES[found.kind]}))
    for error in errors:
        log.error(f"{found.place}: {format_path(error.path)}", error.cause, error.fix)
    return not errors


def _connection_of(
    found: InputObject, accounts: Mapping[tuple[str | None, str], InputObject], log: ImportLog
) -> Config:
    """Gives no `url` if the object leaves the server to NACK's own flags."""
    spec = found.manifest["spec"]
    login: Config = {}
    if name := spec.get("account"):
        if account := accounts.get((found.namespace, name)):
            login = _login(account)
        else:
            log.unsupported(found.place, f"its Account `{name}` is not in the input", f"{found.kind}.account")
    for key in (key for key in ("creds", "nkey", "tls") if spec.get(key)):
        log.note(found.place, f"`spec.{key}` names files in NACK's pod. Give the broker `{key}` yourself.")
    if spec.get("tlsFirst"):
        login["tls"] = login.get("tls", {}) | {"handshakeFirst": True}
    return login | non_empty(url=_url(spec.get("servers", [])), domain=spec.get("jsDomain") or None)


def _url(servers: list[str]) -> str | None:
    return ",".join(each if "://" in each else f"nats://{each}" for each in servers) or None


def _login(account: InputObject) -> Config:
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


def _add_nack_object(streams: dict[str, ImportedStream], found: InputObject, log: ImportLog) -> None:
    spec = _NACK_DEFAULTS.get(found.kind, {}) | found.manifest["spec"]
    if (wire := _nack_settings(found, spec, log)) is None:
        return
    if spec.get("preventUpdate"):
        log.note(found.place, "with `preventUpdate` the server may have other settings. Import them with `--nats`.")
    if found.kind == "Consumer":
        if spec["ackWait"] == "1ns" and spec["ackPolicy"] != "none" and not spec.get("backoff"):
            log.note(found.place, "NACK's default for `ackWait` is 1ns, which is kept. You may want a longer one.")
        streams.setdefault(spec["streamName"], ImportedStream()).consumers[spec["durableName"]] = wire
        return
    is_copy = bool(wire.keys() & {"mirror", "sources"})
    if found.kind == "Stream":
        name = spec["name"]
        if not is_copy:
            wire.setdefault("subjects", [name])
    elif is_copy:
        cause = "a bucket that copies another can only be read from the server, with `--nats`"
        log.unsupported(found.place, cause, f"{found.kind}/{found.name}")
        return
    else:
        is_store = found.kind == "ObjectStore"
        name = stream_names_of_bucket(spec["bucket"])[is_store]
        wire = bucket_config(spec["bucket"], BucketSpec(type="objectStore" if is_store else "keyValue")) | wire
        if "subject_delete_marker_ttl" in wire:
            wire["allow_msg_ttl"] = True
    stream = streams.setdefault(name, ImportedStream())
    stream.wire, stream.keep_on_delete = wire, bool(spec.get("preventDelete"))


def _nack_settings(found: InputObject, spec: Config, log: ImportLog) -> Config | None:
    fields = CONSUMER if found.kind == "Consumer" else STREAM
    settings = {key: value for key, value in spec.items() if key not in (*_CONNECTION_KEYS, *_OBJECT_KEYS)}
    try:
        wire = to_wire(_wire_fields(settings))
        fields.differing(wire, wire, wire)  # Comparing parses the times, so a wrong one raises here.
    except (TypeError, ValueError) as error:
        cause = error.cause if isinstance(error, InvalidError) else "this is not a time"
        log.error(found.place, f"one of its durations or times is wrong: {cause}", "Correct it in the input.")
        return None
    for key in [key for key in wire if key not in fields.since]:
        written = next(each for each in spec if _WIRE_NAMES.get(each, to_snake(each)) == key)
        log.unsupported(found.place, f"the field `spec.{written}` has no equivalent", f"{found.kind}.{written}")
        del wire[key]
    return wire


def _wire_fields(spec: Config) -> Config:
    """Renames NACK's fields to JetStream's, and drops the empty and zero values, which NACK does not send."""
    wire = {_WIRE_NAMES.get(key, to_snake(key)): _wire_value(key, value) for key, value in spec.items() if value}
    external = non_empty(api=wire.pop("external_api_prefix", None), deliver=wire.pop("external_deliver_prefix", None))
    wire |= non_empty(external=external)
    if "name" not in wire and "filter_subject" in wire:
        wire["filter_subjects"] = [wire.pop("filter_subject")]
    return wire | {key: nanoseconds(wire[key]) for key in _IN_NANOSECONDS if isinstance(wire.get(key), str)}


def _wire_value(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_wire_value(key, item) for item in value]
    if isinstance(value, dict) and key != "metadata":
        return _wire_fields(value)
    if key == "deliverPolicy":
        return to_snake(value)
    return "s2" if key == "compression" and value is True else value


def streams_config(streams: Mapping[str, ImportedStream]) -> Config:
    config: Config = {"streams": {}, "buckets": {}}
    for name, stream in sorted(streams.items()):
        keeping = {"keepOnDelete": True} if stream.keep_on_delete else {}
        consumers = non_empty(consumers={key: _consumer_config(wire) for key, wire in sorted(stream.consumers.items())})
        if stream.wire is None:
            config["streams"][name] = {"external": True} | consumers
        elif not consumers and (bucket := _bucket_config(name, stream.wire)) is not None:
            config["buckets"][bucket_name_of(name)] = bucket | keeping
        else:
            settings = _settings_config(StreamSpec, STREAM, stream.wire, {"subjects": [name]})
            config["streams"][name] = settings | keeping | consumers
    return non_empty(**config)


def _consumer_config(wire: Config) -> Config:
    if wire.get("backoff"):  # The server copies its first entry to `ack_wait`.
        wire = {key: value for key, value in wire.items() if key != "ack_wait"}
    return _settings_config(ConsumerSpec, CONSUMER, wire, {"ack_policy": "explicit"})


def _settings_config(model: type[Spec], fields: Fields, wire: Config, ours: Config) -> Config:
    """Writes the fields that differ from our defaults and the server's. Those that have no key go in `extra`."""
    base = ours | {"max_age": wire.get("max_age")}
    keys = [key for key in dict.fromkeys((*ours, *wire)) if key not in _NAME_FIELDS]
    differing = fields.differing(wire, base, keys) + (["max_age"] if wire.get("max_age") else [])
    own = {key: wire.get(key) or fields.defaults.get(key) for key in keys if key in differing}
    known, human = fields_by_key(model), in_human_units(non_empty(**own))
    config = {config_key(key): _config_value(key, value) for key, value in human.items() if config_key(key) in known}
    return config | non_empty(extra={key: own[key] for key in human if config_key(key) not in known})


def _config_value(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_config_value(key, item) for item in value]
    if isinstance(value, dict) and key != "metadata":
        return {to_camel(name): _config_value(name, item) for name, item in value.items() if item}
    is_days = key == "max_age" and value.endswith("h") and int(value[:-1]) % _HOURS_PER_DAY == 0
    return f"{int(value[:-1]) // _HOURS_PER_DAY}d" if is_days else value


def _bucket_config(stream: str, wire: Config) -> Config | None:
    """Returns None unless the stream is a bucket whose keys can express all its settings."""
    name, types = bucket_name_of(stream), ("keyValue", "objectStore")
    kind = dict(zip(stream_names_of_bucket(name), types, strict=True)).get(stream)
    if kind is None:
        return None
    usual = bucket_config(name, BucketSpec(type=kind))
    # A client that declares the bucket at each start insists on what it has.
    indirect = {} if wire.get("allow_direct") else {"allowDirect": False}
    wire = wire | {"allow_direct": True}
    if any(key != "max_msgs_per_subject" for key in STREAM.differing(wire, usual, usual)):
        return None
    config = {in_bucket_terms(key): value for key, value in _settings_config(StreamSpec, STREAM, wire, usual).items()}
    config.pop("allowMsgTtl", None)  # Some clients turn it on for every bucket, and it stays on.
    config = ({} if kind == types[0] else {"type": kind}) | config | indirect
    return config if valid_keys(BucketSpec, config) == config else None


def stream_changes(streams: Mapping[str, ImportedStream], plan: Plan) -> Iterator[str]:
    """Describes each setting in which the plan differs from the input."""
    planned = {
        (entry.inputs["stream"], entry.inputs.get("consumer")): to_wire(entry.inputs["config"])
        for entry in plan.resources
        if "stream" in entry.inputs and "config" in entry.inputs
    }
    for name, stream in streams.items():
        for consumer, wire in ((None, stream.wire), *stream.consumers.items()):
            if wire is not None:
                ours, fields = planned[name, consumer], CONSUMER if consumer else STREAM
                keys = (wire.keys() | ours.keys()) - {*_NAME_FIELDS, *(["ack_wait"] if wire.get("backoff") else [])}
                for key in fields.differing(wire, ours, keys):
                    title = f"{name}/{consumer}" if consumer else name
                    outcome = f"becomes {inline(ours[key])}" if key in ours else "is left to the server"
                    yield f"{title}: {config_key(key)} {outcome}"
