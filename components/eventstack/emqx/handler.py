"""The live side of the `Listeners` and `Pin` kinds: it asks EMQX, removes stale backends, and reports the status."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from eventstack.clients.emqx import ApiCredentials, EmqxClient, LoginRefusedError, bootstrap_credentials
from eventstack.clients.kubernetes.cluster import cluster_from, read_reference
from eventstack.clients.kubernetes.kubeconfig import ClusterError, ClusterSettings
from eventstack.emqx.backends import SERVICE_NAME, SLICE_MANAGER
from eventstack.emqx.kind import ListenersProperties, PinProperties
from eventstack.emqx.listeners import Selection, matches, require_complete, select, unlisted, why_excluded
from eventstack.emqx.spec import ListenerChoice, check_url
from eventstack.engine.status import StatusContext
from eventstack.model.diagnostics import log, warn
from eventstack.model.emqx import Discovery, DiscoveryError, Listener
from eventstack.model.handler import NOT_YET_KNOWN, Handler, Props, has_unknowns
from eventstack.model.health import ResourceStatus, StatusIssue, StatusTable
from eventstack.model.kind import Inputs, Planned
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.problems import EventstackError, InvalidError
from eventstack.model.waiting import retry

# A booting node starts its listeners one by one for up to 3 s, and its answer looks whole meanwhile.
_BOOT_SECONDS = 4


class ListenersHandler(Handler[ListenersProperties]):
    """Looks the listeners up in `check`, because every preview runs that and knows its result."""

    properties = ListenersProperties

    def check(self, olds: ListenersProperties, news: ListenersProperties) -> Props:
        listeners = NOT_YET_KNOWN if has_unknowns(news) else list(map(asdict, _listeners_to_expose(olds, news)))
        return {key: value for key, value in news.replace(listeners=listeners).items() if key != "run"}

    def create(self, props: ListenersProperties) -> tuple[str, Props]:
        return "listeners", props


def _listeners_to_expose(olds: ListenersProperties, news: ListenersProperties) -> list[Listener]:
    place, choice = news.run.place, news.listener_choice
    known = [listener for listener in olds.known_listeners if not why_excluded(listener, choice)]
    try:
        url, client = _client_for(news)
    except (EventstackError, InvalidError) as error:
        raise EventstackError(f"{place}.api: {error}") from None
    try:
        discovery, selection = retry(lambda: _discover(client, choice, known), _is_transient, news.run.wait_seconds)
    except (DiscoveryError, ClusterError) as error:
        failure = f"{place}: cannot get the listeners of EMQX at {url}: {error}"
        if news.on_failure != "keep" or not known:
            hint = " To go on with the last known ports, set `onFailure: keep`." if known else ""
            raise EventstackError(failure + hint) from None
        warn(f"{failure} The last known ports stay: {', '.join(map(str, known))}.")
        return known
    _report(place, discovery, selection, choice)
    return selection.exposed


def _discover(client: EmqxClient, choice: ListenerChoice, known: list[Listener]) -> tuple[Discovery, Selection]:
    discovery = client.discover()
    selection = select(discovery, choice, known)
    if set(unlisted(discovery, known)) - selection.kept.keys():
        time.sleep(_BOOT_SECONDS)
        discovery = client.discover()
        selection = select(discovery, choice, known)
    require_complete(discovery, selection)
    return discovery, selection


def _is_transient(error: Exception) -> bool:
    return isinstance(error, DiscoveryError | ClusterError) and not isinstance(error, LoginRefusedError)


def _report(place: str, discovery: Discovery, selection: Selection, choice: ListenerChoice) -> None:
    if selection.skipped:
        reasons = (f"\n- {listener} {reason}" for listener, reason in sorted(selection.skipped.items()))
        log.info("%s: not exposed:%s", place, "".join(reasons))
    for listener, reason in sorted(selection.unavailable.items()):
        warn(f"{place}: {listener} is not exposed, because it {reason}.")
    for listener, reason in sorted(selection.kept.items()):
        warn(f"{place}: {listener} {reason}. Its port stays open; to close it, name it in `listeners.exclude`.")
    for gap in discovery.gaps:
        warn(f"{place}: {gap}.")
    for pattern in choice.include:
        if not any(matches(pattern, each.listener) for each in discovery.reported):
            warn(f"{place}.listeners.include: no listener matches `{pattern}`.")


def _client_for(props: ListenersProperties) -> tuple[str, EmqxClient]:
    api, cluster = props.api, props.cluster
    # No value here can end in a line break, but a file or a Secret that holds one usually does.
    texts = {
        key: read_reference(value, cluster).rstrip("\r\n") for key, value in api.items() if key != "timeoutSeconds"
    }
    url = check_url(texts["url"].strip())
    if "bootstrap" in texts:
        credentials = bootstrap_credentials(texts["bootstrap"], texts.get("username"))
    else:
        credentials = ApiCredentials(texts["username"], texts["password"])
    options = {"ca": texts.get("ca"), "server_name": texts.get("serverName"), "timeout": api["timeoutSeconds"]}
    return url, EmqxClient(url, credentials, cluster=ClusterSettings(**(cluster or {})), **options)


def current_listeners(inputs: Inputs) -> tuple[Discovery, Selection]:
    """Asks EMQX for a command, which has resolved the `inputs` of the `Listeners` entry."""
    props = ListenersProperties.load(inputs)
    try:
        _, client = _client_for(props)
        discovery = client.discover()
    except (EventstackError, InvalidError) as error:
        raise EventstackError(f"cannot get EMQX's listeners: {error}") from None
    return discovery, select(discovery, props.listener_choice, props.known_listeners)


_LISTENERS = StatusTable(
    "listeners",
    {"port": lambda facts: f"{facts['port']}/{facts['protocol']}", "service": lambda facts: facts["service"]},
    sort_key=5,
)


def read_status(entry: Planned, context: StatusContext) -> Iterator[ResourceStatus]:
    """Reports whether the live Services lead to each of EMQX's listeners, and to nothing that is gone."""
    plan = context.component.plan
    planned = [each.inputs for each in plan.of("Service")]
    listed = (each for service in planned[:1] for each in _services(service["metadata"]["namespace"], context))
    services = [each for each in listed if is_ours(each, context.component.owner)]
    discovery, selection = current_listeners(context.component.resolve(entry.inputs))
    faults = {listener.key: reason for listener, reason in (selection.unavailable | selection.kept).items()}
    for listener in sorted([*selection.exposed, *selection.unavailable]):
        service_name = next((_name(each) for each in services if _serves(each["spec"]["ports"], listener)), None)
        issues = []
        if reason := faults.get(listener.key):
            issues.append(
                StatusIssue(f"it {reason}", "Start it in EMQX, or exclude it.", "problem" if service_name else "note")
            )
        elif not service_name:
            issues.append(
                StatusIssue("it runs in EMQX, but the Service has no port for it", f"Run {context.up_command}.")
            )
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
    return list(context.list_objects("v1", "Service", namespace).values())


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
            yield StatusIssue(cause, f"Start the listener in EMQX, or run {context.up_command} to close the port.")
    if not context.ready_endpoints(service):
        yield StatusIssue(
            "it leads to no ready pod", f"Check EMQX's pods and `selector`, then run {context.up_command}."
        )


class PinHandler(Handler[PinProperties]):
    """Deletes the slices from a Service's time with a selector. Kubernetes leaves them, and routes to them for ever."""

    properties = PinProperties

    def create(self, props: PinProperties) -> tuple[str, Props]:
        cluster = cluster_from(props.cluster)
        for service in props.services:
            labels = f"{SERVICE_NAME}={service},{SLICE_MANAGER}=endpointslice-controller.k8s.io"
            for stale in cluster.select("discovery.k8s.io/v1", "EndpointSlice", props.namespace, labels):
                cluster.delete(identify(stale))
        return "pin", props
