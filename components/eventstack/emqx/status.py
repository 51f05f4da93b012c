"""Reports whether the live Services lead to each of EMQX's listeners, and to nothing that is gone."""

from collections.abc import Iterator, Sequence

from eventstack.emqx.kind import ListenersProperties
from eventstack.emqx.observe import current_listeners
from eventstack.engine.status import StatusContext
from eventstack.model.emqx import Listener
from eventstack.model.health import ResourceStatus, StatusIssue, StatusTable
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.kubernetes.ownership import is_ours

_LISTENERS = StatusTable(
    "listeners",
    {"port": lambda facts: f"{facts['port']}/{facts['protocol']}", "service": lambda facts: facts["service"]},
    sort_key=5,
)


def read(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    plan = context.component.plan
    planned = [each.inputs for each in plan.of("Service")]
    listed = (each for service in planned[:1] for each in _services(service["metadata"]["namespace"], context))
    services = [each for each in listed if is_ours(each, context.component.owner)]
    discovery, selection = current_listeners(context.component.resolve(entry.inputs))
    for listener in sorted([*selection.exposed, *selection.unavailable]):
        service_name = next((_name(each) for each in services if _serves(each["spec"]["ports"], listener)), None)
        issues = []
        if reason := selection.unavailable.get(listener):
            issues.append(
                StatusIssue(f"it {reason}", "Start it in EMQX, or exclude it.", "problem" if service_name else "note")
            )
        elif not service_name:
            issues.append(StatusIssue("it runs in EMQX, but the Service has no port for it", f"Run {context.up}."))
        facts = {"port": listener.port, "protocol": listener.protocol, "service": service_name}
        yield ResourceStatus("listener", listener.id or listener.name, issues, _LISTENERS, facts)
    recorded = ListenersProperties.load(entry.inputs).known_listeners
    wanted = {(port["port"], port["protocol"]) for each in planned for port in each["spec"].get("ports", ())}
    wanted -= {each.key for each in recorded}
    wanted |= {each.key for each in (*selection.exposed, *selection.unavailable)}
    for service in services:
        yield ResourceStatus("Service", _name(service), list(_service_issues(service, wanted, context)))
    yield ResourceStatus(
        "EMQX", plan.name, [StatusIssue(gap, "Check EMQX's nodes.", "unknown") for gap in discovery.gaps]
    )


def _services(namespace: str, context: StatusContext) -> list[Manifest]:
    return list(context.listed("v1", "Service", namespace).values())


def _name(service: Manifest) -> str:
    return str(service["metadata"]["name"])


def _serves(ports: Sequence[Manifest], listener: Listener) -> bool:
    """A port of the template may stand for it, under another number or by its name."""
    return any(
        port["protocol"] == listener.protocol
        and (listener.port in (port["port"], port["targetPort"]) or port.get("name") == listener.name)
        for port in ports
    )


def _service_issues(service: Manifest, wanted: set[tuple[int, str]], context: StatusContext) -> Iterator[StatusIssue]:
    for port in service["spec"]["ports"]:
        if (port["port"], port["protocol"]) not in wanted:
            cause = f"its port {port['port']}/{port['protocol']} leads to no listener that is to be exposed"
            yield StatusIssue(cause, f"Start the listener in EMQX, or run {context.up} to close the port.")
    if not context.ready_endpoints(service):
        yield StatusIssue("it leads to no ready pod", f"Check EMQX's pods and `selector`, then run {context.up}.")
