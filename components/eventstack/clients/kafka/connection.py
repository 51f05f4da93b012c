"""Sends each request to the broker that can answer it, retries what is temporary, and words the brokers' errors."""

import functools
import ipaddress
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, ParamSpec, TypeVar

from eventstack.clients.access import REMEMBER_FAILURE_SECONDS, SLOW_FAILURE_SECONDS, DeniedError, UnreachableError
from eventstack.clients.kafka.link import Fields, Link, Login
from eventstack.model.broker_url import Address
from eventstack.model.kubernetes.names import service_address
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts

P = ParamSpec("P")
T = TypeVar("T")

MISSING_TOPIC = ("UNKNOWN_TOPIC_OR_PARTITION", "UNKNOWN_TOPIC_ID")

_BUSY_SECONDS = 30  # a new cluster first has to create the topic for its groups' offsets
_FAILOVER_SECONDS = 6
_STALE_SECONDS = 2
_RIGHTS = {3: "Read", 4: "Write", 5: "Create", 6: "Delete", 7: "Alter", 8: "Describe"}
_RIGHTS |= {10: "DescribeConfigs", 11: "AlterConfigs"}


class Partition(NamedTuple):
    topic: str
    number: int


class RefusedError(EventstackError):
    def __init__(self, message: str, code: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.code, self.reason = code, reason


class TemporaryError(Exception):
    """Asks `retried` for another try. Once that has tried for `seconds`, it raises `error`."""

    def __init__(self, error: EventstackError, seconds: float) -> None:
        self.error, self.seconds = error, seconds


def retried(action: Callable[P, T]) -> Callable[P, T]:
    """Repeats the whole action, so that it looks up anew which broker to ask."""

    @functools.wraps(action)
    def repeat(*arguments: P.args, **options: P.kwargs) -> T:
        first_failure = None
        for _ in attempts(float("inf")):
            try:
                return action(*arguments, **options)
            except TemporaryError as failure:
                first_failure = first_failure or time.monotonic()
                if time.monotonic() - first_failure > failure.seconds:
                    raise failure.error from None
        raise AssertionError("The attempts never end.")

    return repeat


def code_of(answer: Any) -> str:
    """Returns Kafka's name for the error in an answer or in one of its items, or "" if there is none."""
    from kafka.errors import for_code

    return str(for_code(answer.error_code).message) if answer.error_code else ""


def rights_in(answer: Any) -> frozenset[str]:
    """A broker that does not tell is taken to allow everything."""
    allowed = _RIGHTS if answer.authorized_operations is None else answer.authorized_operations
    return frozenset(name for number, name in _RIGHTS.items() if number in allowed)


def by_topic(items: Mapping[Partition, T]) -> dict[str, dict[int, T]]:
    grouped: dict[str, dict[int, T]] = defaultdict(dict)
    for (topic, number), item in items.items():
        grouped[topic][number] = item
    return grouped


class Connection:
    """Keeps one link to each broker. It connects when it is first used, and again after a link was lost."""

    def __init__(self, login: Login) -> None:
        self.name = f"Kafka at {','.join(map(str, login.addresses))}"
        self._login = login
        self._cluster_id: str | None = None
        self._nodes: dict[int, Address] = {}
        self._links: dict[Address, Link] = {}
        self._locks: dict[Address, threading.Lock] = {}
        self._slow_failures: dict[Address, tuple[float, str]] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._links)

    def close(self) -> None:
        while self._links:
            self._links.popitem()[1].close()

    def ask(self, node: int | None, name: str, /, **fields: Any) -> Any:
        return self.ask_each(node, name, [fields])[0]

    def ask_each(self, node: int | None, name: str, requests: Sequence[Fields]) -> list[Any]:
        """Asks that broker, or any if `node` is None. Call it inside a function that is `retried`."""
        if node is None:
            return self._ask_any(name, requests)
        if node not in self._nodes:
            self.metadata()
        if (address := self._nodes.get(node)) is None:
            cause = f"{self.name} has no live broker {node}. Check its brokers."
            raise TemporaryError(UnreachableError(cause), _FAILOVER_SECONDS)
        try:
            return self._exchange(address, name, requests)
        except UnreachableError as error:
            self._nodes = {}
            cause = f"{self.name} advertises its broker {node} at {address}, which cannot be reached: {error}"
            raise TemporaryError(UnreachableError(cause), _FAILOVER_SECONDS) from None

    def ask_controller(self, name: str, /, **fields: Any) -> Any:
        return self.ask(self.metadata().controller_id, name, **fields)

    @retried
    def metadata(self, topics: Iterable[str] | None = (), node: int | None = None, **options: bool) -> Any:
        """Describes the cluster and these topics, or all topics for None. It never creates one."""
        names = None if topics is None else [{"name": name} for name in dict.fromkeys(topics)]
        answer = self.ask(node, "Metadata", topics=names, allow_auto_topic_creation=False, **options)
        self._nodes = {broker.node_id: Address(broker.host.lower(), broker.port) for broker in answer.brokers}
        return answer

    def error_in(self, answer: Any, action: str, right: str) -> RefusedError | DeniedError | None:
        """Returns the lasting error in an answer or in one of its items, and raises a temporary one."""
        from kafka.errors import for_code

        if not (code := code_of(answer)):
            return None
        if code.endswith("AUTHORIZATION_FAILED"):
            return DeniedError(f"{self.name} denies this user the right to {action}. Grant {right}.")
        known = for_code(answer.error_code)
        reason = (getattr(answer, "error_message", None) or known.description or code).rstrip(".") + "."
        error = RefusedError(f"{self.name} refuses to {action}: {reason}", code, reason)
        if known.retriable and code not in MISSING_TOPIC:
            raise TemporaryError(error, _FAILOVER_SECONDS if code == "LEADER_NOT_AVAILABLE" else _BUSY_SECONDS)
        return error

    def check(self, answer: Any, action: str, right: str, allowed: Sequence[str] = ()) -> None:
        if code_of(answer) not in allowed and (error := self.error_in(answer, action, right)):
            # A broker may not have heard of a new topic yet.
            raise TemporaryError(error, _STALE_SECONDS) if code_of(answer) in MISSING_TOPIC else error

    def by_leader(self, items: Mapping[Partition, T]) -> dict[int, dict[Partition, T]]:
        known: dict[Partition, int] = {}
        for topic in self.metadata(by_topic(items)).topics if items else ():
            self.check(topic, f"describe the topic {topic.name}", "Describe on it")
            known |= {Partition(topic.name, each.partition_index): each.leader_id for each in topic.partitions}
        grouped: dict[int, dict[Partition, T]] = defaultdict(dict)
        for partition, item in items.items():
            if (leader := known.get(partition, -1)) < 0:
                is_known = partition in known
                reason = "has no leader. Check the brokers that hold it." if is_known else "does not exist."
                message = f"partition {partition.number} of the topic {partition.topic} on {self.name} {reason}"
                error = RefusedError(message, "LEADER_NOT_AVAILABLE" if is_known else MISSING_TOPIC[0], message)
                raise TemporaryError(error, _FAILOVER_SECONDS if is_known else _STALE_SECONDS)
            grouped[leader][partition] = item
        return grouped

    def _ask_any(self, name: str, requests: Sequence[Fields]) -> list[Any]:
        causes = []
        candidates = dict.fromkeys((*self._login.addresses, *self._links, *self._nodes.values()))
        for address in sorted(candidates, key=lambda each: each not in self._links):
            try:
                return self._exchange(address, name, requests)
            except UnreachableError as error:
                causes.append(f"cannot connect to Kafka at {address}: {error}")
        raise UnreachableError("\n".join(causes))

    def _exchange(self, address: Address, name: str, requests: Sequence[Fields]) -> list[Any]:
        with self._locks.setdefault(address, threading.Lock()):
            link = self._links.get(address) or self._dial(address)
            try:
                return link.ask_each(name, requests)
            except BaseException as error:
                # An answer that is still on its way must not be taken for the next request's.
                self._links.pop(address, link).close()
                if not isinstance(error, OSError):
                    raise
                cause = f"Kafka at {address} did not answer a `{name}` request. Check the server and the network."
                raise TemporaryError(UnreachableError(cause), _FAILOVER_SECONDS) from None

    def _dial(self, address: Address) -> Link:
        started = time.monotonic()
        until, cause = self._slow_failures.get(address, (0, ""))
        if started < until:
            raise UnreachableError(cause)
        is_given = address in self._login.addresses
        try:
            link = Link(self._login, address, address.host if is_given else self._full_name(address.host))
        except UnreachableError as error:
            if time.monotonic() - started > SLOW_FAILURE_SECONDS:
                self._slow_failures[address] = time.monotonic() + REMEMBER_FAILURE_SECONDS, str(error)
            raise
        if is_given:
            self._cluster_id = link.cluster_id
        elif link.cluster_id != self._cluster_id:
            # A broker that advertises `localhost` would otherwise send changes to the deployer's own Kafka.
            link.close()
            raise UnreachableError("from here, that address leads to another Kafka. Check `advertised.listeners`.")
        self._links[address] = link
        return link

    def _full_name(self, host: str) -> str:
        """Behind the tunnel, a broker may advertise a short name or its pod's address, which only pods can use."""
        service = next(filter(None, (service_address(given) for given, _ in self._login.addresses)), None)
        return in_cluster_name(host, *service) if self._login.cluster and service else host


def in_cluster_name(host: str, service: str, namespace: str) -> str:
    """Returns the `*.svc` name for what a broker behind that Service advertises, or the host if it is none."""
    with suppress(ValueError):
        is_pod = not ipaddress.ip_address(host).is_loopback
        return f"{re.sub('[.:]', '-', host)}.{service}.{namespace}.svc" if is_pod else host
    if re.fullmatch(rf"([\w-]+\.){{1,2}}{namespace}", host):
        return f"{host}.svc"
    if host != "localhost" and re.fullmatch(r"([\w-]+-\d+\.)?[\w-]+", host):
        return f"{host}.{namespace}.svc"
    return host
