"""Connects and logs in to NATS. All threads share one connection for each login, on a background event loop.

nats-py is slow to import, so it is loaded when the first connection is made.
"""

import asyncio
import base64
import queue
import re
import ssl
import threading
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from eventstack.clients.access import (
    CONNECT_SECONDS,
    REMEMBER_FAILURE_SECONDS,
    SLOW_FAILURE_SECONDS,
    DeniedError,
    TlsFiles,
    UnreachableError,
)
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.clients.kubernetes.tunnel import TunnelTarget
from eventstack.model.broker_url import Address, parse_url
from eventstack.model.problems import EventstackError
from eventstack.model.sensitive import as_bytes

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

T = TypeVar("T")

_CREDS_BLOCK = re.compile(r"---BEGIN[^\n]*\n\s*([\w.=-]+)\s+-{3,}END")
_DENIAL = re.compile(r'permissions violation for (publish|subscription) to "([^"]+)"')

_connections: dict["Login", "Connection"] = {}
_loops: list[asyncio.AbstractEventLoop] = []
_starting = threading.Lock()


class TemporaryError(Exception):
    """A failure that is worth retrying. The server may or may not have carried out the request."""


class NoResponderError(Exception):
    pass


@dataclass(frozen=True, repr=False)
class Login:
    addresses: tuple[Address, ...]
    username: str | None = None
    password: str | None = None
    token: str | None = None
    nkey: str | None = None
    creds: str | None = None
    tls: TlsFiles | None = None
    inbox_prefix: str | None = None
    cluster: ClusterSettings | None = None
    """`*.svc` addresses are reached through this cluster's API server. Without it they are dialled directly."""

    def connect_options(self, host: str) -> dict[str, Any]:
        options: dict[str, Any] = {
            "name": "eventstack",
            "user": self.username,
            "password": self.password,
            "token": self.token,
            "inbox_prefix": self.inbox_prefix or "_INBOX",
            "tls_hostname": (self.tls and self.tls.server_name) or host,
            # nats-py's own retries take two minutes over a closed port, and hide the cause.
            "allow_reconnect": False,
            "max_reconnect_attempts": 1,
            "reconnect_time_wait": 0,
            "connect_timeout": CONNECT_SECONDS,
        }
        if self.tls:
            options |= {"tls": self.tls.context(), "tls_handshake_first": self.tls.handshake_first}
        if self.nkey:
            _key_pair(self.nkey, "`nkey` is not an nkey seed. Give the line that starts with `SU`.")
            options["nkeys_seed_str"] = self.nkey
        if self.creds:
            options |= _creds_options(self.creds)
        return options


def _key_pair(seed: str, error_message: str) -> Any:
    import nkeys

    try:
        return nkeys.from_seed(bytearray(as_bytes(seed.strip())))
    except (nkeys.NkeysError, ValueError, IndexError):
        raise EventstackError(error_message) from None


def _creds_options(creds: str) -> dict[str, Any]:
    error_message = "`creds` is not a NATS credentials file. Give the whole file, with its JWT and its seed."
    blocks = _CREDS_BLOCK.findall(creds)
    if len(blocks) != 2:
        raise EventstackError(error_message)
    jwt, seed = blocks
    key_pair = _key_pair(seed, error_message)
    return {"user_jwt_cb": jwt.encode, "signature_cb": lambda nonce: base64.b64encode(key_pair.sign(nonce.encode()))}


def connection_for(login: Login) -> "Connection":
    with _starting:
        if not _loops:
            _loops.append(asyncio.new_event_loop())
            threading.Thread(target=_loops[0].run_forever, daemon=True).start()
        if login not in _connections:
            _connections[login] = Connection(login)
        return _connections[login]


def close_connections() -> None:
    while _connections:
        _connections.popitem()[1].close()


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, _loops[0]).result()


