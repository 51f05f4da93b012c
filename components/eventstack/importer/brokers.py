"""Gathers streams by their server, from NACK's objects and from a live one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from eventstack.importer import nack
from eventstack.importer.inputs import Found
from eventstack.importer.report import Report
from eventstack.importer.result import Config
from eventstack.importer.streams import Stream
from eventstack.importer.vault import Vault
from eventstack.model.broker_url import parse_url
from eventstack.model.problems import EventstackError, InvalidError


@dataclass
class Server:
    connection: Config = field(repr=False)
    streams: dict[str, Stream] = field(default_factory=dict)


def servers_of(objects: Sequence[Found], live: Config | None, vault: Vault, report: Report) -> list[Server]:
    """`live` is how to reach a server. It stands for NACK's own, and its settings win over the objects'."""
    objects = [each for each in objects if nack.is_readable(each, report)]
    accounts = {(each.namespace, each.name): each for each in objects if each.kind == "Account"}
    servers = [Server(live)] if live else []
    for found in (each for each in objects if each.kind != "Account"):
        connection = nack.connection_of(found, accounts, report)
        connection = live if live and connection in ({}, {"url": live["url"]}) else connection
        if not (server := next((each for each in servers if each.connection == connection), None)):
            servers.append(server := Server(connection))
        nack.add_to(server.streams, found, report)
    for account in accounts.values():
        report.note(account.place, "it is the login of the broker whose streams name it.")
    if live:
        _read_live(servers[0], report)
    for server in servers:
        server.connection = {"url": _printable_url(server.connection.get("url"), vault, report)} | {
            key: value for key, value in server.connection.items() if key != "url"
        }
    return servers


def _printable_url(url: str | None, vault: Vault, report: Report) -> str | Config:
    if url is None:
        reference = vault.keep("nats url", None)
        (name,) = reference.values()
        report.note("input", f"NACK's objects do not name their server. Set {name}, or write the broker's `url`.")
        return reference
    try:
        return vault.keep("nats url", url) if parse_url(url).username else url
    except InvalidError as error:
        raise EventstackError(f"the `servers` of NACK's objects: {error}") from None


def _read_live(server: Server, report: Report) -> None:
    """Only lists and looks up."""
    from eventstack.clients.nats.access import jetstream_for
    from eventstack.clients.nats.connection import close_connections

    try:
        parse_url(server.connection["url"])
    except InvalidError as error:
        raise EventstackError(f"--nats: {error}") from None
    try:
        jetstream = jetstream_for(server.connection)
        for name in jetstream.streams_on(""):
            place = f"{jetstream.name}: Stream/{name}"
            if report.is_skipped(place, ("Stream", f"Stream/{name}")) or not (live := jetstream.stream(name)):
                continue
            if live.owner or name.startswith("$MQTT_"):
                report.note(place, f"left out: it belongs to {live.owner or 'the server'}.")
                continue
            stream = server.streams.setdefault(name, Stream(None))
            stream.wire = live.config
            for consumer in jetstream.consumers(name):
                place = f"{jetstream.name}: Consumer/{consumer.key}"
                if consumer.owner or consumer.feeds_a_stream or not consumer.config.get("durable_name"):
                    report.note(place, f"left out: it belongs to {consumer.owner or 'the client that made it'}.")
                elif not report.is_skipped(place, ("Consumer", f"Consumer/{consumer.key}")):
                    stream.consumers[str(consumer.consumer)] = consumer.config
    finally:
        close_connections()
