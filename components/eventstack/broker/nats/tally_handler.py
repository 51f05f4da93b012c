"""The handler of a Tally. It makes up to two small streams for each consumer: a list of advisories, and a count.

They hold no events of their own. So the guard does not know them, and no run fails because one cannot be made.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from eventstack.broker.nats.dead_letters import advisory_stream_name, advisory_subjects, drops_at_a_limit
from eventstack.broker.nats.drop_count import DropCount, find_optional, start_count, tally_name
from eventstack.broker.nats.memory import NatsMemory
from eventstack.broker.nats.tally import TallyProperties, Watched
from eventstack.clients.access import DeniedError
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream, RefusedError
from eventstack.clients.nats.live import AssetMark, LiveAsset
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Diff, Handler, Props, has_unknowns
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError
from eventstack.model.units import SECOND

_INSTANCE_ID = "tally"
_LISTED_FOR = 30 * 86400 * SECOND

_Step = Callable[[], object]


class _WantedStreams(set[tuple[JetStream, str]]):
    """The streams that any Tally of this run keeps. A consumer may have moved from one component to another."""


class TallyHandler(Handler[TallyProperties]):
    properties = TallyProperties

    def check(self, olds: TallyProperties, news: TallyProperties) -> Props:
        if has_unknowns(news.server):
            return news
        jetstream, memory = jetstream_for(news.server), self.run.part(NatsMemory)
        self.run.part(_WantedStreams).update(
            (jetstream, name) for each in news.consumers for name in _stream_names(each)
        )
        with suppress(EventstackError):  # The consumers' own checks report a server that is down.
            for each in news.consumers if has_room_for_tallies(jetstream) else ():
                name = advisory_stream_name(each["stream"], each["consumer"])
                # When `deadLetters` is turned off, its list moves here in place of being deleted.
                if each["listsGivenUp"] and (live := jetstream.stream(name)) and live.is_ours(news.owner):
                    for marked in (live, replace(live, instance_id=_INSTANCE_ID)):
                        memory.declare(f"the tally of {news.component}", jetstream, name, marked)
        return news

    def diff(self, olds: TallyProperties, news: TallyProperties) -> Diff:
        if has_unknowns(news) or olds.replace(refused=()) != news.replace(refused=()):
            return Diff(changes=True)
        try:
            return Diff(any(name not in olds.refused for name, _ in _steps(jetstream_for(news.server), news)))
        except EventstackError:
            return Diff(changes=False)

    def create(self, props: TallyProperties) -> tuple[str, Props]:
        refused = []
        for name, step in _steps(jetstream_for(props.server), props):
            try:
                step()
            except (RefusedError, DeniedError) as error:
                warn(f"without the stream {name}, `eventstack status` may miss a loss: {error}")
                refused.append(name)
        return "tally", props.replace(refused=refused)

    def update(self, olds: TallyProperties, news: TallyProperties) -> Props:
        self._delete_unwanted(jetstream_for(news.server), olds)
        return self.create(news)[1]

    def delete(self, props: TallyProperties) -> None:
        server = self.run.part(NatsMemory).servers.get(props.component) or props.server
        try:
            self._delete_unwanted(jetstream_for(server), props)
        except EventstackError as error:
            warn(f"the streams that count the losses of {props.component} stay on the server: {error}")

    def _delete_unwanted(self, jetstream: JetStream, was: TallyProperties) -> None:
        for each in was.consumers:
            for name in _stream_names(each):
                if name in was.refused or (jetstream, name) in self.run.part(_WantedStreams):
                    continue
                live = _find_own(jetstream, name, was.owner)
                if live and not self._tells_of_loss(jetstream, each, live):
                    jetstream.delete(live)

    def _tells_of_loss(self, jetstream: JetStream, watched: Watched, live: LiveAsset) -> bool:
        """Removing a limit undoes no loss. So the stream stays for as long as its consumer, until it is dismissed."""
        consumer = jetstream.consumer(watched["stream"], watched["consumer"])
        if consumer is None or not self.run.part(NatsMemory).declaring_component(consumer):
            return False
        if live.stream != tally_name(watched["stream"], watched["consumer"]):
            return bool(live.messages)
        count = DropCount.find(jetstream, consumer)
        return bool(count and count.dropped(consumer))


def delete_leftovers(jetstream: JetStream, consumer: LiveAsset, watched: Watched | None, owner: Owner) -> None:
    """Deletes the streams that a consumer no longer needs, and that have stayed only to tell of a loss."""
    names = {naming(consumer.stream, str(consumer.consumer)) for naming in (advisory_stream_name, tally_name)}
    for name in names.difference(_stream_names(watched) if watched else ()):
        if live := _find_own(jetstream, name, owner):
            jetstream.delete(live)


def _find_own(jetstream: JetStream, name: str, owner: Owner) -> LiveAsset | None:
    """A list that `deadLetters` has taken over has another id."""
    live = find_optional(jetstream, name)
    return live if live and live.is_ours(owner) and live.instance_id == _INSTANCE_ID else None


def has_room_for_tallies(jetstream: JetStream) -> bool:
    """In an account that rations streams, ours could take the room that the user's need."""
    limits = jetstream.account_limits
    return limits.get("max_streams") == -1 and not limits.get("max_bytes_required")


