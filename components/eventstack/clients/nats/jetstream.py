"""JetStream's API. Only a real not-found gives None, and a leader election or a restart is waited out."""

import base64
import json
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial

from eventstack.clients.access import DeniedError, UnreachableError
from eventstack.clients.nats.connection import Connection, NoResponderError, TemporaryError
from eventstack.clients.nats.listings import ListingCache, has_leader
from eventstack.clients.nats.live import AssetMark, Json, LiveAsset, MoveRecord, with_real_start
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import retry

CLUSTER_RETRY_SECONDS = 45
_STANDALONE_RETRY_SECONDS = 12
_JOINING_SECONDS = 5
_DEFAULT_REPLICAS = 3

# These are the server's error codes.
ALREADY_EXISTS = (10058, 10148)
NOT_A_CLUSTER = 10074
STILL_SUBSCRIBED = 10013  # the answer to a new deliver subject, though it reads "name already in use"
TOO_MANY_CONSUMERS = 10026
_NOT_FOUND = (10059, 10014, 10037)
_MESSAGE_NOT_DELETED = (10043, 10057)
_TURNED_OFF = (10039, 10076)
_TEMPORARY = (10008, 10009, 10118, 10119)
_NO_PEERS = 10005

_WRITING_API = re.compile(r"\w+\.(?!INFO|LIST|NAMES|MSG\.GET)")


class RefusedError(EventstackError):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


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


