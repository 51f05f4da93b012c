"""Reports to `eventstack status` how full each stream and bucket is, and how far behind each consumer is and why."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from eventstack.broker.nats.buckets import bucket_name_of
from eventstack.broker.nats.dead_letters import LONG_WAIT_SECONDS
from eventstack.broker.nats.fields import CONSUMER, config_key
from eventstack.broker.nats.kind import AssetProperties
from eventstack.broker.nats.loss_status import ConsumerLosses
from eventstack.broker.nats.position import oldest_waiting_message
from eventstack.broker.nats.wide_status import outlasting_statuses, wide_issues
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream, Message
from eventstack.clients.nats.live import LiveAsset
from eventstack.engine.status import StatusContext, seconds_since
from eventstack.model.differences import dig
from eventstack.model.health import (
    ConsumerFigures,
    Facts,
    ResourceStatus,
    StatusIssue,
    StatusTable,
    consumer_status,
    note,
    rounded_age,
    rounded_size,
)
from eventstack.model.kind import Arrow, Planned
from eventstack.model.plan import Plan
from eventstack.model.problems import counted, listed
from eventstack.model.units import SECOND

_NEARLY_FULL = 0.9
_LIMIT_OF_AMOUNT = {"messages": "max_msgs", "bytes": "max_bytes"}


def _count_cell(facts: Facts) -> str:
    return " of ".join(f"{facts[key]:,}" for key in ("messages", "maxMsgs") if facts[key] is not None)


def _size_cell(facts: Facts) -> str:
    return " of ".join(rounded_size(facts[key]) for key in ("bytes", "maxBytes") if facts[key] is not None)


_STREAMS = StatusTable("streams", {"messages": _count_cell, "size": _size_cell}, sort_key=3)
_BUCKETS = StatusTable("buckets", {"entries": _count_cell, "size": _size_cell}, sort_key=4)


def read_stream(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    props = AssetProperties.load(entry.inputs)
    jetstream = _connect(props, context)
    live = _find_stream(props.stream, jetstream, context)
    issues = [*_presence_issues(live, context), *(_stream_issues(live) if live else ())]
    issues += wide_issues(jetstream, props, live, context)
    facts = {}
    for amount, limit in _LIMIT_OF_AMOUNT.items():
        facts[amount] = live and live.info["state"][amount]
        facts[config_key(limit)] = live.config[limit] if live and live.config[limit] > 0 else None
    yield ResourceStatus("stream", entry.name, issues, _STREAMS, facts)
    yield from outlasting_statuses(jetstream, live, context)


def read_bucket(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    own, *others = read_stream(entry, context)
    yield from (replace(own, noun="bucket", name=bucket_name_of(entry.name), table=_BUCKETS), *others)


def read_copy(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    own, *others = read_stream(entry, context)
    yield from (own, *others)
    if (limit := own.facts["maxBytes"]) and (share := own.facts["bytes"] / limit) >= _NEARLY_FULL:
        cause = f"it is at {share:.0%} of its `maxBytes`, and at that limit dead letters lose their bodies early"
        yield ResourceStatus("stream", entry.name, [StatusIssue(cause, "Raise `deadLetters.maxBytes`.", "note")])


def read_consumer(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    props, plan = AssetProperties.load(entry.inputs), context.component.plan
    jetstream = _connect(props, context)
    names = context.cache.once((id(plan), "names"), lambda: consumers_by_name(plan))
    name = props.consumer if props.consumer in names else entry.name
    live = jetstream.find(props.stream, props.consumer)
    issues = [*_presence_issues(live, context), *wide_issues(jetstream, props, live, context)]
    figures = ConsumerFigures()
    if live:
        until = props.config.get("pause_until")
        progress = _ConsumerProgress(live, oldest_waiting_message(jetstream, live), _reader_of(entry), context)
        figures = progress.figures()
        is_stopped = bool(props.get("isStopped"))
        issues += progress.issues(should_be_paused=bool(until and not seconds_since(until)), is_stopped=is_stopped)
        if props.dead_letters and progress.age > LONG_WAIT_SECONDS:
            issues += _body_issues(props.dead_letters["bodies"], props.stream, jetstream, context)
    if live and (stream := _find_stream(props.stream, jetstream, context)):
        losses = ConsumerLosses(jetstream, props, live, stream, f"{plan.name}/{name}", context)
        figures = losses.added_to(figures)
        issues += losses.issues()
    yield consumer_status(name, figures, issues, stream=props.stream)


def _body_issues(bodies: str, origin: str, jetstream: JetStream, context: StatusContext) -> Iterator[StatusIssue]:
    copy, stream = (_find_stream(each, jetstream, context) for each in (bodies, origin))
    if copy and stream and copy.config["max_age"] and not 0 < stream.config["max_age"] < copy.config["max_age"]:
        cause = f"its messages have waited so long that {bodies} may drop their bodies before they become dead letters"
        yield StatusIssue(cause, f"Run {context.up_command}, which lifts that stream's age limit while they wait.")


def consumers_by_name(plan: Plan) -> dict[str, Planned]:
    """Uses the names that commands take, which include the stream only where two consumers have the same name."""
    named = [(str(AssetProperties.load(entry.inputs).consumer), entry) for entry in plan.of("Consumer")]
    counts = Counter(name for name, _ in named)
    return {entry.name if counts[name] > 1 else name: entry for name, entry in named}


def _connect(props: AssetProperties, context: StatusContext) -> JetStream:
    server = context.component.resolve(props.server)

    def connect() -> JetStream:
        jetstream = jetstream_for(server)
        _ = jetstream.account_limits  # the first request connects, and the cache remembers a failure
        return jetstream

    return context.cache.once(json.dumps(server, sort_keys=True), connect)


def _find_stream(name: str, jetstream: JetStream, context: StatusContext) -> LiveAsset | None:
    return context.cache.once((jetstream, name), lambda: jetstream.stream(name))


def _presence_issues(live: LiveAsset | None, context: StatusContext) -> Iterator[StatusIssue]:
    if live is None:
        yield context.not_found()
    elif other := live.other_owner(context.component.environment):
        yield context.owned_by(other)
    elif down := [each["name"] for each in live.info.get("cluster", {}).get("replicas", ()) if each.get("offline")]:
        yield StatusIssue(f"a replica is offline, on {listed(down)}", "Start that NATS server again.")
    elif live.adopted_from and live.consumer is None:
        yield context.takeover_is_open([live.adopted_from])


def _stream_issues(live: LiveAsset) -> Iterator[StatusIssue]:
    config, state = live.config, live.info["state"]
    # A full stream with `limits` retention drops its oldest messages by design, so that is no issue.
    if config["discard"] == "new" or live.retention != "limits":
        then = "refuses what is written" if config["discard"] == "new" else "drops messages that nobody has read"
        for amount, limit in _LIMIT_OF_AMOUNT.items():
            if config[limit] > 0 and (share := state[amount] / config[limit]) >= _NEARLY_FULL:
                cause = f"it is at {share:.0%} of its `{config_key(limit)}`, and at that limit it {then}"
                yield StatusIssue(cause, f"Raise `{config_key(limit)}`, or see why it does not empty.")
    for origin in filter(None, (live.info.get("mirror"), *live.info.get("sources", ()))):
        if error := dig(origin, "error", "description"):
            yield StatusIssue(f"it cannot copy from {origin['name']}: {error}", "Check that stream and its server.")


def _reader_of(entry: Planned) -> str:
    ends = (each.end for each in entry.graph_parts if isinstance(each, Arrow))
    return next((f"the module {box.key}" for box in ends if box.shape == "module"), "its reader")


@dataclass(frozen=True)
class _ConsumerProgress:
    live: LiveAsset
    oldest: Message | None
    reader: str
    context: StatusContext

    @property
    def age(self) -> float:
        return seconds_since(self.oldest.time, self.live.info.get("ts")) if self.oldest else 0

    @property
    def longest_wait(self) -> float:
        waits = [CONSUMER.effective(self.live.config, "ack_wait"), *self.live.config.get("backoff", ())]
        return float(max(waits) / SECOND)

    @property
    def allowed_age(self) -> float:
        """A reader may take as long over one message as the consumer gives it."""
        return max(self.context.max_lag, self.longest_wait)

    def _was_active(self, counter: str, within: float) -> bool:
        moment = self.live.info[counter].get("last_active")
        return bool(moment) and seconds_since(moment, self.live.info.get("ts")) <= within

    @property
    def is_read(self) -> bool:
        """A reader that pulls has no open request while it works, or between two requests."""
        if self.live.config.get("deliver_subject"):
            return bool(self.live.info.get("push_bound"))
        within = self.allowed_age if self.live.unacknowledged else self.context.max_lag
        return bool(self.live.info["num_waiting"]) or self._was_active("delivered", within)

    def figures(self) -> ConsumerFigures:
        info = self.live.info
        return ConsumerFigures(
            backlog=self.live.messages,
            oldest_seconds=round(self.age) if self.oldest else None,
            position=self.live.acknowledged_up_to,
            reached=self.live.last_delivered,
            ack_wait_seconds=self.longest_wait,
            deliveries=info["delivered"]["consumer_seq"],
            redelivered=self.live.redelivered,
            readers=info["num_waiting"] + bool(info.get("push_bound")),
            is_read=self.is_read,
            is_paused=bool(info.get("paused")),
        )

    def issues(self, *, should_be_paused: bool, is_stopped: bool) -> Iterator[StatusIssue]:
        context, is_paused = self.context, self.live.info.get("paused")
        if is_paused and should_be_paused:
            yield note("the config pauses it")
        elif is_paused:
            resume = f"`nats consumer resume {self.live.stream} {self.live.consumer}`"
            step = f"If you took `paused` out, run {context.up_command}. If it was paused by hand, run {resume}."
            yield StatusIssue("it is paused, though not in the config", step)
        elif should_be_paused:
            yield StatusIssue("the config pauses it, but it is not paused", f"Run {context.up_command}.")
        elif self.oldest and context.component.plan.outputs.get("disabled"):
            yield note("its messages wait, because the stack is disabled")
        elif self.oldest and is_stopped:
            yield note("its messages wait, because its module is disabled")
        elif self.oldest and self.age > (self.allowed_age if self.is_read else context.max_lag):
            cause, step = self._why_behind(self.oldest)
            waiting = f"{counted(self.live.messages)} waiting, the oldest for {rounded_age(self.age)}"
            yield StatusIssue(f"{cause}: {waiting}", step)
        elif self.oldest and not self.is_read:
            yield note("messages wait, and nobody reads it at the moment")

    def _why_behind(self, oldest: Message) -> tuple[str, str]:
        live, logs = self.live, f"See the log of {self.reader}"
        if not self.is_read:
            return "nobody reads it", f"See why {self.reader} does not run, or does not connect."
        if live.unacknowledged and live.redelivered:
            cause = f"its reader keeps failing on {counted(live.redelivered)}, from number {oldest.sequence} on"
            return cause, f"{logs}. With `maxDeliver` and `deadLetters`, such a message is set aside."
        if live.unacknowledged and not self._was_active("ack_floor", self.allowed_age):
            return "its reader takes messages but acknowledges none", f"{logs}, or restart it."
        if 0 < CONSUMER.effective(self.live.config, "max_ack_pending") <= live.unacknowledged:
            return "its readers hold all that `maxAckPending` allows", "Raise that, or make them faster."
        return "it is not keeping up", "Wait, add readers, or allow more with `--max-lag`."
