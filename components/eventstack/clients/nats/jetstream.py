"""JetStream's API. Only a real not-found gives None; an election or a restart is waited out."""

import base64
import json
import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from eventstack.broker.nats.fields import Config, Version
from eventstack.clients.nats.connection import (
    Connection,
    DeniedError,
    NoResponderError,
    TemporaryError,
    UnreachableError,
)
from eventstack.clients.nats.live import Live, Mark, with_real_start
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import retry

CLUSTER_PATIENCE_SECONDS = 45
LONE_PATIENCE_SECONDS = 12

ALREADY_EXISTS = (10058, 10148)
STILL_SUBSCRIBED = 10013  # the answer to a new deliver subject, though it reads "name already in use"
TOO_MANY_CONSUMERS = 10026
_NOT_FOUND = (10059, 10014, 10037)
_TURNED_OFF = (10039, 10076)
_TEMPORARY = (10008, 10009, 10118, 10119)
_NO_PEERS = 10005
_JOINING_SECONDS = 5
_WRITE = re.compile(r"\w+\.(?!INFO|LIST|NAMES|MSG\.GET)")


class RefusedError(EventstackError):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class JetStream:
    def __init__(self, connection: Connection, domain: str | None = None) -> None:
        self.connection, self.name = connection, connection.name
        self._domain = domain
        self.listings = Listings(connection, lambda api: self._pages(api, {}, once=True))

    @property
    def version(self) -> Version:
        """Of the server that we are connected to. Known after the first request."""
        return tuple(map(int, re.findall(r"\d+", self.connection.info["version"])[:3]))

    @property
    def is_lone(self) -> bool:
        """False also where JetStream runs beyond the server that we are connected to."""
        info = self.connection.info
        return bool(info.get("jetstream")) and "cluster" not in info and self._domain in (None, info.get("domain"))

    @cached_property
    def account_limits(self) -> dict[str, Any]:
        """Empty for a user who may not ask."""
        try:
            return dict(self._call("INFO").get("limits", {}))
        except DeniedError:
            return {}

    def stream(self, name: str) -> Live | None:
        return self._find(f"STREAM.INFO.{name}")

    def consumer(self, stream: str, name: str) -> Live | None:
        return self._find(f"CONSUMER.INFO.{stream}.{name}")

    def consumers(self, stream: str) -> list[Live]:
        pages = self._pages(f"CONSUMER.LIST.{stream}", {})
        return [Live.from_info(info) for page in pages for info in page.get("consumers") or ()]

    def streams_on(self, subject: str) -> list[str]:
        """The streams whose subjects overlap it. Without one, all."""
        return [name for page in self._pages("STREAM.NAMES", {"subject": subject}) for name in page["streams"] or ()]

    def subject_counts(self, stream: str, subjects: str) -> dict[str, int]:
        pages = self._pages(f"STREAM.INFO.{stream}", {"subjects_filter": subjects})
        return {subject: count for page in pages for subject, count in page["state"].get("subjects", {}).items()}

    def write(self, stream: str, consumer: str | None, config: Config, mark: Mark | None, *, is_new: bool) -> Live:
        """`config` is the whole config: the server returns what is left out to its default."""
        is_modern = self.version >= (2, 10)
        config = with_real_start(config)
        if mark:
            config = mark.put_on(config, has_metadata=is_modern)
        config = {key: value for key, value in config.items() if value not in ("", [], {})}
        if consumer is None:
            action = "CREATE" if is_new else "UPDATE"
            return Live.from_info(self._call(f"STREAM.{action}.{stream}", {**config, "name": stream}))
        if len(config.get("filter_subjects", ())) == 1:
            config["filter_subject"] = config.pop("filter_subjects")[0]
        body: Config = {"stream_name": stream, "config": {**config, "name": consumer, "durable_name": consumer}}
        if is_modern:
            body["action"] = "create" if is_new else "update"
        return Live.from_info(self._call(f"CONSUMER.CREATE.{stream}.{consumer}", body))

    def delete(self, live: Live) -> None:
        api = f"CONSUMER.DELETE.{live.stream}.{live.consumer}" if live.consumer else f"STREAM.DELETE.{live.stream}"
        self.look_up(api)

    def _find(self, api: str) -> Live | None:
        info = self.look_up(api)
        return None if info is None else Live.from_info(info)

    def look_up(self, api: str, body: Config | None = None) -> dict[str, Any] | None:
        """For any request that is safe to repeat. None if its stream, consumer or message does not exist."""
        try:
            return self._call(api, body)
        except RefusedError as error:
            if error.code in _NOT_FOUND:
                return None
            raise

    def _pages(self, api: str, body: Config, *, once: bool = False) -> Iterator[dict[str, Any]]:
        offset = 0
        while True:
            page = self._call(api, {**body, "offset": offset}, once=once)
            yield page
            offset += page.get("limit", 0)
            if not page.get("limit") or offset >= page["total"]:
                return

    def _call(self, api: str, body: Config | None = None, *, once: bool = False) -> dict[str, Any]:
        """Every request that we make is safe to repeat. With `once`, an obstacle is raised and not waited out."""
        subject = f"$JS.{self._domain}.API.{api}" if self._domain else f"$JS.API.{api}"
        payload = json.dumps(body).encode() if body else b""
        ask = partial(self._ask, api, subject, payload, time.monotonic())
        if once:
            return ask()
        try:
            return retry(ask, lambda error: isinstance(error, TemporaryError), self._patience)
        except TemporaryError as obstacle:
            raise UnreachableError(
                f"{self.name} did not serve {api} within {self._patience()} s: {obstacle}. "
                "Check that its servers are running, and try again."
            ) from None
        finally:
            if _WRITE.match(api):
                self.listings.forget()

    def _patience(self) -> int:
        return LONE_PATIENCE_SECONDS if self.is_lone else CLUSTER_PATIENCE_SECONDS

    def _ask(self, api: str, subject: str, payload: bytes, started: float) -> dict[str, Any]:
        waited = time.monotonic() - started
        try:
            answer: dict[str, Any] = json.loads(self.connection.request(subject, payload, min(2 + waited / 2, 6)))
        except NoResponderError:
            raise self._no_responder() from None
        except UnreachableError as lost:
            raise (TemporaryError(str(lost).rstrip(".")) if self.connection.info else lost) from None
        if (error := answer.get("error")) is None:
            if answer.get("missing") or (".INFO." in api and not has_leader(answer)):
                raise TemporaryError("its replicas have no leader")
            return answer
        code = error.get("err_code", 0)
        if code in _TEMPORARY or (code == _NO_PEERS and waited < _JOINING_SECONDS):
            raise TemporaryError(error["description"])
        if code in _TURNED_OFF:
            raise RefusedError(f"JetStream is turned off for this account on {self.name}. Turn it on there.", code)
        raise RefusedError(f"{self.name} refused {api}: {error['description']} ({code}).", code)

    def _no_responder(self) -> Exception:
        info = self.connection.info
        if self._domain not in (None, info.get("domain")):
            return EventstackError(f"{self.name} reaches no JetStream domain `{self._domain}`. Check `domain`.")
        if not info.get("jetstream"):
            return EventstackError(f"JetStream is turned off on {self.name}. Start the server with `--jetstream`.")
        return TemporaryError("JetStream has not started")