def can_count_drops(watched: Watched, stream: LiveAsset) -> bool:
    """Copying from a work queue would take its messages."""
    is_copy_harmful = bool(_counted_filters(watched, stream)) and stream.retention == "workqueue"
    return watched["countsDropped"] and drops_at_a_limit(stream.config) and not is_copy_harmful


def _counted_filters(watched: Watched, stream: LiveAsset) -> list[str]:
    """Without filters the stream's own numbers count the arrivals, except in a mirror, which may skip some."""
    return watched["filters"] or ([">"] if stream.config.get("mirror") else [])


def _stream_names(watched: Watched) -> Iterator[str]:
    if watched["listsGivenUp"]:
        yield advisory_stream_name(watched["stream"], watched["consumer"])
    if watched["countsDropped"]:
        yield tally_name(watched["stream"], watched["consumer"])


def _steps(jetstream: JetStream, props: TallyProperties) -> Iterator[tuple[str, _Step]]:
    """Yields what has to be done, with the name of the stream that it writes."""
    mark = AssetMark(props.owner, _INSTANCE_ID)
    for each in props.consumers if has_room_for_tallies(jetstream) else ():
        stream, consumer = jetstream.stream(each["stream"]), jetstream.consumer(each["stream"], each["consumer"])
        if stream is None or consumer is None:
            continue
        for name in _stream_names(each):
            live = find_optional(jetstream, name)
            if live and not live.is_ours(props.owner):
                continue
            if name == tally_name(each["stream"], each["consumer"]):
                step = _count_step(jetstream, each, stream, consumer, mark)
            else:
                step = None if live else partial(_start_list, jetstream, name, each, stream, mark)
            if step is None and live and live.mark != mark:
                step = partial(jetstream.set_mark, live, mark)
            if step:
                yield name, step


def _start_list(jetstream: JetStream, name: str, watched: Watched, stream: LiveAsset, mark: AssetMark) -> None:
    subjects = advisory_subjects(watched["stream"], watched["consumer"])
    config = {"subjects": subjects, "max_age": _LISTED_FOR, "num_replicas": stream.config["num_replicas"]}
    jetstream.write(name, None, config, mark, is_new=True)


def _count_step(
    jetstream: JetStream, watched: Watched, stream: LiveAsset, consumer: LiveAsset, mark: AssetMark
) -> _Step | None:
    """The count goes by the declared filters, which the consumer has even while it reads its former ones too."""
    count, filters = DropCount.find(jetstream, consumer), _counted_filters(watched, stream)
    if not can_count_drops(watched, stream) or (count and count.filters == filters):
        return None
    return lambda: start_count(jetstream, consumer, filters, mark, count.dropped(consumer) if count else 0)
