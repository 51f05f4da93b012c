"""Widens first: while old and new pods run together, a stream or a consumer has its former subjects and its new ones.

Two streams cannot share a subject, and nor can two consumers of a work queue. There one hands it over to the other.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from eventstack.broker.nats.kind import AssetProperties
from eventstack.broker.nats.subjects import common_wildcard, filters_overlap, uncovered, union
from eventstack.clients.access import address_of
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream, RefusedError
from eventstack.clients.nats.live import AssetMark, LiveAsset
from eventstack.guard.inventory import Inventory
from eventstack.guard.narrowing import NarrowingMemory
from eventstack.model.handler import Props, RunMemory, has_unknowns
from eventstack.model.problems import EventstackError

PARKED = "_EVENTSTACK.parked."
"""NATS has no stream without a subject. One that has given all of its own away, or waits for them, is on this."""
SEVERAL_FILTERS_SINCE = (2, 10)


def subjects_of(live: LiveAsset) -> list[str]:
    """Returns what a consumer reads, or what a stream stores."""
    if live.consumer:
        return live.filters or [">"]
    return [subject for subject in live.subjects if not subject.startswith(PARKED)]


def set_subjects(jetstream: JetStream, live: LiveAsset, subjects: Sequence[str]) -> None:
    if live.consumer:
        change = {"filter_subjects": [] if list(subjects) == [">"] else list(subjects)}
    else:
        copies = live.config.get("sources") or live.config.get("mirror")
        change = {"subjects": list(subjects) or ([] if copies else [PARKED + live.stream])}
    mark = AssetMark(str(live.owner), str(live.instance_id), live.adopted_from)
    jetstream.set_mark(replace(live, config=live.config | change), mark)


@dataclass
class Handovers:
    """What the environment declares on one server, by the guard's lists, and which subjects change streams there."""

    declared: dict[str, AssetProperties] = field(default_factory=dict)
    former: dict[str, AssetProperties] = field(default_factory=dict)
    consumers: dict[str, list[AssetProperties]] = field(default_factory=lambda: defaultdict(list))
    """The declared ones, by their stream."""
    published: set[str] = field(default_factory=set)
    incoming: dict[str, AssetProperties] = field(default_factory=dict)
    """The streams that have yet to take a subject from another."""
    freed: list[str] = field(default_factory=list)
    """A stream has given these up whole, though its successor may have wanted only a part."""
    lock: threading.RLock = field(default_factory=threading.RLock)
    """It is held while subjects change, because one resource's step may change another's."""

    def wide_subjects(self, jetstream: JetStream, props: AssetProperties, live: LiveAsset) -> list[str] | None:
        """Returns the declared subjects with the live ones, or None if a consumer would then read others too."""
        wanted, old = props.subjects, subjects_of(live)
        if not live.consumer:
            wide = union(wanted, old)
            if all(jetstream.streams_on(each) == [live.stream] for each in wide if each not in (*wanted, *old)):
                return wide
            return union(wanted, (each for each in old if not filters_overlap(wanted, [each])))
        if (stream := jetstream.stream(live.stream)) is None:
            return wanted
        if stream.retention == "workqueue":  # What another consumer takes waits in the queue for that one.
            taken = self.read_by_others(props)
            old = [each for each in old if not (taken and filters_overlap(taken, [each]))]
        wide = union(wanted, old)
        if len(wide) > 1 and jetstream.version < SEVERAL_FILTERS_SINCE:
            wide = [common_wildcard(wide)]
            # Some clients refuse a filter other than their own subject, but accept none at all.
            wide = wide if uncovered(stream.subjects or [">"], wide) else [">"]
        if not uncovered(wide, [*wanted, *old]):
            return wide
        known = {*self.published, *self.read_by_others(props), *jetstream.subject_counts(live.stream, ">")}
        strays = uncovered(known - {">"}, [*wanted, *old])
        in_stream = (each for each in strays if filters_overlap(stream.subjects, [each]))
        return None if any(filters_overlap(wide, [each]) for each in in_stream) else wide

    def read_by_others(self, props: AssetProperties) -> list[str]:
        return [each for other in self.consumers[props.stream] if other.key != props.key for each in other.subjects]

    def gives_way(self, props: AssetProperties, other: LiveAsset) -> bool:
        """Tells whether this run takes from `other` the subjects that it shares with `props`."""
        if not other.is_ours(props.owner) or other.config.get("sealed"):
            return False
        if (staying := self.declared.get(other.key)) is None:
            return other.key in self.former
        return not (staying.subjects and filters_overlap(staying.subjects, props.subjects))

    def _remaining(self, other: LiveAsset, taken: Sequence[str]) -> list[str]:
        """Returns the live subjects that `other` can keep, and those parts of the rest that are declared for it."""
        had = subjects_of(other)
        wanted = self.declared[other.key].subjects if other.key in self.declared else []
        parts = [each for each in wanted if not uncovered([each], had)]
        return union([each for each in had if not filters_overlap(taken, [each])], parts)

    # A work queue keeps its messages without a consumer, so there the former reader simply goes first.

    def has_skipped(self, jetstream: JetStream, props: AssetProperties, live: LiveAsset) -> bool:
        """Tells whether the queue may hold messages on the consumer's new subjects. An update does not go back."""
        gained = uncovered(props.subjects, subjects_of(live))
        others = (each for each in self.former.values() if each.consumer and each.stream == props.stream)
        was_read = any(filters_overlap(each.subjects, gained) for each in others if each.key != props.key)
        return bool(gained and (was_read or jetstream.next_message(props.stream, 1, gained)))

    def make_room(self, jetstream: JetStream, props: AssetProperties) -> None:
        for other in jetstream.consumers(props.stream):
            is_in_the_way = other.key != props.key and filters_overlap(other.filters, props.subjects)
            if is_in_the_way and self.gives_way(props, other):
                if remaining := self._remaining(other, props.subjects):
                    set_subjects(jetstream, other, remaining)
                else:
                    jetstream.delete(other)  # If it is still declared, its own step makes it again.

    # An interest stream drops what no consumer covers, so a stream takes a subject only once its consumers are there.

    def may_take(self, jetstream: JetStream, props: AssetProperties, other: LiveAsset) -> bool:
        """Notes that the stream is to take subjects from `other`, unless that cannot be done safely."""
        if not self.gives_way(props, other):
            return False
        if jetstream.version < SEVERAL_FILTERS_SINCE:  # It refuses a filter that the stream's subjects do not match.
            live = jetstream.stream(props.stream)
            filters = [each for each in self.read_by_others(props) if each != ">"]
            if not all(live and filters_overlap(live.subjects, [each]) for each in filters):
                return False
        self.incoming[props.stream] = props
        return True

    def must_wait(self, props: AssetProperties, live: LiveAsset | None) -> bool:
        """Tells whether a stream's own step has to leave out its new subjects."""
        gained = uncovered(props.subjects, subjects_of(live) if live else [])
        if gained and self.freed and filters_overlap(self.freed, gained):
            self.incoming[props.stream] = props
        return props.stream in self.incoming

    def is_in_place(self, consumer: AssetProperties) -> bool:
        live = jetstream_for(consumer.server).find(consumer.stream, consumer.consumer)
        return live is not None and not uncovered(consumer.subjects, subjects_of(live))

    def take_subjects(self, stream: str) -> None:
        """Between the two writes no stream has them. A publisher then gets no acknowledgement, and tries again."""
        with self.lock:
            if stream not in self.incoming or not all(map(self.is_in_place, self.consumers[stream])):
                return
            props = self.incoming[stream]
            jetstream = jetstream_for(props.server)
            if (live := jetstream.stream(stream)) is None:
                return
            wide = self.wide_subjects(jetstream, props, live) or props.subjects
            names = {name for subject in props.subjects for name in jetstream.streams_on(subject)} - {stream}
            givers = [each for each in map(jetstream.stream, names) if each and self.gives_way(props, each)]
            self.freed += (subject for giver in givers for subject in giver.subjects)
            try:
                for giver in givers:
                    set_subjects(jetstream, giver, self._remaining(giver, props.subjects))
                set_subjects(jetstream, live, wide)
            except RefusedError:
                for giver in givers:
                    set_subjects(jetstream, giver, giver.subjects)
                raise
            del self.incoming[stream]