FEWEST_NAMES = 16
_NAMES_PER_PAGE = 4
_FRESH_SECONDS = 5

Pages = Callable[[str], Iterator[dict[str, Any]]]


@dataclass
class _Listing:
    wanted: set[str] = field(default_factory=set)
    """The names that were asked for since it was last read, or anything was written."""
    price: float = FEWEST_NAMES
    """How many of them make it worth reading: a few streams of ours may stand among thousands."""
    infos: dict[str, dict[str, Any]] = field(default_factory=dict)
    fresh_until: float = 0
    greeting: object = None
    """Tells the connection that it came by from a later one, behind which the server may have restarted."""


class Listings:
    """What it gives may be a few seconds old, so nothing is written or deleted on its word."""

    def __init__(self, connection: Connection, pages: Pages) -> None:
        self._connection, self._pages = connection, pages
        self._by_api: dict[str, _Listing] = defaultdict(_Listing)
        self._lock = threading.Lock()

    def find(self, stream: str, consumer: str | None) -> Live | None:
        """None says only that the server has to be asked."""
        api, name = (f"CONSUMER.LIST.{stream}", consumer) if consumer else ("STREAM.LIST", stream)
        with self._lock:
            if not self._is_fresh(listing := self._by_api[api]):
                listing.infos = {}
                listing.wanted.add(name)
                if len(listing.wanted) >= listing.price:
                    self._read(api, listing)
            return Live.from_info(listing.infos[name]) if name in listing.infos else None

    def forget(self) -> None:
        with self._lock:
            for listing in self._by_api.values():
                listing.wanted, listing.fresh_until = set(), 0

    def _is_fresh(self, listing: _Listing) -> bool:
        is_same_connection = self._connection.is_open and self._connection.info is listing.greeting
        return is_same_connection and time.monotonic() < listing.fresh_until

    def _read(self, api: str, listing: _Listing) -> None:
        began, infos = time.monotonic(), list[dict[str, Any]]()
        try:
            for page in self._pages(api):
                listing.price = max(FEWEST_NAMES, _NAMES_PER_PAGE * page["total"] / (page.get("limit") or 1))
                if len(listing.wanted) < listing.price:
                    return
                infos += page.get("streams") or page.get("consumers") or ()
        except (EventstackError, TemporaryError):  # it is closed to this user, or somebody's stream is down
            listing.price = math.inf
            return
        listing.infos = {info.get("name") or info["config"]["name"]: info for info in infos if has_leader(info)}
        listing.wanted, listing.fresh_until, listing.greeting = set(), began + _FRESH_SECONDS, self._connection.info


