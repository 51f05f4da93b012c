"""Reads one listing in place of a request for each of many streams, or for each of a stream's many consumers."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from eventstack.clients.nats.connection import Connection, TemporaryError
from eventstack.clients.nats.live import Json, LiveAsset
from eventstack.model.problems import EventstackError

FEWEST_NAMES_TO_LIST = 16
_LOOKUPS_PER_PAGE = 4  # reading one page of a listing costs about as much as this many lookups
_LISTING_FRESH_SECONDS = 5


@dataclass
class _Listing:
    requested: set[str] = field(default_factory=set)
    """The names that were asked for since the listing was last read or cleared."""
    threshold: float = FEWEST_NAMES_TO_LIST
    """The listing is worth reading once this many names were asked for. Ours may be few among thousands."""
    infos: dict[str, Json] = field(default_factory=dict)
    loaded: dict[str, LiveAsset] = field(default_factory=dict)
    """Those of the infos whose marks have been looked up."""
    fresh_until: float = 0
    server_info: Json | None = None
    """Identifies the connection that it was read on. Behind a later one, the server may have restarted."""


class ListingCache:
    """Its answers may be a few seconds old, so they must never decide a write or a deletion."""

    def __init__(
        self, connection: Connection, read_pages: Callable[[str], Iterator[Json]], load: Callable[[Json], LiveAsset]
    ) -> None:
        self._connection, self._read_pages, self._load = connection, read_pages, load
        self._by_api: dict[str, _Listing] = defaultdict(_Listing)
        self._lock = threading.Lock()

    def find(self, stream: str, consumer: str | None) -> LiveAsset | None:
        """None does not mean that the asset is absent, only that the server has to be asked."""
        api, name = (f"CONSUMER.LIST.{stream}", consumer) if consumer else ("STREAM.LIST", stream)
        with self._lock:
            listing = self._by_api[api]
            if not self._is_fresh(listing):
                listing.infos, listing.loaded = {}, {}
                listing.requested.add(name)
                if len(listing.requested) >= listing.threshold:
                    self._read(api, listing)
            info, loaded = listing.infos.get(name), listing.loaded
        if info and name not in loaded:
            loaded[name] = self._load(info)
        return loaded.get(name)

    def clear(self) -> None:
        with self._lock:
            for listing in self._by_api.values():
                listing.requested, listing.fresh_until = set(), 0

    def _is_fresh(self, listing: _Listing) -> bool:
        is_same_connection = self._connection.is_open and self._connection.info is listing.server_info
        return is_same_connection and time.monotonic() < listing.fresh_until

    def _read(self, api: str, listing: _Listing) -> None:
        started = time.monotonic()
        infos: list[Json] = []
        try:
            for page in self._read_pages(api):
                pages = page["total"] / (page.get("limit") or 1)
                listing.threshold = max(FEWEST_NAMES_TO_LIST, _LOOKUPS_PER_PAGE * pages)
                if len(listing.requested) < listing.threshold:
                    return
                infos += page.get("streams") or page.get("consumers") or ()
        except (EventstackError, TemporaryError):  # this user may not list, or somebody's stream is down
            listing.threshold = math.inf
            return
        listing.infos = {info.get("name") or info["config"]["name"]: info for info in infos if has_leader(info)}
        listing.requested = set()
        listing.fresh_until = started + _LISTING_FRESH_SECONDS
        listing.server_info = self._connection.info


def has_leader(info: Json) -> bool:
    """An asset without replicas needs no leader, and counts as having one."""
    group = info.get("cluster", {})
    return bool(group.get("leader") or not group.get("name"))
