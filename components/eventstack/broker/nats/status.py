"""What the status of streams and of consumers have in common."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from eventstack.adoption.former import Former
from eventstack.broker.nats.buckets import bucket_name_of
from eventstack.broker.nats.fields import CONSUMER, config_key
from eventstack.broker.nats.position import first_waiting
from eventstack.broker.nats.replay import dead_letters
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream, Message
from eventstack.clients.nats.live import Live
from eventstack.engine.status import StatusContext, seconds_since
from eventstack.model.differences import dig
from eventstack.model.health import Facts, ResourceStatus, StatusIssue, StatusTable, note, rounded_age, rounded_size
from eventstack.model.plan import Arrow, Plan, Planned
from eventstack.model.units import SECOND
from eventstack.model.wording import counted, listed


def server_of(entry: Planned, look: StatusContext) -> JetStream:
    server = look.component.resolve(entry.inputs["server"])

    def reach() -> JetStream:
        jetstream = jetstream_for(server)
        _ = jetstream.account_limits  # it connects
        return jetstream

    return look.answers.once(json.dumps(server, sort_keys=True), reach)


def stream_named(name: str, jetstream: JetStream, look: StatusContext) -> Live | None:
    return look.answers.once((jetstream, name), lambda: jetstream.stream(name))


def presence(live: Live | None, look: StatusContext) -> Iterator[StatusIssue]:
    if live is None:
        yield look.absence()
    elif other := live.rival(look.component.environment):
        yield look.rivalry(other)
    elif down := [each["name"] for each in live.info.get("cluster", {}).get("replicas", ()) if each.get("offline")]:
        yield StatusIssue(f"a replica is offline, on {listed(down)}", "Start that NATS server again.")
    elif live.adopted_from and live.consumer is None:
        yield look.open_takeover([Former.parse(live.adopted_from)])


_NEARLY_FULL = 0.9
_LIMITS = {"messages": "max_msgs", "bytes": "max_bytes"}


def _count(facts: Facts) -> str:
    return " of ".join(f"{facts[key]:,}" for key in ("messages", "maxMsgs") if facts[key] is not None)


def _size(facts: Facts) -> str:
    return " of ".join(rounded_size(facts[key]) for key in ("bytes", "maxBytes") if facts[key] is not None)


STREAMS = StatusTable("streams", {"messages": _count, "size": _size}, sort_key=3)


def read_stream(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
    live = stream_named(entry.inputs["stream"], server_of(entry, look), look)
    troubles, facts = list(presence(live, look)), {}
    for amount, limit in _LIMITS.items():
        facts[amount] = live and live.info["state"][amount]
        facts[config_key(limit)] = live.config[limit] if live and live.config[limit] > 0 else None
    yield ResourceStatus("stream", entry.name, [*troubles, *(_troubles(live) if live else ())], STREAMS, facts)


def _troubles(live: Live) -> Iterator[StatusIssue]:
    config, state = live.config, live.info["state"]
    # Dropping the oldest is what a stream with limits is for.
    if config["discard"] == "new" or config["retention"] != "limits":
        then = "refuses what is written" if config["discard"] == "new" else "drops messages that nobody has read"
        for amount, limit in _LIMITS.items():
            if config[limit] > 0 and (share := state[amount] / config[limit]) >= _NEARLY_FULL:
                cause = f"it is at {share:.0%} of its `{config_key(limit)}`, and at that limit it {then}"
                yield StatusIssue(cause, f"Raise `{config_key(limit)}`, or see why it does not empty.")
    for origin in filter(None, (live.info.get("mirror"), *live.info.get("sources", ()))):
        if error := dig(origin, "error", "description"):
            yield StatusIssue(f"it cannot copy from {origin['name']}: {error}", "Check that stream and its server.")


_BUCKETS = StatusTable("buckets", dict(zip(("entries", "size"), STREAMS.columns.values(), strict=True)), sort_key=4)


def read_bucket(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
    for reading in read_stream(entry, look):
        yield replace(reading, noun="bucket", name=bucket_name_of(entry.name), table=_BUCKETS)


_COMMANDS = ("dead-letters", "replay")
_KEYS = ("backlog", "oldestSeconds", "redelivered", "deadLetters", "isRead", "isPaused")


def _reader(facts: Facts) -> str | None:
    return "paused" if facts["isPaused"] else {True: "yes", False: "no", None: None}[facts["isRead"]]


_CONSUMERS = StatusTable(
    "consumers",
    {
        "backlog": lambda facts: facts["backlog"],
        "oldest": lambda facts: None if facts["oldestSeconds"] is None else rounded_age(facts["oldestSeconds"]),
        "redelivered": lambda facts: facts["redelivered"],
        "dead": lambda facts: facts["deadLetters"],
        "reader": _reader,
    },
    sort_key=2,
)


def consumers_by_name(plan: Plan) -> dict[str, Planned]:
    """As commands call them: with the stream only where two have the same name."""
    entries = plan.of("Consumer")
    counts = Counter(entry.inputs["consumer"] for entry in entries)
    return {each.name if counts[each.inputs["consumer"]] > 1 else each.inputs["consumer"]: each for each in entries}


def read_consumer(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
    inputs, plan, jetstream = entry.inputs, look.component.plan, server_of(entry, look)
    names = look.answers.once((id(plan), "names"), lambda: consumers_by_name(plan))
    name = inputs["consumer"] if inputs["consumer"] in names else entry.name
    live = jetstream.consumer(inputs["stream"], inputs["consumer"])
    troubles, facts = list(presence(live, look)), {"stream": inputs["stream"], **dict.fromkeys(_KEYS)}
    if live:
        until = inputs["config"].get("pause_until")
        progress = _Progress(live, first_waiting(jetstream, live), _reader_of(entry), look)
        facts |= progress.facts()
        troubles += progress.troubles(is_held=bool(until) and not seconds_since(until))
    if "deadLetters" in inputs and (records := stream_named(inputs["deadLetters"]["stream"], jetstream, look)):
        facts["deadLetters"] = records.messages
        if first := next(dead_letters(jetstream, records), None):
            cause = f"it gave up on {counted(records.messages)}. The first, number {first.sequence}, {first.fate}"
            listing, replay = (look.command("eventstack", each, f"{plan.name}/{name}") for each in _COMMANDS)
            troubles.append(StatusIssue(cause, f"See {listing}, correct the cause, and run {replay}."))
    yield ResourceStatus("consumer", name, troubles, _CONSUMERS, facts)


def _reader_of(entry: Planned) -> str:
    ends = (each.end for each in entry.shows if isinstance(each, Arrow))
    return next((f"the module {box.key}" for box in ends if box.shape == "module"), "its reader")


@dataclass(frozen=True)
class _Progress:
    live: Live
    oldest: Message | None
    reader: str
    look: StatusContext

    @property
    def age(self) -> float:
        return seconds_since(self.oldest.time, self.live.info.get("ts")) if self.oldest else 0

    @property
    def patience(self) -> float:
        """A reader may take as long over one message as the consumer gives it."""
        waits = [CONSUMER.effective(self.live.config, "ack_wait"), *self.live.config.get("backoff", ())]
        return float(max(self.look.max_lag, max(waits) / SECOND))

    def _was_active(self, side: str, within: float) -> bool:
        moment = self.live.info[side].get("last_active")
        return bool(moment) and seconds_since(moment, self.live.info.get("ts")) <= within

    @property
    def is_read(self) -> bool:
        """A reader that pulls has no open request while it works, or between two requests."""
        info = self.live.info
        if self.live.config.get("deliver_subject"):
            return bool(info.get("push_bound"))
        at_work = self.patience if info["num_ack_pending"] else self.look.max_lag
        return bool(info["num_waiting"]) or self._was_active("delivered", at_work)

    def facts(self) -> Facts:
        return {
            "backlog": self.live.messages,
            "oldestSeconds": round(self.age) if self.oldest else None,
            "redelivered": self.live.info["num_redelivered"],
            "isRead": self.is_read,
            "isPaused": bool(self.live.info.get("paused")),
        }

    def troubles(self, *, is_held: bool) -> Iterator[StatusIssue]:
        """`is_held` tells whether the config pauses it."""
        look, is_paused = self.look, self.live.info.get("paused")
        if is_paused and is_held:
            yield note("the config pauses it")
        elif is_paused:
            resume = f"`nats consumer resume {self.live.stream} {self.live.consumer}`"
            step = f"If you took `paused` out, run {look.up}. If it was paused by hand, run {resume}."
            yield StatusIssue("it is paused, though not in the config", step)
        elif is_held:
            yield StatusIssue("the config pauses it, but it is not paused", f"Run {look.up}.")
        elif self.oldest and look.component.plan.outputs.get("disabled"):
            yield note("its messages wait, because the stack is disabled")
        elif self.oldest and self.age > (self.patience if self.is_read else look.max_lag):
            cause, step = self._why_behind(self.oldest)
            waiting = f"{counted(self.live.messages)} waiting, the oldest for {rounded_age(self.age)}"
            yield StatusIssue(f"{cause}: {waiting}", step)
        elif self.oldest and not self.is_read:
            yield note("messages wait, and nobody reads it at the moment")

    def _why_behind(self, oldest: Message) -> tuple[str, str]:
        info, logs = self.live.info, f"See the log of {self.reader}"
        if not self.is_read:
            return "nobody reads it", f"See why {self.reader} does not run, or does not connect."
        if info["num_ack_pending"] and info["num_redelivered"]:
            cause = f"its reader keeps failing on {counted(info['num_redelivered'])}, from number {oldest.sequence} on"
            return cause, f"{logs}. With `maxDeliver` and `deadLetters`, such a message is set aside."
        if info["num_ack_pending"] and not self._was_active("ack_floor", self.patience):
            return "its reader takes messages but acknowledges none", f"{logs}, or restart it."
        if 0 < CONSUMER.effective(self.live.config, "max_ack_pending") <= info["num_ack_pending"]:
            return "its readers hold all that `maxAckPending` allows", "Raise that, or make them faster."
        return "it is not keeping up", "Wait, add readers, or allow more with `--max-lag`."
