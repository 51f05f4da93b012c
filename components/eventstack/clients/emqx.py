"""Asks EMQX's HTTP API for its listeners: the 5.x and 6.x routes if it has them, and otherwise the 4.x one.

A body in any other shape than EMQX's is an error, never an empty list.
"""

import asyncio
import base64
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError

from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.clients.kubernetes.tunnel import TunnelTarget
from eventstack.clients.tls import client_context
from eventstack.model.emqx import Discovery, DiscoveryError, Listener, ReportedListener, port_name
from eventstack.model.problems import EventstackError
from eventstack.model.sensitive import as_bytes
from eventstack.model.waiting import retry

MAX_BYTES = 8 * 1024 * 1024
OPERATOR_USER = "emqx_operator_controller"

# These are seconds and tries. A node that is lost during a call gives one HTTP 500.
_NODE_LOSS_RETRIES = (0.6, 3)


class LoginRefusedError(DiscoveryError):
    """Waiting does not help, and repeated logins lock an account."""


class _NodeError(DiscoveryError):
    pass


@dataclass(frozen=True, repr=False)
class ApiCredentials:
    username: str
    password: str
    may_have_role: bool = False

    def basic(self, version: int) -> str:
        # A 5.x bootstrap line is `key:secret:role`. In 4.x, all after the first colon is the secret.
        password = self.password.partition(":")[0] if self.may_have_role and version == 5 else self.password
        return "Basic " + base64.b64encode(as_bytes(f"{self.username}:{password}")).decode()


def bootstrap_credentials(text: str, username: str | None) -> ApiCredentials:
    """Takes the line for `username`, or else the operator's line, or else the first one."""
    lines = (line.strip() for line in text.removeprefix("\ufeff").splitlines())
    secrets = dict(line.split(":", 1) for line in lines if ":" in line and not line.startswith("#"))
    chosen = username or (OPERATOR_USER if OPERATOR_USER in secrets else next(iter(secrets), ""))
    if chosen not in secrets:
        wanted = "line for `api.username`" if username else "`id:secret` line"
        raise EventstackError(f"`api.bootstrap` has no {wanted}. Check the Secret and its key.")
    return ApiCredentials(chosen, secrets[chosen], may_have_role=True)


@dataclass(frozen=True)
class _Response:
    path: str
    status: int
    content: bytes

    @property
    def body(self) -> Any:
        try:
            return json.loads(self.content)
        except (ValueError, RecursionError):
            return None

    def checked_body(self) -> Any:
        body = self.body
        if self.status == 200 and body is not None:
            return body
        # The error gives only the code, since a message or a proxy's page may repeat the request.
        code = f" {_excerpt(body['code'])}" if isinstance(body, dict) and "code" in body else ""
        status = f"{self.path} gave HTTP {self.status}{code}"
        if self.status == 401:
            raise LoginRefusedError(f"credentials refused: {status}. Check the key or user under `api`.")
        if self.status == 403:
            raise LoginRefusedError(
                f"{status}. Give the key a role that may read, and the scopes `system` and `gateways`."
            )
        status += " and no JSON" if body is None else ""
        raise DiscoveryError(f"{status}. Check that `api.url` leads to EMQX's API.")


