"""From a resource's `server` input to a client."""

import json
import threading
from collections.abc import Mapping
from typing import Any

from eventstack.clients.kubernetes.cluster import cluster_address, read_reference
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.clients.nats.connection import Connection, Login, Tls, connection_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.model.broker_url import BrokerUrl, parse_url
from eventstack.model.kubernetes.names import service_address
from eventstack.model.problems import EventstackError, InvalidError

_by_input: dict[str, JetStream] = {}
_by_connection: dict[tuple[Connection, str | None], JetStream] = {}
_revealing = threading.Lock()


def jetstream_for(server: Mapping[str, Any]) -> JetStream:
    """The same object for the same server and login. References are read again unless that login works."""
    key = json.dumps(server, sort_keys=True)
    with _revealing:
        if key not in _by_input or not _by_input[key].connection.is_open:
            target = (connection_for(_login(server)), server.get("domain"))
            _by_input[key] = _by_connection.setdefault(target, JetStream(*target))
        return _by_input[key]


def address_of(server: Mapping[str, Any]) -> str:
    """Where it leads, without credentials. A Service's address means another server on another cluster."""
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
        ca, cert, key = (value(tls, name) for name in ("ca", "cert", "key"))
        tls = Tls(ca, cert, key, tls.get("serverName"), tls.get("handshakeFirst", False))
    username, password = value(server, "username") or url.username, value(server, "password") or url.password
    token = value(server, "token") or (None if password else url.username)
    if password and not username:
        raise EventstackError("the broker's `password` needs a `username`. Add one.")
    return Login(
        url.addresses,
        None if token else username,
        None if token else password,
        token,
        value(server, "nkey"),
        value(server, "creds"),
        tls,
        server.get("inboxPrefix"),
        ClusterSettings(**server.get("cluster", {})) if _is_tunnelled(server, url) else None,
    )
