"""Asks EMQX's HTTP API for its listeners: the 5.x and 6.x routes if it has them, and otherwise the 4.x one."""

import asyncio
import base64
import json
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx

from eventstack.clients.emqx_answers import excerpt, loaded_gateways, read_v4, read_v5, with_v4_nodes
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.clients.kubernetes.tunnel import TunnelTarget
from eventstack.clients.tls import client_context
from eventstack.model.emqx import Discovery, DiscoveryError, Listener
from eventstack.model.problems import EventstackError
from eventstack.model.sensitive import as_bytes
from eventstack.model.waiting import retry

MAX_BYTES = 8 * 1024 * 1024
OPERATOR_USER = "emqx_operator_controller"

# These are seconds and tries. A node that is lost during a call gives one HTTP 500.
_NODE_LOSS_RETRIES = (0.6, 3)
_LOGIN_REFUSALS = {
    "LOGIN_LOCKED": "the user is locked after too many wrong passwords.",
    "BAD_MFA_TOKEN": "the user needs a second factor.",
}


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
        code = f" {excerpt(body['code'])}" if isinstance(body, dict) and "code" in body else ""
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
            return self._discover_v4()
        if answer.status != 401 or not self._log_in():
            return self._discover_v5(answer.checked_body())
        try:
            return self._discover_v5(self._request("/api/v5/listeners").checked_body())
        finally:
            with suppress(DiscoveryError):  # A token that is left behind expires.
                self._request("/api/v5/logout", {"username": self._credentials.username})

    def _discover_v4(self) -> Discovery:
        self._authorization = self._credentials.basic(4)
        listeners = self._request("/api/v4/listeners")
        if listeners.status == 404:
            raise DiscoveryError(
                "/api/v5/listeners and /api/v4/listeners gave HTTP 404, as they do for a moment while a node boots. "
                "Try again, and check that `api.url` leads to EMQX's API."
            )
        discovery = read_v4(listeners.checked_body())
        nodes = self._request("/api/v4/nodes")
        return with_v4_nodes(discovery, nodes.body) if nodes.status == 200 else discovery

    def _log_in(self) -> bool:
        """From 5.0.15 a dashboard user needs a token."""
        login = {"username": self._credentials.username, "password": self._credentials.password}
        body = self._request("/api/v5/login", login).body
        code, token = (body.get("code"), body.get("token")) if isinstance(body, dict) else (None, None)
        if cause := _LOGIN_REFUSALS.get(str(code)):
            raise LoginRefusedError(f"{cause} Give `api` an API key in place of the dashboard user.")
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
        loaded = [] if gateways.status == 404 else loaded_gateways(gateways.checked_body())
        for gateway in loaded:
            try:
                answer = self._request(f"{gateways.path}/{quote(gateway.name, safe='')}/listeners")
            except _NodeError:
                if not gateway.unloaded_on:
                    raise
                gaps.append(f"the gateway {gateway.name} is not loaded on {', '.join(gateway.unloaded_on)}")
                continue
            if answer.status == 404:
                gaps.append(f"the gateway {gateway.name} is listed as loaded but gives HTTP 404")
            else:
                bodies.append(answer.checked_body())
        # A key without the scope `cluster_operations` can do all but name a stopped node.
        nodes = self._request("/api/v5/nodes")
        port, name = (18084, "dashboard-https") if self._url.scheme == "https" else (18083, "dashboard")
        dashboard = Listener(port, "TCP", name, name, admin=True)
        members = [] if nodes.status in (403, 404) else nodes.checked_body()
        return read_v5(bodies, members, gaps, dashboard, [each.name for each in loaded if each.is_disabled])

    def _request(self, path: str, body: object = None) -> _Response:
        return retry(
            lambda: self._runner.run(self._send(path, body)),
            lambda error: isinstance(error, _NodeError),
            *_NODE_LOSS_RETRIES,
        )

    async def _send(self, path: str, body: object) -> _Response:
        """This is asynchronous so that it has one deadline: httpx's own timeouts start anew with every byte."""
        headers = {"host": self._url.netloc.decode(), "content-type": "application/json"}
        if not path.endswith("/login"):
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
