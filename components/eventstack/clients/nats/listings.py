"""One listing in place of a request for each of many streams, or of a stream's many consumers."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from eventstack.clients.nats.connection import Connection, NotYetError
from eventstack.clients.nats.live import Live
from eventstack.model.problems import EventstackError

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
        except (EventstackError, NotYetError):  # it is closed to this user, or somebody's stream is down
            listing.price = math.inf
            return
        listing.infos = {info.get("name") or info["config"]["name"]: info for info in infos if has_leader(info)}
        listing.wanted, listing.fresh_until, listing.greeting = set(), began + _FRESH_SECONDS, self._connection.info


def has_leader(info: dict[str, Any]) -> bool:
    """True also where there are no replicas."""
    group = info.get("cluster", {})
    return bool(group.get("leader") or not group.get("name"))
