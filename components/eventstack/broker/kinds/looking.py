"""What the status of streams and of consumers have in common."""

import json
from collections.abc import Iterator

from eventstack.broker.client.access import jetstream_for
from eventstack.broker.client.jetstream import JetStream
from eventstack.broker.client.live import Live
from eventstack.core.health import Trouble
from eventstack.core.plan import Planned
from eventstack.core.wording import listed
from eventstack.kube.former import Former
from eventstack.kube.look import Look


def server_of(entry: Planned, look: Look) -> JetStream:
    server = look.component.resolve(entry.inputs["server"])

    def reach() -> JetStream:
        jetstream = jetstream_for(server)
        _ = jetstream.account_limits  # it connects
        return jetstream

    return look.answers.once(json.dumps(server, sort_keys=True), reach)


def stream_named(name: str, jetstream: JetStream, look: Look) -> Live | None:
    return look.answers.once((jetstream, name), lambda: jetstream.stream(name))


def presence(live: Live | None, look: Look) -> Iterator[Trouble]:
    if live is None:
        yield look.absence()
    elif other := live.rival(look.component.environment):
        yield look.rivalry(other)
    elif down := [each["name"] for each in live.info.get("cluster", {}).get("replicas", ()) if each.get("offline")]:
        yield Trouble(f"a replica is offline, on {listed(down)}", "Start that NATS server again.")
    elif live.adopted_from and live.consumer is None:
        yield look.open_takeover([Former.parse(live.adopted_from)])