class Connection:
    """Connects when it is first used, and again after the connection was lost."""

    def __init__(self, login: Login) -> None:
        self.name = f"NATS at {','.join(map(str, login.addresses))}"
        self.info: dict[str, Any] = {}
        """The INFO that the server sent on connecting. It is empty until a server has been reached."""
        self._login = login
        self._client: Client | None = None
        self._route: TunnelTarget | None = None
        self._connecting = asyncio.Lock()
        self._last_failure = ""
        self._no_redial_before = 0.0
        self._pending: dict[asyncio.Future[Exception], str] = {}
        self._inbox_denial: DeniedError | None = None

    @property
    def is_open(self) -> bool:
        return self._client is not None and self._client.is_connected

    def request(self, subject: str, payload: bytes, timeout: float, headers: dict[str, str] | None = None) -> bytes:
        return _run(self._request(subject, payload, timeout, headers))

    def new_inbox(self) -> str:
        return _run(self._connected()).new_inbox()

    def publish(self, subject: str, payload: bytes, reply: str) -> None:
        _run(_run(self._connected()).publish(subject, payload, reply))

    @contextmanager
    def listening(self, subjects: Sequence[str]) -> Iterator["queue.SimpleQueue[Msg]"]:
        """Collects what anyone publishes to these subjects meanwhile."""
        from nats import errors

        client = _run(self._connected())
        heard: queue.SimpleQueue[Msg] = queue.SimpleQueue()

        async def hear(message: "Msg") -> None:
            heard.put(message)

        subscriptions = [_run(client.subscribe(subject, cb=hear)) for subject in subjects]
        try:
            yield heard
        finally:
            for subscription in subscriptions:
                with suppress(errors.Error):
                    _run(subscription.unsubscribe())

    def close(self) -> None:
        _run(self._disconnect())

    async def _request(self, subject: str, payload: bytes, timeout: float, headers: dict[str, str] | None) -> bytes:
        from nats import errors

        client = await self._connected()
        if self._inbox_denial:
            raise self._inbox_denial
        interruption: asyncio.Future[Exception] = asyncio.Future()
        self._pending[interruption] = subject
        reply = asyncio.ensure_future(client.request(subject, payload, timeout, headers=headers))
        try:
            await asyncio.wait((reply, interruption), return_when=asyncio.FIRST_COMPLETED)
            if not reply.done():
                raise interruption.result()
            return reply.result().data
        except errors.NoRespondersError:
            raise NoResponderError from None
        except errors.MaxPayloadError:
            raise EventstackError(f"the config is larger than {self.name} takes. Shorten it.") from None
        except (errors.Error, OSError, asyncio.CancelledError):
            raise TemporaryError("no answer came") from None
        finally:
            reply.cancel()
            del self._pending[interruption]

    async def _connected(self) -> "Client":
        async with self._connecting:
            if self._client is not None and self._client.is_connected:
                return self._client
            if time.monotonic() < self._no_redial_before:
                raise UnreachableError(self._last_failure)
            started, causes = time.monotonic(), []
            for address in dict.fromkeys((*self._login.addresses, *self._advertised_addresses())):
                try:
                    return await self._dial(address)
                except UnreachableError as error:
                    causes.append(f"cannot connect to NATS at {address}: {error}")
            await self._disconnect()
            self._last_failure = "\n".join(causes)
            if time.monotonic() - started > SLOW_FAILURE_SECONDS:
                self._no_redial_before = time.monotonic() + REMEMBER_FAILURE_SECONDS
            raise UnreachableError(self._last_failure)

    def _advertised_addresses(self) -> list[Address]:
        """Returns the other servers that the last one advertised. Their addresses are useless behind a tunnel."""
        urls = () if self._login.cluster else self.info.get("connect_urls", ())
        return [parse_url(f"nats://{url}").addresses[0] for url in urls]

    async def _dial(self, address: Address) -> "Client":
        from nats import errors
        from nats.aio.client import Client

        await self._disconnect()
        is_given = address in self._login.addresses
        options = self._login.connect_options((address if is_given else self._login.addresses[0]).host)
        try:
            route = self._route = await asyncio.to_thread(TunnelTarget, *address, self._login.cluster)
        except EventstackError as error:
            raise UnreachableError(f"{error} To dial the address from here instead, set `direct: true`.") from None
        client = self._client = Client()
        url = f"nats://{Address(route.host, route.port)}"
        reported: list[Exception] = []

        async def on_error(error: Exception) -> None:
            reported[:] = [error]
            self._fail_denied_requests(str(error).lower())

        try:
            await client.connect(url, error_cb=on_error, closed_cb=self._fail_pending_requests, **options)
        except (errors.Error, OSError, ValueError) as error:
            cause = route.failure or _explain_failure(reported[0] if reported else error, _server_info(client))
            raise UnreachableError(str(cause)) from None
        if not client.is_connected:
            raise UnreachableError(_explain_failure(ConnectionResetError(), _server_info(client)))
        self.info = _server_info(client)
        return client

    async def _disconnect(self) -> None:
        from nats import errors

        if self._client is not None:
            # A client that never got through fails on closing what it had not set up.
            with suppress(errors.Error, OSError, AssertionError, AttributeError):
                await asyncio.wait_for(self._client.close(), 1)
        if self._route is not None:
            self._route.close()
        self._client = self._route = self._inbox_denial = None

    def _fail_denied_requests(self, message: str) -> None:
        """Fails the requests that the server denied. It sends them no reply, only an error on the connection."""
        if (denial := _DENIAL.search(message)) is None:
            return
        if denial[1] == "subscription":
            inbox = f"its replies, on `{self._login.inbox_prefix or '_INBOX'}.>`. Allow that, or set `inboxPrefix`."
            wanted = f"`{denial[2]}`. Allow that." if denial[2].startswith("$js.") else inbox
            self._inbox_denial = DeniedError(f"{self.name} denies this user the permission to subscribe to {wanted}")
        for interruption, subject in self._pending.items():
            # The server may have taken a domain out of the subject.
            is_denied = subject.lower().partition(".api.")[2] == denial[2].partition(".api.")[2]
            if (self._inbox_denial or is_denied) and not interruption.done():
                fix = f"{self.name} denies this user the permission to publish to `{subject}`. Allow that."
                interruption.set_result(self._inbox_denial or DeniedError(fix))

    async def _fail_pending_requests(self) -> None:
        for interruption in self._pending:
            if not interruption.done():
                interruption.set_result(TemporaryError("no answer came"))