@dataclass
class _Servers:
    by_address: dict[str, Handovers] = field(default_factory=lambda: defaultdict(Handovers))
    by_client: dict[JetStream, tuple[Inventory, Handovers]] = field(default_factory=dict)
    """Each comes with the list that it has read, since a program may have several guards."""
    lock: threading.Lock = field(default_factory=threading.Lock)


def handovers_on(run: RunMemory, server: Props) -> Handovers:
    servers, lists, client = run.part(_Servers), run.part(NarrowingMemory), jetstream_for(server)
    with servers.lock:
        if client not in servers.by_client or servers.by_client[client][0] is not lists.wanted:
            address = address_of(server)
            found, wanted = servers.by_address[address], list(_items_on(address, lists.wanted))
            found.former = {each.key: each for each in _items_on(address, lists.was) if "stream" in each}
            found.declared = {each.key: each for each in wanted if "stream" in each}
            found.published = {subject for each in wanted if "stream" not in each for subject in each["subjects"]}
            consumers = defaultdict(list)
            for each in (each for each in found.declared.values() if each.consumer):
                consumers[each.stream].append(each)
            found.consumers, servers.by_client[client] = consumers, (lists.wanted, found)
        return servers.by_client[client][1]


def _items_on(address: str, inventory: Inventory) -> Iterator[AssetProperties]:
    """Yields the streams and consumers, and the records of what a stack publishes."""
    for component in inventory.values():
        server = component.context.get("server")
        with suppress(EventstackError):  # The component's own checks report that.
            if server and not has_unknowns(server) and address_of(server) == address:
                items = (item for item in component.contents.values() if "stream" in item or "subjects" in item)
                yield from (AssetProperties.load(component.context | item) for item in items)