class JetStream:
    """`MarkingJetStream` adds the owners' marks, and is the class that `jetstream_for` makes."""

    def __init__(self, connection: Connection, domain: str | None = None) -> None:
        self.connection, self.name = connection, connection.name
        self._domain = domain
        self.listings = ListingCache(connection, lambda api: self._pages(api, {}, once=True), self._load)

    @property
    def version(self) -> tuple[int, ...]:
        if not self.connection.info:
            _ = self._account  # The first request connects.
        return tuple(map(int, re.findall(r"\d+", self.connection.info["version"])[:3]))

    @property
    def is_standalone(self) -> bool:
        """A server is not standalone if it is in a cluster, or if JetStream runs on another server behind it."""
        return self._is_local and "cluster" not in self.connection.info

    @property
    def is_surely_clustered(self) -> bool:
        """A cluster may hide its other servers, and a lone leaf node names a cluster too."""
        return self._is_local and bool(self.connection.info.get("connect_urls"))

    @property
    def _is_local(self) -> bool:
        info = self.connection.info
        return bool(info.get("jetstream")) and self._domain in (None, info.get("domain"))

    @property
    def keeps_creation_times(self) -> bool:
        """Whether a time of creation identifies a stream. An older server's may change, and passes to a copy."""
        return self.version >= (2, 15)

    @property
    def account_limits(self) -> Json:
        """The limits are empty if the user may not ask for them."""
        return dict(self._account.get("limits", {}))

    def limits_for(self, replicas: int) -> Json | None:
        """An account may have a tier of limits for each replica count. Returns None if it lacks this one."""
        if not (tiers := self._account.get("tiers")):
            return self.account_limits
        return dict(tier["limits"]) if (tier := tiers.get(f"R{replicas}")) else None

    @property
    def room_for_streams(self) -> float:
        """How many more the account could have, in all its tiers, when this run first asked."""
        tiers = (self._account.get("tiers") or {"": self._account}).values()
        limits = [(tier.get("limits", {}).get("max_streams", 0), tier.get("streams", 0)) for tier in tiers]
        return sum(max(0, most - used) if most > 0 else math.inf for most, used in limits)

    def replica_counts(self, storage: str | None) -> list[int]:
        """Returns the counts that a stream may get by default, the best first. An account may have a tier for each."""
        if self.is_standalone:
            return [1]
        room = "max_memory" if storage == "memory" else "max_storage"
        tiers = {count: self.limits_for(count) for count in range(_DEFAULT_REPLICAS, 0, -1)}
        return [count for count, limits in tiers.items() if limits is not None and limits.get(room) != 0] or [1]

    @cached_property
    def _account(self) -> Json:
        try:
            return self._call("INFO")
        except DeniedError:
            return {}

    def api_subject(self, api: str) -> str:
        return f"$JS.{self._domain}.API.{api}" if self._domain else f"$JS.API.{api}"

    def find(self, stream: str, consumer: str | None) -> LiveAsset | None:
        bare = self._find_bare(stream, consumer)
        return bare and self._load(bare.info)

    def _load(self, info: Json) -> LiveAsset:
        raise NotImplementedError

    def _find_bare(self, stream: str, consumer: str | None) -> LiveAsset | None:
        """Does not look its mark up."""
        info = self._call_or_none(f"CONSUMER.INFO.{stream}.{consumer}" if consumer else f"STREAM.INFO.{stream}")
        return None if info is None else LiveAsset.from_info(info)

    def stream(self, name: str) -> LiveAsset | None:
        return self.find(name, None)

    def consumer(self, stream: str, name: str) -> LiveAsset | None:
        return self.find(stream, name)

    def consumers(self, stream: str) -> list[LiveAsset]:
        pages = self._pages(f"CONSUMER.LIST.{stream}", {})
        return [self._load(info) for page in pages for info in page.get("consumers") or ()]

    def streams_on(self, subject: str) -> list[str]:
        """Names the streams whose subjects overlap `subject`, or all streams if it is empty."""
        return [name for page in self._pages("STREAM.NAMES", {"subject": subject}) for name in page["streams"] or ()]

    def subject_counts(self, stream: str, subjects: str) -> dict[str, int]:
        """Counts the stored messages on each subject that matches the filter `subjects`."""
        pages = self._pages(f"STREAM.INFO.{stream}", {"subjects_filter": subjects})
        return {subject: count for page in pages for subject, count in page["state"].get("subjects", {}).items()}

    def gaps(self, stream: str) -> set[int]:
        """Returns the numbers between the first and the last message under which the stream has none."""
        return set(self._call(f"STREAM.INFO.{stream}", {"deleted_details": True})["state"].get("deleted") or ())

    def write(
        self, stream: str, consumer: str | None, config: Json, mark: AssetMark | None, *, is_new: bool
    ) -> LiveAsset:
        """Pass the whole config, because the server resets a field that is left out to its default."""
        config = with_real_start(config)
        stays_a_list = "filter_subject" in config  # An empty one asks for that.
        config = {key: value for key, value in config.items() if value not in ("", [], {})}
        if consumer is None:
            action = "CREATE" if is_new else "UPDATE"
            return LiveAsset.from_info(self._call(f"STREAM.{action}.{stream}", {**config, "name": stream}))
        if len(config.get("filter_subjects", ())) == 1 and not stays_a_list:
            config["filter_subject"] = config.pop("filter_subjects")[0]
        body: Json = {"stream_name": stream, "config": {**config, "name": consumer, "durable_name": consumer}}
        if self.version >= (2, 10):
            body["action"] = "create" if is_new else "update"
        written = LiveAsset.from_info(self._call(f"CONSUMER.CREATE.{stream}.{consumer}", body))
        # The answer may be out of date: after a restart, it has the consumer as the server had loaded it.
        return self._find_bare(stream, consumer) or written

    def has_registry(self) -> bool:
        raise NotImplementedError

    def release(self, live: LiveAsset, *, may_return: bool) -> None:
        raise NotImplementedError

    def carry_mark(self, copy: LiveAsset, original: LiveAsset, mark: AssetMark) -> None:
        raise NotImplementedError

    def last_move(self, stream: str) -> MoveRecord | None:
        raise NotImplementedError

    def record_move(self, stream: str, move: MoveRecord | None) -> None:
        raise NotImplementedError

    def set_mark(self, live: LiveAsset, mark: AssetMark | None) -> None:
        """Writes the config that `live` has too. Without a mark, it releases the asset."""
        if mark:
            self.write(live.stream, live.consumer, live.config, mark, is_new=False)
        else:
            self.release(live, may_return=True)

    def delete(self, live: LiveAsset) -> None:
        api = f"CONSUMER.DELETE.{live.stream}.{live.consumer}" if live.consumer else f"STREAM.DELETE.{live.stream}"
        self._call_or_none(api)

    def pause(self, consumer: LiveAsset, until: str | None) -> None:
        """Without `until`, it resumes the consumer."""
        body = {"pause_until": until} if until else None
        self._call_or_none(f"CONSUMER.PAUSE.{consumer.stream}.{consumer.consumer}", body)

    def reset(self, consumer: LiveAsset, sequence: int) -> bool:
        """Moves a consumer to a sequence number. Returns False if the consumer is gone."""
        api = f"CONSUMER.RESET.{consumer.stream}.{consumer.consumer}"
        return self._call_or_none(api, {"seq": sequence}) is not None

    def message_at(self, stream: str, sequence: int) -> Message | None:
        return self._get_message(stream, {"seq": sequence})

    def last_message(self, stream: str, subject: str) -> Message | None:
        return self._get_message(stream, {"last_by_subj": subject})

    def next_message(self, stream: str, start: int, filters: Sequence[str] = ()) -> Message | None:
        """Returns the first message from the sequence number `start` on that passes one of the filters."""
        found = (self._get_message(stream, {"seq": start, "next_by_subj": each}) for each in filters or [">"])
        return min(filter(None, found), key=lambda message: message.sequence, default=None)

    def purge_before(self, stream: str, sequence: int) -> None:
        self._call_or_none(f"STREAM.PURGE.{stream}", {"seq": sequence})

    def delete_message(self, stream: str, sequence: int) -> None:
        try:
            self._call_or_none(f"STREAM.MSG.DELETE.{stream}", {"seq": sequence, "no_erase": True})
        except RefusedError as error:
            if error.code not in _MESSAGE_NOT_DELETED or self.message_at(stream, sequence):
                raise

    def _get_message(self, stream: str, request: Json) -> Message | None:
        """Reads straight from the stream, which moves no consumer."""
        answer = self._call_or_none(f"STREAM.MSG.GET.{stream}", request)
        if answer is None:
            return None
        stored = answer["message"]
        headers, body = (base64.b64decode(stored.get(part) or "") for part in ("hdrs", "data"))
        return Message(stored["seq"], stored["subject"], stored["time"], headers, body)

    def _call_or_none(self, api: str, body: Json | None = None) -> Json | None:
        try:
            return self._call(api, body)
        except RefusedError as error:
            if error.code in _NOT_FOUND:
                return None
            raise

    def _pages(self, api: str, body: Json, *, once: bool = False) -> Iterator[Json]:
        offset = 0
        while True:
            page = self._call(api, {**body, "offset": offset}, once=once)
            yield page
            offset += page.get("limit", 0)
            if not page.get("limit") or offset >= page["total"]:
                return

    def _call(self, api: str, body: Json | None = None, *, once: bool = False) -> Json:
        """Retries after a temporary failure unless `once` is set, so every request must be safe to repeat."""
        subject = self.api_subject(api)
        payload = json.dumps(body).encode() if body else b""
        attempt = partial(self._attempt, api, subject, payload, time.monotonic())
        return attempt() if once else self._retried(api, attempt)

    def store(self, subject: Callable[[], str], payload: bytes, headers: dict[str, str]) -> None:
        """Publishes to a stream, and waits until that has the message."""
        api, started = f"PUBLISH.{headers['Nats-Expected-Stream']}", time.monotonic()
        self._retried(api, lambda: self._attempt(api, subject(), payload, started, headers))

    def _retried(self, api: str, attempt: Callable[[], Json]) -> Json:
        try:
            return retry(attempt, lambda error: isinstance(error, TemporaryError), self._retry_seconds)
        except TemporaryError as error:
            raise UnreachableError(
                f"{self.name} did not serve {api} within {self._retry_seconds()} s: {error}. "
                "Check that its servers are running, and try again."
            ) from None
        finally:
            if _WRITING_API.match(api):
                self.listings.clear()

    def _retry_seconds(self) -> int:
        return _STANDALONE_RETRY_SECONDS if self.is_standalone else CLUSTER_RETRY_SECONDS

    def _attempt(
        self, api: str, subject: str, payload: bytes, started: float, headers: dict[str, str] | None = None
    ) -> Json:
        waited = time.monotonic() - started
        try:
            answer: Json = json.loads(self.connection.request(subject, payload, min(2 + waited / 2, 6), headers))
        except NoResponderError:
            unheard = TemporaryError(f"no stream takes `{subject}`")
            raise (unheard if headers else self._no_responder_error()) from None
        except UnreachableError as lost:
            # A server that has answered before may be restarting.
            raise (TemporaryError(str(lost).rstrip(".")) if self.connection.info else lost) from None
        error = answer.get("error")
        if error is None:
            if answer.get("missing") or (".INFO." in api and not has_leader(answer)):
                raise TemporaryError("its replicas have no leader")
            return answer
        code = error.get("err_code", 0)
        if code in _TEMPORARY or (code == _NO_PEERS and waited < _JOINING_SECONDS):
            raise TemporaryError(error["description"])
        if code in _TURNED_OFF:
            raise RefusedError(f"JetStream is turned off for this account on {self.name}. Turn it on there.", code)
        raise RefusedError(f"{self.name} refused {api}: {error['description']} ({code}).", code)

    def _no_responder_error(self) -> Exception:
        info = self.connection.info
        if self._domain not in (None, info.get("domain")):
            return EventstackError(f"{self.name} reaches no JetStream domain `{self._domain}`. Check `domain`.")
        if not info.get("jetstream"):
            return EventstackError(f"JetStream is turned off on {self.name}. Start the server with `--jetstream`.")
        return TemporaryError("JetStream has not started")