def _server_info(client: "Client") -> dict[str, Any]:
    return dict(client._server_info)  # nats-py shows only the version


def _explain_failure(error: BaseException, server_info: dict[str, Any]) -> str:
    """Says why connecting failed and how to fix it. `server_info` is empty if the server sent no INFO."""
    from nats.errors import SecureConnWantedError

    text = str(error).lower()
    causes = (
        ("authorization violation" in text, "it refused the credentials. Check the password, token, nkey or creds."),
        ("authentication" in text, "the credentials have expired or were revoked. Renew them."),
        ("maximum" in text and "connections" in text, "it has no connection to spare. Raise `max_connections`."),
        (isinstance(error, SecureConnWantedError), "it offers no TLS. Turn that on there, or remove `tls`."),
        (
            isinstance(error, ssl.SSLCertVerificationError),
            f"its certificate is not trusted ({getattr(error, 'verify_message', '')}). "
            "Check `tls.ca` and `tls.serverName`.",
        ),
        (server_info.get("tls_verify"), "it did not accept the client's certificate. Check `tls.cert` and `tls.key`."),
        (isinstance(error, ssl.SSLError), f"TLS failed ({getattr(error, 'reason', '')}). Check `tls`."),
        (
            server_info and isinstance(error, ConnectionError),
            "it hung up after its greeting, as it does with no connection to spare. Check `max_connections`.",
        ),
        (isinstance(error, ConnectionRefusedError), "the connection was refused. Check the address and the server."),
        (
            isinstance(error, TimeoutError) or "empty response" in text,
            "nothing there answered as NATS does. Check the address, the network and `tls.handshakeFirst`.",
        ),
    )
    fallback = f"{getattr(error, 'strerror', None) or error}. Check the address and the network."
    return next((cause for applies, cause in causes if applies), fallback)
