"""Tells the guard what the removal of streams and consumers would lose."""

from collections.abc import Mapping

from eventstack.broker.client.access import jetstream_for
from eventstack.broker.kinds import declarations
from eventstack.broker.kinds.consumer.handler import ConsumerHandler
from eventstack.broker.kinds.stream.handler import StreamHandler
from eventstack.broker.losses import removal_loss
from eventstack.core.consent import Loss, warn_once
from eventstack.core.problems import EventstackError
from eventstack.engine.provider import Props


def losses(context: Props, removed: Mapping[str, list[str]]) -> list[Loss]:
    """`removed` has `/stream` and `/stream/consumer`, each with the switches that were on."""
    declarations.current.servers[context["component"]] = context["server"]
    found: dict[str, list[Loss]] = {}
    for key, switches in sorted(removed.items()):
        stream, _, consumer = key.removeprefix("/").partition("/")
        if found.get(stream):
            continue  # a stream's loss includes its consumers'
        props = {"stream": stream, "consumer": consumer, **dict.fromkeys(switches, True)}
        try:
            found[key.removeprefix("/")] = _loss(context, props)
        except EventstackError as error:
            if "keepOnDelete" not in switches or f"/{stream}" not in removed:
                raise EventstackError(
                    f"cannot tell what removing {key.removeprefix('/')} would lose: {error}\n"
                    "If the address or the credentials have changed, deploy that change first."
                ) from None
    return [loss for each in found.values() for loss in each]


def _loss(context: Props, props: Props) -> list[Loss]:
    handler = ConsumerHandler() if props["consumer"] else StreamHandler()
    jetstream = jetstream_for(context["server"])
    live = handler.find(jetstream, props)
    if live is None or live.owner not in (None, context["owner"]):
        return []
    has_moved = declarations.current.holder(live) is not None
    if has_moved or handler.is_kept(jetstream, props, live):
        return []
    if not live.consumer and live.info["state"]["consumer_count"]:
        others = [each.consumer or "" for each in jetstream.consumers(live.stream) if each.owner != context["owner"]]
        if others:
            warn_once(f"the stream {live.stream} takes consumers with it that are not ours: {', '.join(others[:20])}")
    return removal_loss(live, expendable=props.get("expendable", False))
