"""What is known of a component's server, and the inputs by which providers reach it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic.alias_generators import to_camel

from eventstack.broker.connection import ConnectionSpec, Destination, account_of
from eventstack.broker.nats.kind import JetStreamKind
from eventstack.broker.stack_spec import Mode
from eventstack.model.broker_url import BrokerUrl, parse_url
from eventstack.model.kubernetes.names import service_address
from eventstack.model.opaque import Opaque, Value, derive
from eventstack.model.plan import CLUSTER, KNOWN_IN_UP, Inputs, Planned
from eventstack.model.sensitive import FromSecret, references_in, with_plain_references
from eventstack.model.spec import to_data

_CONNECTION_KEYS = {to_camel(name) for name in ConnectionSpec.model_fields}


@dataclass(frozen=True)
class ObservedBroker:
    url: BrokerUrl | None = None
    """Without its credentials. None while a preview cannot know it."""
    mode: Mode | None = None
    """The mode that the stack's existing streams are in."""
    reached: bool = False
    """Whether NATS was asked, or had no need to be."""
    is_coming: bool = False
    """Whether the connection depends on something that `up` is yet to make."""

    def confirms(self, url: Value, mode: Mode | None) -> bool:
        """Whether a plan that was made offline, and came to this mode, stands."""
        is_as_assumed = isinstance(url, str) or bool(self.url and self.url.scheme == "nats" and not self.url.parameters)
        return is_as_assumed and self.reached and self.mode in (None, mode)


def server_settings(spec: ConnectionSpec) -> Inputs:
    """The connection's keys, with `cluster` if the address or a credential may lie there."""
    settings = {key: value for key, value in to_data(spec).items() if key in _CONNECTION_KEYS}
    may_tunnel = not spec.direct and (
        not isinstance(spec.url, str) or any(service_address(host) for host, _ in parse_url(spec.url).addresses)
    )
    if may_tunnel or any(isinstance(reference, FromSecret) for _, reference in references_in(settings)):
        settings["cluster"] = CLUSTER
    return settings


def site_of(
    name: str, spec: ConnectionSpec, observed: ObservedBroker | None, namespace: str | None, expendable: bool
) -> Destination:
    server = with_plain_references(server_settings(spec), namespace)
    account = account_of(server)
    server |= {"url": KNOWN_IN_UP} if observed and observed.is_coming else {}
    return Destination(name, server, account, _default_replicas(spec.url, observed), expendable)


def known_url(url: Value, observed: ObservedBroker | None) -> BrokerUrl | None:
    if isinstance(url, str):
        return parse_url(url)
    return observed.url if observed else None


def _default_replicas(url: Value, observed: ObservedBroker | None) -> int | Opaque | None:
    if known := known_url(url, observed):
        return _replicas(known)
    late: Opaque | None = derive(lambda text: _replicas(parse_url(text)), url, conceals=True) if observed else None
    return late


def _replicas(url: BrokerUrl) -> int | None:
    return int(url.parameters["replicas"]) if "replicas" in url.parameters else None


def broker_outputs(spec: ConnectionSpec, entries: Sequence[Planned], mode: Mode | None, topics: Inputs) -> Inputs:
    url = known_url(spec.url, None)  # one behind a reference may be a secret
    outputs: Inputs = {
        "url": url and f"{url.scheme}://{url.hosts}",
        "mode": mode,
        "streams": {},
        "subjects": topics,
        "consumers": {},
    }
    for entry in entries:
        if isinstance(entry.kind, JetStreamKind):
            name, value = entry.kind.output(entry)
            outputs.setdefault(f"{entry.kind.noun}s", {})[name] = value
    return outputs
