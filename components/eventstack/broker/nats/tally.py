"""The Tally kind: the consumers of a component whose losses the server is to record for `eventstack status`.

NATS itself keeps no trace of a message that a consumer gave up on, or that a limit dropped before it was read.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from eventstack.broker.connection import Destination
from eventstack.broker.layout import KnownStream
from eventstack.broker.nats.consumers import CONSUMER_KIND
from eventstack.broker.nats.dead_letters import drops_at_a_limit
from eventstack.broker.nats.kind import AssetProperties
from eventstack.model.kind import Inputs, Kind, Planned
from eventstack.model.owner import Owner
from eventstack.model.plan import OWNER_INPUTS, OutputOf, Plan
from eventstack.model.properties import Properties

TALLY_KIND = Kind("Tally")


class Watched(TypedDict):
    stream: str
    consumer: str
    filters: list[str]
    listsGivenUp: bool
    countsDropped: bool
    madeAgainWith: list[Any]
    """A change in these may make the consumer again, and its count with it. They are here for the preview."""


class TallyProperties(Properties):
    server: Inputs
    owner: Owner
    component: str
    consumers: Sequence[Watched] = ()
    refused: Sequence[str] = ()
    """An output: the streams that the server would not make. They are tried again with the next change."""


def watched_consumers(plan: Plan) -> dict[str, Watched]:
    """Returns them by `stream/consumer`."""
    tallies = (TallyProperties.load(entry.inputs) for entry in plan.of("Tally"))
    return {f"{each['stream']}/{each['consumer']}": each for tally in tallies for each in tally.consumers}


def plan_tally(
    destination: Destination, entries: Sequence[Planned], streams_named: Callable[[str], Sequence[KnownStream]]
) -> list[Planned]:
    """Returns no entry if none of the consumers among `entries` can lose a message unseen."""
    watched: dict[str, Watched] = {}
    for entry in entries:
        if entry.kind != CONSUMER_KIND or not entry.inputs.get("reportLosses", True):
            continue
        props = AssetProperties.load(entry.inputs)
        config, streams = props.config, streams_named(props.stream)
        is_limited = any(drops_at_a_limit(stream.config) for stream in streams)
        may_give_up = config["ack_policy"] != "none" and (is_limited or config.get("max_deliver", -1) > 0)
        lists = may_give_up and not props.dead_letters
        # Skipping messages is what `last_per_subject` is for. Only the server knows an external stream's limits.
        counts = (is_limited or not props.reads_managed_stream) and config.get("deliver_policy") != "last_per_subject"
        if lists or counts:
            watched[entry.key] = Watched(
                stream=props.stream,
                consumer=str(props.consumer),
                filters=sorted(config["filter_subjects"]),
                listsGivenUp=lists,
                countsDropped=counts,
                madeAgainWith=[OutputOf(entry.key), props.get("streamId", ""), config],
            )
    inputs = {"server": destination.server, **OWNER_INPUTS, "consumers": list(watched.values())}
    return [Planned(TALLY_KIND, "tally", inputs, after=tuple(watched))] if watched else []
