"""Gives groups their offsets. Kafka takes none for a group that has members, so its pods are stopped meanwhile."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from eventstack.broker.kafka.kind import KafkaProperties
from eventstack.broker.kafka.live import KafkaMemory, LiveGroup, LiveKafka
from eventstack.broker.kafka.marks import Mark
from eventstack.clients.access import address_of
from eventstack.clients.kafka.access import Kafka
from eventstack.clients.kafka.connection import Partition
from eventstack.clients.kafka.topics import Topic
from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.guard.narrowing import NarrowingMemory
from eventstack.kinds import module_stopper
from eventstack.model.handler import RunMemory, has_unknowns
from eventstack.model.owner import component_owner
from eventstack.model.problems import EventstackError, listed
from eventstack.model.waiting import attempts

_KINDS = ("Topic ", "ConsumerGroup ")
LEAVING_SECONDS = 90
"""Kafka keeps a member that was killed for its session's timeout, which is 45 s by default."""


def listed_items(run: RunMemory, *, with_former: bool, only: str = "") -> Iterator[KafkaProperties]:
    """Yields the topics and groups that the guard lists for this run, and on request those of the last run too.

    With `only`, their keys in the list have to begin with that.
    """
    lists = run.part(NarrowingMemory)
    for component in (*lists.wanted.values(), *(lists.was.values() if with_former else ())):
        if not has_unknowns(component.context.get("server")):
            ours = (item for key, item in component.contents.items() if key.startswith(only or _KINDS))
            yield from (KafkaProperties.load(component.context | item) for item in ours)


class Readers:
    """Knows which pods are in which group, in every component that shares the guard with the one that asks."""

    def __init__(self, run: RunMemory, asker: KafkaProperties, live: LiveKafka) -> None:
        self._run, self._live = run, live
        address = address_of(asker.server)
        items = (asker, *listed_items(run, with_former=True))
        self.listed = [each for each in items if each.group and _is_at(each, asker, address)]

    def can_stop(self, group: LiveGroup) -> bool:
        """A member that reads a topic which none of our modules does belongs to someone else."""
        own = [each for each in self.listed if each.group == group.name and each.module]
        return bool(own) and group.assigned_topics <= {each.topic for each in own}

    @contextmanager
    def stopped(self, groups: Iterable[str], purpose: str) -> Iterator[None]:
        """If the body fails, the pods stay stopped, because they might skip records. The next `up` starts them."""
        names, starts = set(groups), list[Callable[[], None]]()
        modules = {(each.namespace, each.module): each for each in self.listed if each.group in names and each.module}
        with self._run.part(KafkaMemory).stopping:
            try:
                for (namespace, module), each in modules.items():
                    cluster, owner = cluster_from(each.cluster), component_owner(each)
                    starts.append(module_stopper()(cluster, namespace, owner, module, purpose))
                await_empty(self._live.kafka, names)
            except EventstackError:
                _call_all(starts)
                raise
            try:
                yield
            except EventstackError as error:
                if not modules:
                    raise
                stopped = listed(sorted(str(module) for _, module in modules))
                raise EventstackError(
                    f"{error}\nThe pods of {stopped} stay stopped until an `up` gets past this."
                ) from None
            _call_all(starts)


def await_empty(kafka: Kafka, groups: Iterable[str]) -> None:
    names = sorted(groups)
    for _ in attempts(LEAVING_SECONDS):
        if not (running := [each for each in kafka.groups.describe(names).values() if each.is_running]):
            return
    members = sorted({f"{each.client_id} at {each.host}" for each in running[0].members or ()})
    raise EventstackError(
        f"the group {running[0].name} still has members{f' ({listed(members)})' if members else ''} after its pods "
        "were stopped, so Kafka takes no offsets for it. Stop those too, and try again."
    )


def seed(live: LiveKafka, topic: Topic, mark: Mark, offsets: Mapping[int, int], *, is_running: bool = False) -> Mark:
    """Commits the offsets, and returns the mark that records them. For a running group, it only records them."""
    if not is_running:
        live.kafka.groups.commit(mark.group, {Partition(topic.name, number): at for number, at in offsets.items()})
    committed = live.group(mark.group).offsets_on(topic.name)
    known = {**(mark.offsets if mark.topic_id == topic.id else {}), **offsets, **committed}
    return replace(mark, topic_id=topic.id, offsets=known, uncommitted=tuple(sorted(known.keys() - committed.keys())))


def _is_at(item: KafkaProperties, asker: KafkaProperties, address: str) -> bool:
    try:
        return item.server == asker.server or address_of(item.server) == address
    except EventstackError:  # A former reference may lead nowhere.
        return False


def _call_all(actions: Iterable[Callable[[], None]]) -> None:
    for action in actions:
        action()
