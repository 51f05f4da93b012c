"""Turns a resource's `server` input, whose credentials may be references, into a client."""

import json
import threading

from eventstack.clients.access import Server, tls_of, tunnel_cluster, url_of, value_of
from eventstack.clients.nats.connection import Connection, Login, connection_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.registry import MarkingJetStream
from eventstack.model.problems import EventstackError

_client_by_input: dict[str, JetStream] = {}
_client_by_connection: dict[tuple[Connection, str | None], JetStream] = {}
_lock = threading.Lock()


def jetstream_for(server: Server) -> JetStream:
    """Returns the same object for the same server and login. While that is not connected, it reads references anew."""
    key = json.dumps(server, sort_keys=True)
    with _lock:
        if key not in _client_by_input or not _client_by_input[key].connection.is_open:
            target = (connection_for(_login(server)), server.get("domain"))
            _client_by_input[key] = _client_by_connection.setdefault(target, MarkingJetStream(*target))
        return _client_by_input[key]


def _login(server: Server) -> Login:
    url = url_of(server)
    if url.scheme == "kafka":
        raise EventstackError("the broker's `url` is Kafka's, and streams need NATS. Use a `nats://` URL.")
    username, password = value_of(server, "username") or url.username, value_of(server, "password") or url.password
    token = value_of(server, "token") or (None if password else url.username)
    if password and not username:
        raise EventstackError("the broker's `password` needs a `username`. Add one.")
    return Login(
        url.addresses,
        username=None if token else username,
        password=None if token else password,
        token=token,
        nkey=value_of(server, "nkey"),
        creds=value_of(server, "creds"),
        tls=tls_of(server, url),
        inbox_prefix=server.get("inboxPrefix"),
        cluster=tunnel_cluster(server, url),
    )
