"""What EMQX reports of its listeners. The client writes these types, and planning reads them."""

import re
from dataclasses import dataclass

from eventstack.model.kubernetes.names import fit_name
from eventstack.model.problems import EventstackError


class DiscoveryError(EventstackError):
    """EMQX gave no answer that a Service can be made from."""


@dataclass(frozen=True, order=True)
class Listener:
    """The state stores these fields under their names, so never rename one."""

    port: int
    protocol: str
    name: str
    """Its port in the Service has this name."""
    id: str = ""
    """EMQX knows it by this id."""
    admin: bool = False

    @property
    def key(self) -> tuple[int, str]:
        return self.port, self.protocol

    @property
    def gateway(self) -> str | None:
        """On 5.x, the id of a gateway's listener is `gateway:type:name`."""
        return self.id.partition(":")[0] if self.id.count(":") == 2 else None

    def __str__(self) -> str:
        return f"{self.id or self.name} ({self.port}/{self.protocol})"


@dataclass(frozen=True)
class ReportedListener:
    listener: Listener
    host: str
    running_on: frozenset[str]
    is_enabled: bool = True
    is_listed: bool = True
    """This is false for the dashboard of 5.x, which EMQX does not list. A run does not report that it skips it."""


@dataclass(frozen=True)
class Discovery:
    nodes: frozenset[str]
    """These are the nodes that answered."""
    reported: tuple[ReportedListener, ...]
    gaps: tuple[str, ...] = ()
    """Each says why a listener might be missing from an answer that is otherwise good."""
    may_omit_gateways: bool = False
    """A 5.x node lists only the gateways that it has itself, and another node may have more."""


def port_name(*parts: object) -> str:
    return fit_name(re.sub(r"[^a-z0-9]+", "-", "-".join(map(str, parts)).lower()).strip("-"))
