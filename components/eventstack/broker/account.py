"""Tells, from the config alone, which connections lead to the same streams."""

from typing import NamedTuple

from eventstack.broker.url import parse_url
from eventstack.model.kubernetes.names import service_address
from eventstack.model.opaque import with_labels
from eventstack.model.plan import Inputs

Server = tuple[str, ...]
"""Its addresses, each with the domain."""


class Account(NamedTuple):
    server: Server
    login: str
    """Another login may lead to another account, which has streams of its own."""

    @property
    def doors(self) -> list[str]:
        """Two connections that have one in common surely share their subjects."""
        return [f"{address} {self.login}" for address in self.server]

    def stream_group(self, stream: str) -> str:
        """For `Planned.groups`: the stream alone."""
        return f"{self} {stream}"

    def readers_group(self, stream: str) -> str:
        return f"{self} readers of {stream}"


def account_of(server: Inputs) -> Account:
    settings = with_labels(server)
    addresses, user = {str(settings["url"])}, settings.get("username")
    if isinstance(server["url"], str):
        url = parse_url(server["url"])
        addresses, user = (
            {f"{service_address(host) or host}:{port}" for host, port in url.addresses},
            user or url.username,
        )
    login = [user, *map(settings.get, ("token", "nkey", "creds")), settings.get("tls", {}).get("cert")]
    return Account(tuple(f"{address} {settings.get('domain')}" for address in sorted(addresses)), str(login))
