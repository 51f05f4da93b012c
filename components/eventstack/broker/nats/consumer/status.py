"""The status of a consumer: how far behind it is, and why."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from eventstack.broker.nats.consumer.given_up import dead_letters
from eventstack.broker.nats.consumer.position import first_waiting
from eventstack.broker.nats.fields import CONSUMER
from eventstack.broker.nats.looking import presence, server_of, stream_named
from eventstack.clients.nats.live import Live
from eventstack.clients.nats.messages import Message
from eventstack.engine.status import StatusContext, seconds_since
from eventstack.model.health import Facts, ResourceStatus, StatusIssue, StatusTable, note, rounded_age
from eventstack.model.plan import Arrow, Plan, Planned
from eventstack.model.units import SECOND
from eventstack.model.wording import counted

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


def read(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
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
