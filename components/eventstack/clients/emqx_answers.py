"""Reads the bodies that EMQX's API answers with. One in any other shape is an error, never an empty list."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError

from eventstack.model.emqx import Discovery, DiscoveryError, Listener, ReportedListener, port_name

_UDP = ("udp", "dtls", "quic")
_ADMIN = ("http:management", "https:management", "http:dashboard", "https:dashboard")


class _V4Listener(BaseModel):
    protocol: str
    listen_on: str | int


class _V4Node(BaseModel):
    node: str
    listeners: list[_V4Listener] | dict[str, Any]


class _Status(BaseModel):
    running: bool | str | None = None


class _NodeStatus(BaseModel):
    node: str
    status: _Status


class _V5Listener(BaseModel):
    id: str
    bind: str | int
    enable: bool = True
    status: _Status = _Status()
    node_status: list[_NodeStatus] | dict[str, _Status] | None = None  # It is a mapping up to 5.0.3.

    def by_node(self, every_node: Iterable[str] = ()) -> dict[str, _Status]:
        if isinstance(self.node_status, list):
            return {item.node: item.status for item in self.node_status}
        return dict.fromkeys(every_node, self.status) if self.node_status is None else self.node_status


class _Node(BaseModel):
    node: str = Field(validation_alias=AliasChoices("node", "name"))  # 4.x may give a stopped node only a `name`.
    node_status: str = "running"


class _GatewayOnNode(BaseModel):
    node: str
    status: str = ""


class Gateway(BaseModel):
    name: str
    status: str
    node_status: list[_GatewayOnNode] = []

    @property
    def unloaded_on(self) -> list[str]:
        return sorted(each.node for each in self.node_status if each.status == "unloaded")

    @property
    def is_disabled(self) -> bool:
        """The listeners of a disabled gateway still call themselves enabled."""
        return self.status == "stopped" and all(each.status != "running" for each in self.node_status)


def excerpt(value: object) -> str:
    """Shortens the server's text, and puts it on one line."""
    return " ".join("".join(c if c.isprintable() else " " for c in str(value)[:200]).split())


def read_v4(body: Any) -> Discovery:
    if not isinstance(body, dict) or body.get("code") != 0 or "data" not in body:
        details = body if isinstance(body, dict) else {}
        cause = f"code {excerpt(details['code'])}" if details.get("code") else "no data in the response"
        raise DiscoveryError(f"/api/v4/listeners gave {cause} ({excerpt(details.get('message', 'no message'))}).")
    nodes: list[_V4Node] = _validated(list[_V4Node], body["data"], "listeners")
    reports = []
    for node in sorted(nodes, key=lambda node: node.node):
        if isinstance(node.listeners, dict):
            raise DiscoveryError(
                f"node {node.node} did not report its listeners ({excerpt(node.listeners.get('error'))}). "
                "Try again when it is back, or has left the cluster."
            )
        for entry in node.listeners:
            host, port = _address(entry.listen_on, entry.protocol)
            parts = [part for part in entry.protocol.split(":") if not part.isdigit()]
            id_, name = ":".join(parts), port_name(*parts, port)
            listener = Listener(port, _protocol(id_.rpartition(":")[2]), name, id_, admin=id_ in _ADMIN)
            reports.append(ReportedListener(listener, host, frozenset({node.node})))
    return Discovery(frozenset(node.node for node in nodes), tuple(reports))


def with_v4_nodes(discovery: Discovery, body: Any) -> Discovery:
    """The list of listeners leaves a stopped node out, and the list of nodes has it."""
    members = _validated(list[_Node], body.get("data", []) if isinstance(body, dict) else [], "nodes")
    return replace(discovery, gaps=tuple(_silent_nodes(members, discovery.nodes)))


def read_v5(
    bodies: Sequence[Any],
    nodes_body: Any,
    gaps: Sequence[str],
    dashboard: Listener,
    disabled_gateways: Sequence[str] = (),
) -> Discovery:
    """Reads the broker's and the gateways' listeners. 5.x does not list its dashboard, so the caller names it."""
    entries: list[_V5Listener] = []
    for body in bodies:
        entries += _validated(list[_V5Listener], body, "listeners")
    members: list[_Node] = _validated(list[_Node], nodes_body, "nodes")
    reporting = {node for entry in entries for node in entry.by_node()}
    reporting = reporting or {node.node for node in members if node.node_status.lower() == "running"} or {"its node"}
    reports = []
    for entry in entries:
        host, port = _address(entry.bind, entry.id)
        by_node = entry.by_node(reporting)
        # Up to 5.0.3 there is no `running`, and `enable` holds that state.
        running_on = frozenset(node for node, status in by_node.items() if status.running in (True, None))
        # The id is `type:name` or `gateway:type:name`, and early releases have no field for the type.
        kind = entry.id.rpartition(":")[0].rpartition(":")[2]
        listener = Listener(port, _protocol(kind), port_name(entry.id), entry.id)
        is_enabled = entry.enable and listener.gateway not in disabled_gateways
        reports.append(ReportedListener(listener, host, running_on if is_enabled else frozenset(), is_enabled))
    reports.append(ReportedListener(dashboard, "", frozenset(reporting), is_listed=False))
    gaps = sorted((*gaps, *_silent_nodes(members, reporting)))
    return Discovery(frozenset(reporting), tuple(reports), tuple(gaps), may_omit_gateways=len(reporting) > 1)


def _silent_nodes(members: Iterable[_Node], reporting: Set[str]) -> list[str]:
    return [
        f"node {node.node} " + ("reports no listeners" if node.node_status.lower() == "running" else "is stopped")
        for node in members
        if node.node not in reporting
    ]


def loaded_gateways(body: Any) -> list[Gateway]:
    gateways: list[Gateway] = _validated(list[Gateway], body, "gateways")
    return sorted((each for each in gateways if each.status != "unloaded"), key=lambda each: each.name)


def _protocol(transport: str) -> str:
    return "UDP" if transport in _UDP else "TCP"


def _address(bind: str | int, listener: str) -> tuple[str, int]:
    """4.x writes IPv6 without brackets, so only the last colon separates the port."""
    host, _, port = str(bind).rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
        raise DiscoveryError(f"the listener {excerpt(listener)} is bound to `{excerpt(bind)}`, which names no port.")
    return host.strip("[]"), int(port)


def _validated(shape: Any, body: Any, subject: str) -> Any:
    try:
        return TypeAdapter(shape).validate_python(body)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = "".join(f"[{part}]" for part in error["loc"])
        fault = f"{place}: {error['msg']}" if place else error["msg"]
        raise DiscoveryError(
            f"its list of {subject} is not in EMQX's format ({fault}). Check that `api.url` leads to EMQX's API."
        ) from None
