"""Decides what a run does about a stream or a consumer that the state has, and the server has lost.

A stream is made again, because its publishers fail without it. So is a consumer whose stream drops what it misses, or
that is meant to expire. Any other consumer's messages are safe while it is gone, so its position needs consent.
"""

import os

from eventstack.broker.nats import position
from eventstack.broker.nats.dead_letters import advisory_stream_name
from eventstack.broker.nats.kind import AssetProperties
from eventstack.clients.nats.jetstream import JetStream
from eventstack.guard.checks import REPAIR_VARIABLE
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Refreshed, RunMemory
from eventstack.model.kind import IS_GONE
from eventstack.model.loss import Container, Loss
from eventstack.model.problems import EventstackError, counted


def refresh(run: RunMemory, jetstream: JetStream, props: AssetProperties) -> Refreshed | None:
    """A consumer that needs consent stays in the state, or the run after a refused one would take it for new."""
    origin = props.config.get("mirror", {}).get("name") or props.stream.partition(advisory_stream_name("", ""))[0]
    if any(
        (move := jetstream.last_move(each)) and not move.restored for each in {props.stream, origin or props.stream}
    ):
        return Refreshed(props)  # It is on its way, and the stream's own check says so.
    if props.consumer is None:
        is_harmless = props.config.get("storage") == "memory"
    else:
        stream = jetstream.stream(props.stream)
        is_harmless = stream is None or stream.retention == "workqueue" or position.is_saved(jetstream, props.key)
    if is_harmless:
        return None
    run.refresh_notes.append(_note(props))
    return Refreshed(props, inputs=props.inputs_only() | {IS_GONE: True}) if _losses(jetstream, props) else None


def check(
    run: RunMemory, jetstream: JetStream, olds: AssetProperties, props: AssetProperties, title: str
) -> list[Loss]:
    """Takes an asset that the server lacks, and returns what making it would lose."""
    losses = _losses(jetstream, props) if olds else []
    if _note(props) not in run.refresh_notes:
        return losses
    if REPAIR_VARIABLE in os.environ:
        raise EventstackError(f"{title} has gone since the repair's preview, and a repair does not make it again.")
    if props.consumer is None:
        warn(
            f"{title} is missing on {jetstream.name}, and `up` makes it again, empty. To have its data back, first run "
            "`eventstack stream restore` with a backup."
        )
    elif not losses:
        warn(
            f"{title} is missing on {jetstream.name}, and its position with it. `up` makes it again, and it starts as "
            "its `deliverPolicy` says."
        )
    return losses


def _note(props: AssetProperties) -> tuple[str, str]:
    """Says that the refresh missed the asset, and that it cannot be made again as it was."""
    return f"missing {props.key}", props.component


def _losses(jetstream: JetStream, props: AssetProperties) -> list[Loss]:
    stream = jetstream.stream(props.stream) if props.consumer else None
    if stream is None or stream.retention != "limits" or position.is_saved(jetstream, props.key):
        return []
    config = props.config
    if config.get("inactive_threshold") or config.get("mem_storage") or position.inactivity_limit(stream.config):
        return []
    if jetstream.next_message(props.stream, 1, config["filter_subjects"]) is None:
        return []
    effect = (
        f"makes the missing consumer {props.key} again without its position, so it repeats or skips up to "
        f"{counted(stream.messages)}"
    )
    advice = "A consumer that is made again starts as its `deliverPolicy` says, or at its `optStartSeq`."
    return [Loss(props.key, effect, "consumer", Container("stream", props.stream), advice)]
