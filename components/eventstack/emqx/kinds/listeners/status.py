"""The status of EMQX's listeners: whether the live Services lead to each, and to nothing that is gone."""

from collections.abc import Iterator, Sequence

from eventstack.clients.kubernetes.look import Look
from eventstack.emqx.discovery import current_listeners
from eventstack.emqx.listeners import Listener
from eventstack.model.health import Reading, Table, Trouble
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.plan import Planned

_LISTENERS = Table(
    "listeners",
    {"port": lambda facts: f"{facts['port']}/{facts['protocol']}", "service": lambda facts: facts["service"]},
    turn=5,
)


def read(entry: Planned, look: Look) -> Iterator[Reading]:
    plan = look.component.plan
    planned = [each.inputs for each in plan.of("Service")]
    listed = (each for service in planned[:1] for each in _services(service["metadata"]["namespace"], look))
    services = [each for each in listed if is_ours(each, look.component.owner)]
    survey, selection = current_listeners(look.component.resolve(entry.inputs))
    for listener in sorted([*selection.exposed, *selection.unavailable]):
        through = next((_name(each) for each in services if _serves(each["spec"]["ports"], listener)), None)
        troubles = []
        if reason := selection.unavailable.get(listener):
            troubles.append(
                Trouble(f"it {reason}", "Start it in EMQX, or exclude it.", "problem" if through else "note")
            )
        elif not through:
            troubles.append(Trouble("it runs in EMQX, but the Service has no port for it", f"Run {look.up}."))
        facts = {"port": listener.port, "protocol": listener.protocol, "service": through}
        yield Reading("listener", listener.id or listener.name, troubles, _LISTENERS, facts)
    recorded = [Listener(**each) for each in entry.inputs.get("listeners") or ()]
    wanted = {(port["port"], port["protocol"]) for each in planned for port in each["spec"].get("ports", ())}
    wanted -= {each.key for each in recorded}
    wanted |= {each.key for each in (*selection.exposed, *selection.unavailable)}
    for service in services:
        yield Reading("Service", _name(service), list(_troubles(service, wanted, look)))
    yield Reading("EMQX", plan.name, [Trouble(gap, "Check EMQX's nodes.", "unknown") for gap in survey.gaps])


def _services(namespace: str, look: Look) -> list[Manifest]:
    return list(look.listed("v1", "Service", namespace).values())


def _name(service: Manifest) -> str:
    return str(service["metadata"]["name"])


def _serves(ports: Sequence[Manifest], listener: Listener) -> bool:
    """A port of the template may stand for it, under another number or by its name."""
    return any(
        port["protocol"] == listener.protocol
        and (listener.port in (port["port"], port["targetPort"]) or port.get("name") == listener.name)
        for port in ports
    )


def _troubles(service: Manifest, wanted: set[tuple[int, str]], look: Look) -> Iterator[Trouble]:
    for port in service["spec"]["ports"]:
        if (port["port"], port["protocol"]) not in wanted:
            cause = f"its port {port['port']}/{port['protocol']} leads to no listener that is to be exposed"
            yield Trouble(cause, f"Start the listener in EMQX, or run {look.up} to close the port.")
    if not look.ready_endpoints(service):
        yield Trouble("it leads to no ready pod", f"Check EMQX's pods and `selector`, then run {look.up}.")
