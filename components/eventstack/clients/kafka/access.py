"""Turns a resource's `server` input, whose credentials may be references, into a client."""

import json
import threading

from eventstack.clients.access import Server, tls_of, tunnel_cluster, url_of, value_of
from eventstack.clients.kafka.connection import Connection, rights_in
from eventstack.clients.kafka.groups import Groups
from eventstack.clients.kafka.link import Login
from eventstack.clients.kafka.records import Records
from eventstack.clients.kafka.topics import Topics
from eventstack.model.problems import EventstackError

_client_by_input: dict[str, "Kafka"] = {}
_client_by_login: dict[Login, "Kafka"] = {}
_lock = threading.Lock()


class Kafka:
    """Every call blocks, asks the brokers anew and may come from any thread."""

    def __init__(self, login: Login) -> None:
        self.connection = Connection(login)
        self.name = self.connection.name
        self.topics = Topics(self.connection)
        self.groups = Groups(self.connection)
        self.records = Records(self.connection)

    def cluster_id(self) -> str:
        return self.connection.metadata().cluster_id or ""

    def nodes(self) -> dict[int, str | None]:
        """Returns the rack of each live broker, by its id."""
        return {broker.node_id: broker.rack for broker in self.connection.metadata().brokers}

    def rights(self) -> frozenset[str]:
        """Returns this user's rights on the cluster, such as "Alter". Without "Describe", Kafka shows none."""
        return rights_in(self.connection.metadata(include_cluster_authorized_operations=True))


def kafka_for(server: Server) -> Kafka:
    """Returns the same object for the same server and login. While that is not connected, it reads references anew."""
    key = json.dumps(server, sort_keys=True)
    with _lock:
        if key not in _client_by_input or not _client_by_input[key].connection.is_open:
            login = _login(server)
            _client_by_input[key] = _client_by_login.setdefault(login, Kafka(login))
        return _client_by_input[key]


def close_connections() -> None:
    with _lock:
        _client_by_input.clear()
        while _client_by_login:
            _client_by_login.popitem()[1].connection.close()


def _login(server: Server) -> Login:
    url = url_of(server)
    if url.scheme != "kafka":
        raise EventstackError("the broker's `url` is that of NATS, and topics need Kafka. Use a `kafka://` URL.")
    username, password, mechanism = value_of(server, "username"), value_of(server, "password"), None
    if password or url.is_on("saslEnabled"):
        username = username or url.parameters.get("saslUsername")
        password = password or url.parameters.get("saslPassword")
        mechanism = url.parameters.get("saslMechanism") or "PLAIN"
    return Login(url.addresses, mechanism, username, password, tls_of(server, url), tunnel_cluster(server, url))