class EmqxClient:
    def __init__(
        self,
        url: str,
        credentials: ApiCredentials,
        *,
        ca: str | None = None,
        server_name: str | None = None,
        timeout: float = 5,
        cluster: ClusterSettings | None = None,
    ) -> None:
        """A Service is reached through `cluster`, and its certificate is still checked against the URL's host."""
        self._url = httpx.URL(re.sub(r"(/api/v[45](/listeners)?)?/*$", "", url, count=1))
        self._credentials, self._timeout, self._cluster = credentials, timeout, cluster
        self._server_name = server_name or self._url.host
        bad_ca = "`api.ca` holds no PEM certificate. For a file, write `{file: PATH}`."
        self._verify = client_context(ca, bad_ca=bad_ca) if ca else self._url.scheme == "https"

    def discover(self) -> Discovery:
        port = self._url.port or (443 if self._url.scheme == "https" else 80)
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)  # This leaves the thread's own loop alone.
        with closing(TunnelTarget(self._url.host, port, self._cluster)) as route, runner as self._runner:
            self._target = self._url.copy_with(host=route.host, port=route.port)
            is_local = route.host in ("127.0.0.1", "::1", "localhost")
            self._http = httpx.AsyncClient(verify=self._verify, timeout=None, trust_env=not is_local)
            try:
                return self._discover()
            except DiscoveryError as error:
                raise route.failure or error from None
            finally:
                self._runner.run(self._http.aclose())

    def _discover(self) -> Discovery:
        self._authorization = self._credentials.basic(5)
        answer = self._request("/api/v5/listeners")
        if answer.status == 404:
            self._authorization = self._credentials.basic(4)
            return _read_v4(self._request("/api/v4/listeners").checked_body())
        if answer.status == 401 and self._log_in():
            answer = self._request("/api/v5/listeners")
        return self._discover_v5(answer.checked_body())

    def _log_in(self) -> bool:
        """From 5.0.15 a dashboard user needs a token."""
        login = {"username": self._credentials.username, "password": self._credentials.password}
        body = self._request("/api/v5/login", login).body
        token = body.get("token") if isinstance(body, dict) else None
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
            return False
        self._authorization = f"Bearer {token}"
        return True

    def _discover_v5(self, listeners: Any) -> Discovery:
        bodies, gaps = [listeners], [] if listeners else ["/api/v5/listeners lists nothing"]
        gateways = self._request("/api/v5/gateways")
        if gateways.status == 404:
            gateways = self._request("/api/v5/gateway")  # This is the route up to 5.0.7.
        if gateways.status == 404:
            gaps.append("/api/v5/gateways gives HTTP 404")
        else:
            for name in _loaded_gateways(gateways.checked_body()):
                answer = self._request(f"{gateways.path}/{quote(name, safe='')}/listeners")
                if answer.status == 404:
                    gaps.append(f"the gateway {name} is listed as loaded but gives HTTP 404")
                else:
                    bodies.append(answer.checked_body())
        # A key without the scope `cluster_operations` can do all but name a stopped node.
        nodes = self._request("/api/v5/nodes")
        port, name = (18084, "dashboard-https") if self._url.scheme == "https" else (18083, "dashboard")
        dashboard = Listener(port, "TCP", name, name, admin=True)
        return read_v5(bodies, [] if nodes.status in (403, 404) else nodes.checked_body(), gaps, dashboard)

    def _request(self, path: str, body: object = None) -> _Response:
        return retry(
            lambda: self._runner.run(self._send(path, body)),
            lambda error: isinstance(error, _NodeError),
            *_NODE_LOSS_RETRIES,
        )

    async def _send(self, path: str, body: object) -> _Response:
        """This is asynchronous so that it has one deadline: httpx's own timeouts start anew with every byte."""
        headers = {"host": self._url.netloc.decode(), "content-type": "application/json"}
        if body is None:
            headers["authorization"] = self._authorization
        content = bytearray()
        try:
            async with (
                asyncio.timeout(self._timeout),
                self._http.stream(
                    "GET" if body is None else "POST",
                    str(self._target).rstrip("/") + path,
                    content=None if body is None else json.dumps(body),
                    headers=headers,
                    extensions={"sni_hostname": self._server_name},
                ) as response,
            ):
                async for chunk in response.aiter_bytes():
                    content += chunk
                    if len(content) > MAX_BYTES:
                        raise DiscoveryError(f"{path} gave more than the limit of {MAX_BYTES // 2**20} MiB.")
        except TimeoutError:
            raise DiscoveryError(
                f"no answer within {self._timeout} s. Check `api.url` and the network, or raise `api.timeoutSeconds`."
            ) from None
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise LoginRefusedError(
                    f"its certificate is not trusted ({error}). Set `api.ca`, and `api.serverName` if the names differ."
                ) from None
            raise DiscoveryError(f"cannot reach it ({error}). Check `api.url`, and that EMQX is running.") from None
        if (status := response.status_code) >= 500:
            raise _NodeError(f"{path} gave HTTP {status}. A node may be down; try again when the cluster has settled.")
        return _Response(path, status, bytes(content))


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
    node: str
    node_status: str = "running"


class _Gateway(BaseModel):
    name: str
    status: str


def _excerpt(value: object) -> str:
    """Shortens the server's text, and puts it on one line."""
    return " ".join("".join(c if c.isprintable() else " " for c in str(value)[:200]).split())


def _read_v4(body: Any) -> Discovery:
    if not isinstance(body, dict) or body.get("code") != 0 or "data" not in body:
        details = body if isinstance(body, dict) else {}
        cause = f"code {_excerpt(details['code'])}" if details.get("code") else "no data in the response"
        raise DiscoveryError(f"/api/v4/listeners gave {cause} ({_excerpt(details.get('message', 'no message'))}).")
    nodes: list[_V4Node] = _validated(list[_V4Node], body["data"], "listeners")
    reports = []
    for node in sorted(nodes, key=lambda node: node.node):
        if isinstance(node.listeners, dict):
            raise DiscoveryError(
                f"node {node.node} did not report its listeners ({_excerpt(node.listeners.get('error'))}). "
                "Try again when it is back, or has left the cluster."
            )
        for entry in node.listeners:
            host, port = _address(entry.listen_on, entry.protocol)
            parts = [part for part in entry.protocol.split(":") if not part.isdigit()]
            id_, name = ":".join(parts), port_name(*parts, port)
            listener = Listener(port, _protocol(id_.rpartition(":")[2]), name, id_, admin=id_ in _ADMIN)
            reports.append(ReportedListener(listener, host, frozenset({node.node})))
    return Discovery(frozenset(node.node for node in nodes), tuple(reports))


def read_v5(bodies: Sequence[Any], nodes_body: Any, gaps: Sequence[str], dashboard: Listener) -> Discovery:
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
        reports.append(ReportedListener(listener, host, running_on if entry.enable else frozenset(), entry.enable))
    silent = [
        f"node {node.node} " + ("reports no listeners" if node.node_status.lower() == "running" else "is stopped")
        for node in members
        if node.node not in reporting
    ]
    reports.append(ReportedListener(dashboard, "", frozenset(reporting), is_listed=False))
    return Discovery(frozenset(reporting), tuple(reports), tuple(sorted((*gaps, *silent))))


def _loaded_gateways(body: Any) -> list[str]:
    gateways: list[_Gateway] = _validated(list[_Gateway], body, "gateways")
    return sorted(gateway.name for gateway in gateways if gateway.status != "unloaded")


def _protocol(transport: str) -> str:
    return "UDP" if transport in _UDP else "TCP"


def _address(bind: str | int, listener: str) -> tuple[str, int]:
    """4.x writes IPv6 without brackets, so only the last colon separates the port."""
    host, _, port = str(bind).rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
        raise DiscoveryError(f"the listener {_excerpt(listener)} is bound to `{_excerpt(bind)}`, which names no port.")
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
