"""Keeps publishers out of a stream while it is copied. They get an error in place of an acknowledgement."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from eventstack.broker.nats import position
from eventstack.broker.nats.widening import PARKED
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Json, LiveAsset
from eventstack.model.problems import EventstackError

_UNFINISHED = "Eventstack is filling this stream"
_ANY_FILTER_SINCE = (2, 10)
_NO_SOURCE = {"name": "none", "external": {"api": "_EVENTSTACK.nowhere"}}


def _prefix(stream: str) -> str:
    """A closed stream has this before each of its subjects, so a command that is run again can tell what they were."""
    return f"{PARKED}{stream}.closed."


def open_config(live: LiveAsset) -> Json:
    return live.config | {"subjects": [each.removeprefix(_prefix(live.stream)) for each in live.subjects]}


def is_closed(live: LiveAsset) -> bool:
    return bool(live.config.get("sealed")) or all(each.startswith(_prefix(live.stream)) for each in live.subjects)


@contextmanager
def closed(jetstream: JetStream, live: LiveAsset) -> Iterator[None]:
    """Opens the stream again afterwards, unless it has been deleted."""
    try:
        if not is_closed(live):
            subjects = [_prefix(live.stream) + each for each in live.subjects]
            jetstream.write(live.stream, None, live.config | {"subjects": subjects}, live.whole_mark, is_new=False)
        yield
    except BaseException:
        with suppress(EventstackError):  # The first error says more, and the command or `up` opens it later.
            reopen(jetstream, live.stream)
        raise
    reopen(jetstream, live.stream)


def reopen(jetstream: JetStream, stream: str) -> None:
    if (live := jetstream.stream(stream)) is None:
        return
    if (config := open_config(live))["subjects"] != live.subjects:
        jetstream.write(stream, None, config, live.whole_mark, is_new=False)
    for consumer in filter(position.is_draining, jetstream.consumers(stream)):
        jetstream.pause(consumer, None)


def filling_subject(stream: str) -> str:
    return f"{PARKED}{stream}.filling"


def unfinished_config(jetstream: JetStream, config: Json) -> Json:
    """Returns the config of a copy that nobody can publish to yet, and that drops nothing until it is counted."""
    lifted: Json = {"max_age": 0, "max_msgs": -1, "max_msg_size": -1, "subject_transform": {}}
    lifted |= dict.fromkeys(("sealed", "deny_delete", "deny_purge"), False)
    config = config | lifted | {"description": _UNFINISHED}
    if config.get("mirror"):
        return config
    if jetstream.version < _ANY_FILTER_SINCE:
        # This server takes a consumer whose filter is none of the stream's subjects only if a source is far away.
        config["sources"] = [*config.get("sources", ()), _NO_SOURCE]
    return config | {"subjects": [filling_subject(config["name"])]}


def is_unfinished(live: LiveAsset) -> bool:
    """Nothing that such a stream holds is its own, so it may be deleted."""
    return live.config.get("description") == _UNFINISHED and set(live.subjects) <= {filling_subject(live.stream)}


def discard(jetstream: JetStream, stream: str) -> None:
    if (live := jetstream.stream(stream)) and is_unfinished(live):
        delete_leaving_records(jetstream, live)


def delete_leaving_records(jetstream: JetStream, live: LiveAsset) -> None:
    """The registry's record of the move has to outlive the stream."""
    JetStream.delete(jetstream, live)
