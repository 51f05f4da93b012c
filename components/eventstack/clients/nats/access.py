"""Turns a resource's `server` input, whose credentials may be references, into a client."""

import json
import threading
from collections.abc import Mapping
from typing import Any

from eventstack.clients.kubernetes.cluster import cluster_address, read_reference
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.clients.nats.connection import Connection, Login, TlsFiles, connection_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.registry import MarkingJetStream
from eventstack.model.broker_url import BrokerUrl, parse_url
from eventstack.model.kubernetes.names import service_address
from eventstack.model.problems import EventstackError, InvalidError

_client_by_input: dict[str, JetStream] = {}
_client_by_connection: dict[tuple[Connection, str | None], JetStream] = {}
_lock = threading.Lock()


def jetstream_for(server: Mapping[str, Any]) -> JetStream:
    """Returns the same object for the same server and login. While that is not connected, it reads references anew."""
    key = json.dumps(server, sort_keys=True)
    with _lock:
        if key not in _client_by_input or not _client_by_input[key].connection.is_open:
            target = (connection_for(_login(server)), server.get("domain"))
            _client_by_input[key] = _client_by_connection.setdefault(target, MarkingJetStream(*target))
        return _client_by_input[key]


def address_of(server: Mapping[str, Any]) -> str:
    """Identifies the server without credentials. It includes the cluster where the address is a Service's."""
    url = _url(server)
    parts = ["kafka" if url.scheme == "kafka" else "nats", *sorted(map(str, url.addresses)), server.get("domain", "")]
    return " ".join([*parts, cluster_address(server.get("cluster")) if _is_tunnelled(server, url) else ""])


def _url(server: Mapping[str, Any]) -> BrokerUrl:
    try:
        return parse_url(read_reference(server.get("url"), server.get("cluster")))
    except InvalidError as error:
        raise EventstackError(f"the broker's `url`: {error}") from None


def _is_tunnelled(server: Mapping[str, Any], url: BrokerUrl) -> bool:
    return not server.get("direct") and any(service_address(host) for host, _ in url.addresses)


def _login(server: Mapping[str, Any]) -> Login:
    def value(settings: Mapping[str, Any], key: str) -> Any:
        return read_reference(settings.get(key), server.get("cluster"))

    url = _url(server)
    if url.scheme == "kafka":
        raise EventstackError("the broker's `url` is Kafka's, and streams need NATS. Use a `nats://` URL.")
    tls = server.get("tls", {} if url.scheme == "tls" else None)
    if tls is not None:
        ca, cert, key = value(tls, "ca"), value(tls, "cert"), value(tls, "key")
        tls = TlsFiles(ca, cert, key, tls.get("serverName"), tls.get("handshakeFirst", False))
    username, password = value(server, "username") or url.username, value(server, "password") or url.password
    token = value(server, "token") or (None if password else url.username)
    if password and not username:
        raise EventstackError("the broker's `password` needs a `username`. Add one.")
    return Login(
        url.addresses,
        username=None if token else username,
        password=None if token else password,
        token=token,
        nkey=value(server, "nkey"),
        creds=value(server, "creds"),
        tls=tls,
        inbox_prefix=server.get("inboxPrefix"),
        cluster=ClusterSettings(**server.get("cluster", {})) if _is_tunnelled(server, url) else None,
    )
