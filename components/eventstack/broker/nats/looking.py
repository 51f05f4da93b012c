"""What the status of streams and of consumers have in common."""

import json
from collections.abc import Iterator

from eventstack.adoption.former import Former
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import Live
from eventstack.engine.status import StatusContext
from eventstack.model.health import StatusIssue
from eventstack.model.plan import Planned
from eventstack.model.wording import listed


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
