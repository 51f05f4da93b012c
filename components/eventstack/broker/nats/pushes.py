"""Finds, on the server, pushes that would reach the wrong reader.

A clash that this run would bring about is refused. One that is there already is a warning: a refusal would not end it.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from eventstack.broker.nats.conflicts import OWN_SUBJECT_FIX
from eventstack.broker.nats.declarations import Declarations, Push, Pushes
from eventstack.broker.nats.subjects import covers
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Live
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Props
from eventstack.model.problems import EventstackError

_REQUESTS_IN_FLIGHT = 16


def consumer_clashes(
    declarations: Declarations, jetstream: JetStream, props: Props, live: Live | None
) -> Iterator[str]:
    subject, group = (props["config"][key] for key in ("deliver_subject", "deliver_group"))
    if not subject:
        return
    key, pushes = f"{props['stream']}/{props['consumer']}", _pushes(declarations, jetstream)
    is_new = live is None or live.config.get("deliver_subject") != subject
    clashes = [
        f"it is pushed to on `{subject}`, and so is the consumer {name} of {other.owner or 'someone else'}: "
        f"each reader gets the other's events. {OWN_SUBJECT_FIX}"
        for name, other in pushes.by_subject[subject].items()
        if other.stream != props["stream"] and other.group != group
    ]
    if group and not pushes.gap:  # without one it may feed that stream on purpose
        clashes += (
            f"it is pushed to on `{subject}`, which the stream {stream.stream} of {stream.owner or 'someone else'} "
            "stores: each side gets the other's events. Set another `deliverSubject`."
            for stream in map(jetstream.stream, jetstream.streams_on(subject))
            if stream and not stream.is_ours(props["owner"])  # ours may be leaving, and the config tells of the rest
        )
    if live:
        pushes.by_subject[live.config.get("deliver_subject", "")].pop(key, None)
    pushes.by_subject[subject][key] = Push(props["stream"], group, props["owner"])
    if is_new and pushes.gap:
        warn(f"cannot tell whether others use the deliver subject `{subject}`: {pushes.gap}")
    if is_new:
        yield from clashes
        return
    for clash in clashes:
        warn(f"the consumer {key}: {clash}")


def stream_clashes(declarations: Declarations, jetstream: JetStream, owner: str, new_subject: str) -> Iterator[str]:
    for subject, sharing in list(_pushes(declarations, jetstream).by_subject.items()):
        for name, push in list(sharing.items()):
            if push.group and push.owner not in (None, owner) and covers(new_subject, subject):
                yield (
                    f"`{new_subject}` would store what is pushed to the consumer {name} of {push.owner}, on "
                    f"`{subject}`. Choose other subjects, or give that consumer another `deliverSubject`."
                )


def _pushes(declarations: Declarations, jetstream: JetStream) -> Pushes:
    listed = declarations.pushes
    return listed.get(jetstream) or listed.setdefault(jetstream, _list(jetstream))


def _list(jetstream: JetStream) -> Pushes:
    """Others' streams may be closed to us, or broken. That must not stop our own deployment."""
    pushes = Pushes()

    def consumers(stream: str) -> list[Live]:
        try:
            return [] if pushes.gap else jetstream.consumers(stream)
        except EventstackError as error:
            pushes.gap = str(error)
            return []

    try:
        streams = jetstream.streams_on("")
    except EventstackError as error:
        return Pushes(gap=str(error))
    with ThreadPoolExecutor(_REQUESTS_IN_FLIGHT) as pool:
        for live in (live for listed in pool.map(consumers, streams) for live in listed):
            if subject := live.config.get("deliver_subject"):
                pushes.by_subject[subject][live.key] = Push(
                    live.stream, live.config.get("deliver_group", ""), live.owner
                )
    return pushes
