"""The status of a stream: what it holds, against its limits."""

from collections.abc import Iterator

from eventstack.broker.nats.fields import config_key
from eventstack.broker.nats.looking import presence, server_of, stream_named
from eventstack.clients.nats.live import Live
from eventstack.engine.status import StatusContext
from eventstack.model.differences import dig
from eventstack.model.health import Facts, ResourceStatus, StatusIssue, StatusTable, rounded_size
from eventstack.model.plan import Planned

_NEARLY_FULL = 0.9
_LIMITS = {"messages": "max_msgs", "bytes": "max_bytes"}


def _count(facts: Facts) -> str:
    return " of ".join(f"{facts[key]:,}" for key in ("messages", "maxMsgs") if facts[key] is not None)


def _size(facts: Facts) -> str:
    return " of ".join(rounded_size(facts[key]) for key in ("bytes", "maxBytes") if facts[key] is not None)


STREAMS = StatusTable("streams", {"messages": _count, "size": _size}, sort_key=3)


def read(entry: Planned, look: StatusContext) -> Iterator[ResourceStatus]:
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
