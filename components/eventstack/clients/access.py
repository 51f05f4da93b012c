"""Reads the parts of a resource's `server` input that every broker has. Any of its values may be a reference."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from ssl import SSLContext
from typing import Any

from eventstack.clients.kubernetes.cluster import cluster_address, read_reference
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.clients.tls import client_context
from eventstack.model.broker_url import BrokerUrl, parse_url
from eventstack.model.kubernetes.names import service_address
from eventstack.model.problems import EventstackError, InvalidError

Server = Mapping[str, Any]

CONNECT_SECONDS = 4
# A failure that took long is remembered. Otherwise each of a hundred resources would wait for the same dead address.
SLOW_FAILURE_SECONDS = 2
REMEMBER_FAILURE_SECONDS = 15


class UnreachableError(EventstackError):
    pass


class DeniedError(EventstackError):
    pass


@dataclass(frozen=True, repr=False)
class TlsFiles:
    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    server_name: str | None = None
    handshake_first: bool = False

    def context(self) -> SSLContext:
        return client_context(
            self.ca,
            self.cert,
            self.key,
            bad_ca="`tls.ca` holds no certificate in PEM. Check what it refers to.",
            bad_pair="`tls.cert` and `tls.key` are not a pair in PEM, or the key is encrypted. "
            "Check what they refer to.",
        )


def address_of(server: Server) -> str:
    """Identifies the server without credentials. It includes the cluster where the address is a Service's."""
    url = url_of(server)
    parts = ["kafka" if url.scheme == "kafka" else "nats", *sorted(map(str, url.addresses)), server.get("domain", "")]
    return " ".join([*parts, cluster_address(server.get("cluster")) if tunnel_cluster(server, url) else ""])


def address_digest(server: Server) -> str:
    """The guard records this, so that the state holds no URL that was given as a secret."""
    return hashlib.sha256(address_of(server).encode()).hexdigest()[:16]


def value_of(server: Server, key: str) -> Any:
    return read_reference(server.get(key), server.get("cluster"))


def url_of(server: Server) -> BrokerUrl:
    try:
        return parse_url(value_of(server, "url"))
    except InvalidError as error:
        raise EventstackError(f"the broker's `url`: {error}") from None


def tls_of(server: Server, url: BrokerUrl) -> TlsFiles | None:
    tls = server.get("tls", {} if url.scheme == "tls" or url.is_on("tls") else None)
    if tls is None:
        return None
    ca, cert, key = (read_reference(tls.get(name), server.get("cluster")) for name in ("ca", "cert", "key"))
    return TlsFiles(ca, cert, key, tls.get("serverName"), tls.get("handshakeFirst", False))


def tunnel_cluster(server: Server, url: BrokerUrl) -> ClusterSettings | None:
    """Returns the cluster through whose API server the URL's `*.svc` addresses are reached, if they are."""
    is_tunnelled = not server.get("direct") and any(service_address(host) for host, _ in url.addresses)
    return ClusterSettings(**server.get("cluster", {})) if is_tunnelled else None