def has_leader(info: dict[str, Any]) -> bool:
    """True also where there are no replicas."""
    group = info.get("cluster", {})
    return bool(group.get("leader") or not group.get("name"))


@dataclass(frozen=True)
class Message:
    sequence: int
    subject: str
    time: str
    headers: bytes
    body: bytes

    @property
    def instant(self) -> datetime:
        return datetime.fromisoformat(self.time)


def message_at(jetstream: JetStream, stream: str, sequence: int) -> Message | None:
    return _get(jetstream, stream, {"seq": sequence})


def next_message(jetstream: JetStream, stream: str, start: int, filters: Sequence[str] = ()) -> Message | None:
    """The first from this sequence on that passes one of the filters."""
    found = (_get(jetstream, stream, {"seq": start, "next_by_subj": each}) for each in filters or [">"])
    return min(filter(None, found), key=lambda message: message.sequence, default=None)


def all_messages(jetstream: JetStream, stream: Live) -> Iterator[Message]:
    """As far as the stream went when it was looked up."""
    start, last = 1, stream.info["state"]["last_seq"]
    while start <= last and (message := next_message(jetstream, stream.stream, start)) and message.sequence <= last:
        yield message
        start = message.sequence + 1


def sequence_at(jetstream: JetStream, stream: Live, instant: datetime) -> int:
    """No message from this sequence on is older. By halving, since only NATS 2.11 and later can be asked."""
    low, high = max(stream.info["state"]["first_seq"], 1), stream.info["state"]["last_seq"] + 1
    while low < high:
        message = next_message(jetstream, stream.stream, middle := (low + high) // 2)
        low, high = (message.sequence + 1, high) if message and message.instant < instant else (low, middle)
    return int(low)


def _get(jetstream: JetStream, stream: str, request: dict[str, object]) -> Message | None:
    if (answer := jetstream.look_up(f"STREAM.MSG.GET.{stream}", request)) is None:
        return None
    stored = answer["message"]
    headers, body = (base64.b64decode(stored.get(part) or "") for part in ("hdrs", "data"))
    return Message(stored["seq"], stored["subject"], stored["time"], headers, body)
