"""One connection for each server, shared by all threads through a background event loop."""

import asyncio
import re
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from eventstack.clients.kubernetes.tunnel import Route
from eventstack.clients.nats.login import Login, explain
from eventstack.model.broker_url import Address, parse_url
from eventstack.model.problems import EventstackError

if TYPE_CHECKING:
    from nats.aio.client import Client

T = TypeVar("T")

_DENIAL = re.compile(r'permissions violation for (publish|subscription) to "([^"]+)"')
_SLOW_FAILURE_SECONDS = 2
_REMEMBER_FAILURE_SECONDS = 15

_connections: dict[Login, "Connection"] = {}
_loops: list[asyncio.AbstractEventLoop] = []
_starting = threading.Lock()


class UnreachableError(EventstackError):
    pass


class DeniedError(EventstackError):
    pass


class NotYetError(Exception):
    """An obstacle that may pass. The request may or may not have been carried out."""


class NoResponderError(Exception):
    pass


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
    """Connects when first used, and again after a loss."""

    def __init__(self, login: Login) -> None:
        self.name = f"NATS at {','.join(map(str, login.addresses))}"
        self.info: dict[str, Any] = {}
        """What the server last said of itself. Empty until it has been reached."""
        self._login = login
        self._client: Client | None = None
        self._route: Route | None = None
        self._connecting = asyncio.Lock()
        self._failure = (0.0, "")
        self._waiting: dict[asyncio.Future[Exception], str] = {}
        self._inbox_denial: DeniedError | None = None

    @property
    def is_open(self) -> bool:
        return self._client is not None and self._client.is_connected

    def request(self, subject: str, payload: bytes, timeout: float) -> bytes:
        return _run(self._request(subject, payload, timeout))

    def close(self) -> None:
        _run(self._disconnect())

    async def _request(self, subject: str, payload: bytes, timeout: float) -> bytes:
        from eventstack.clients.nats.library import errors

        client = await self._connected()
        if self._inbox_denial:
            raise self._inbox_denial
        interruption: asyncio.Future[Exception] = asyncio.Future()
        self._waiting[interruption] = subject
        reply = asyncio.ensure_future(client.request(subject, payload, timeout))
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
            raise NotYetError("no answer came") from None
        finally:
            reply.cancel()
            del self._waiting[interruption]

    async def _connected(self) -> "Client":
        async with self._connecting:
            if self._client is not None and self._client.is_connected:
                return self._client
            # Otherwise each of a hundred streams would wait for the same dead address.
            if time.monotonic() < self._failure[0]:
                raise UnreachableError(self._failure[1])
            started, causes = time.monotonic(), []
            for address in dict.fromkeys((*self._login.addresses, *self._other_members())):
                try:
                    return await self._dial(address)
                except UnreachableError as error:
                    causes.append(f"cannot connect to NATS at {address}: {error}")
            await self._disconnect()
            is_slow = time.monotonic() - started > _SLOW_FAILURE_SECONDS
            self._failure = (time.monotonic() + _REMEMBER_FAILURE_SECONDS if is_slow else 0, "\n".join(causes))
            raise UnreachableError(self._failure[1])

    def _other_members(self) -> list[Address]:
        """Of the cluster that we were connected to. Behind a tunnel, their addresses would lead elsewhere."""
        urls = () if self._login.cluster else self.info.get("connect_urls", ())
        return [parse_url(f"nats://{url}").addresses[0] for url in urls]

    async def _dial(self, address: Address) -> "Client":
        from eventstack.clients.nats.library import Client, errors

        await self._disconnect()
        is_given = address in self._login.addresses
        options = self._login.options((address if is_given else self._login.addresses[0]).host)
        try:
            route = self._route = await asyncio.to_thread(Route, *address, self._login.cluster)
        except EventstackError as error:
            raise UnreachableError(f"{error} To dial the address from here instead, set `direct: true`.") from None
        client = self._client = Client()
        url = f"nats://{Address(route.host, route.port)}"
        reported: list[Exception] = []

        async def on_error(error: Exception) -> None:
            reported[:] = [error]
            self._notice_denial(str(error).lower())

        try:
            await client.connect(url, error_cb=on_error, closed_cb=self._notice_loss, **options)
        except (errors.Error, OSError, ValueError) as error:
            cause = route.failure or explain(reported[0] if reported else error, _info(client))
            raise UnreachableError(str(cause)) from None
        if not client.is_connected:
            raise UnreachableError(explain(ConnectionResetError(), _info(client)))
        self.info = _info(client)
        return client

    async def _disconnect(self) -> None:
        from eventstack.clients.nats.library import errors

        if self._client is not None:
            # A client that never got through fails on closing what it had not set up.
            with suppress(errors.Error, OSError, AssertionError, AttributeError):
                await asyncio.wait_for(self._client.close(), 1)
        if self._route is not None:
            self._route.close()
        self._client = self._route = self._inbox_denial = None

    def _notice_denial(self, message: str) -> None:
        """A denied request gets no reply; the server says so only here, and nats-py puts it in lower case."""
        if (denial := _DENIAL.search(message)) is None:
            return
        if denial[1] == "subscription":
            self._inbox_denial = DeniedError(
                f"{self.name} denies this user the permission to subscribe to its replies, on "
                f"`{self._login.inbox_prefix or '_INBOX'}.>`. Allow that, or set `inboxPrefix`."
            )
        for interruption, subject in self._waiting.items():
            # The server may have taken a domain out of the subject.
            is_denied = subject.lower().partition(".api.")[2] == denial[2].partition(".api.")[2]
            if (self._inbox_denial or is_denied) and not interruption.done():
                fix = f"{self.name} denies this user the permission to publish to `{subject}`. Allow that."
                interruption.set_result(self._inbox_denial or DeniedError(fix))

    async def _notice_loss(self) -> None:
        for interruption in self._waiting:
            if not interruption.done():
                interruption.set_result(NotYetError("no answer came"))


def _info(client: "Client") -> dict[str, Any]:
    return dict(client._server_info)  # nats-py shows only the version
