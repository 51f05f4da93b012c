"""Plans a stack's Dapr Services and resources, and restarts the apps that read a changed resource."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from eventstack.dapr.plan import compare_internal_ports, services_for
from eventstack.dapr.sidecar import APP_ID, APP_PORT
from eventstack.dapr.spec import EVERY_APP
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, annotation, non_empty
from eventstack.model.kubernetes.names import fit_name
from eventstack.model.kubernetes.used_keys import DAPR_HASH, UsedKeys
from eventstack.model.opaque import Opaque, Value
from eventstack.model.plan import Plan
from eventstack.model.problems import Findings, choose_from, did_you_mean
from eventstack.stack.dapr_consumers import bound_metadata, with_retry_delay
from eventstack.stack.definition import Module, Service
from eventstack.stack.objects import stack_object
from eventstack.stack.pods.data import DataObjects, DataSources, with_hash
from eventstack.stack.pods.workloads import PlannedWorkload
from eventstack.stack.spec.stack import DaprComponent, DaprSubscription


def plan_dapr_services(
    workloads: Sequence[PlannedWorkload], modules: Mapping[str, Module]
) -> Iterator[tuple[Manifest, bool]]:
    """Yields each Service with whether it may be adopted.

    Services that share an app id share one, which takes its options from the first of them.
    """
    manifests: dict[str | None, list[Manifest]] = {}
    services: dict[str | None, list[Service]] = {}
    for workload in workloads:
        if service := next((each for each in workload.services if each.spec.dapr is not None), None):
            manifests.setdefault(service.app_id, []).append(workload.manifest)
            services.setdefault(service.app_id, []).append(service)
    if len(services) > 1:
        first = next(iter(services.values()))[0]
        compare_internal_ports([each[0] for each in manifests.values()], modules[first.module].findings)
    for app_id, members in services.items():
        settings = [service.spec.dapr for service in members if service.spec.dapr is not None]
        for manifest in services_for(manifests[app_id], modules[members[0].module].findings, settings[0]):
            yield manifest, any(each.adopt for each in settings)


def resources_read_by(workload: Manifest, resources: Sequence[Manifest]) -> list[Manifest]:
    template = workload["spec"]["template"]
    app_id, configuration = annotation(template, APP_ID), annotation(template, "dapr.io/config")
    return [
        each
        for each in resources
        if app_id in each.get("scopes", ())
        or (app_id and each["kind"] == "Component" and "scopes" not in each)
        or (each["kind"] == "Configuration" and each["metadata"]["name"] == configuration)
    ]


def secrets_of(resource: Manifest) -> list[UsedKeys]:
    settings = dig(resource, "spec", "metadata") if resource["kind"] == "Component" else None
    references = [dig(each, "secretKeyRef") for each in settings or ()]
    return [UsedKeys("Secret", each["name"], (each.get("key") or each["name"],)) for each in references if each]


def with_dapr_hash(workload: Manifest, resources: Sequence[Manifest], sources: DataSources) -> Manifest:
    """Scopes are left out of the hash, so that a new app restarts no other."""
    read = resources_read_by(workload, resources)
    specs = [[each["kind"], each["metadata"]["name"], each["spec"]] for each in read]
    return with_hash(workload, DAPR_HASH, [use for each in read for use in secrets_of(each)], sources, specs)


class DaprResourcePlanner:
    def __init__(
        self, data: DataObjects, modules: Mapping[str, Module], broker: Plan | None, findings: Findings
    ) -> None:
        """`modules` includes the disabled ones, because a scope may name their apps."""
        self.data, self.broker, self.findings = data, broker, findings
        services = [service for module in modules.values() for service in module.services]
        self.apps = {each.app_id: each for each in services if each.app_id}
        self.running = {each.app_id for each in services if each.app_id and modules[each.module].declared.enabled}

    def manifests(self) -> Iterator[Manifest]:
        declared = self.data.stack.spec.dapr
        for name, spec in sorted(declared.configurations.items()):
            yield self._object("v1alpha1", "Configuration", name, spec=spec)
        for name, component in sorted(declared.components.items()):
            # To Dapr, no scopes mean every app.
            is_open = component.scopes == (EVERY_APP,)
            scopes = [] if is_open else self._scopes(component.scopes, self.findings.at("components", name))
            if scopes or is_open:
                is_on_nats = component.origin and (broker := self.data.stack.broker) and broker.has_streams
                metadata = with_retry_delay(component.metadata) if is_on_nats else component.metadata
                yield self._component(name, name, component, scopes, metadata)
        for name, subscription in sorted(declared.subscriptions.items()):
            place = self.findings.at("subscriptions", name)
            if scopes := self._scopes(subscription.scopes, place):
                yield from self._subscription(name, subscription, scopes, place)

    def _object(self, version: str, kind: str, name: str, **body: Any) -> Manifest:
        return stack_object(self.data.stack, f"dapr.io/{version}", kind, name, **body)

    def _scopes(self, named: Sequence[str] | None, findings: Findings) -> list[str]:
        if named is None and not self.apps:
            findings.warn("no service has `dapr`, so this is left out", "Add `dapr: {}` to a service.")
        for app_id in sorted(set(named or ()) - self.apps.keys()):
            findings.at("scopes").error(f"the stack has no Dapr app `{app_id}`", choose_from(app_id, self.apps))
        return sorted(self.running.intersection(named or self.running))

    def _component(
        self, name: str, key: str, component: DaprComponent, scopes: list[str], metadata: Mapping[str, Value]
    ) -> Manifest:
        settings: dict[str, Value] = {}
        type_, place = component.type, self.findings.at("components", key, "from")
        if component.origin and (broker := self.data.stack.broker):
            type_, settings = broker.dapr_component(place)
        elif component.origin:
            place.error("this needs a broker", "Add to the stack: `broker: {url: nats://HOST:4222}`.")
        entries: list[dict[str, Any]] = []
        for setting, value in sorted({**settings, **metadata}.items()):
            if isinstance(value, Opaque) and value.is_secret:
                stored = self.data.store(None, f"dapr.{key}.{setting}", value)
                entries.append({"name": setting, "secretKeyRef": {"name": stored.secret, "key": stored.key}})
            else:
                entries.append({"name": setting, "value": value})
        options = non_empty(initTimeout=component.init_timeout, ignoreErrors=component.ignore_errors)
        spec = {"type": type_, "version": component.version, "metadata": entries, **options}
        return self._object("v1alpha1", "Component", name, spec=spec, **non_empty(scopes=scopes))

    def _subscription(
        self, name: str, subscription: DaprSubscription, scopes: list[str], findings: Findings
    ) -> Iterator[Manifest]:
        stack, pubsub = self.data.stack, subscription.pubsub
        component = stack.spec.dapr.components.get(pubsub)
        self._check(subscription, component, scopes, findings)
        topic_metadata = stack.broker.dapr_topic_metadata(subscription.topic) if stack.broker else {}
        if component and component.origin and topic_metadata:
            pubsub = fit_name(pubsub, name)
            metadata = bound_metadata(stack, component, subscription) | topic_metadata
            yield self._component(pubsub, subscription.pubsub, component, scopes, metadata)
        bulk = subscription.bulk_subscribe
        spec = non_empty(
            pubsubname=pubsub,
            topic=subscription.topic,
            routes=non_empty(rules=[rule.model_dump() for rule in subscription.rules], default=subscription.route),
            deadLetterTopic=subscription.dead_letter_topic,
            bulkSubscribe=bulk and bulk.model_dump(by_alias=True, exclude_none=True),
            metadata=subscription.metadata,
        )
        yield self._object("v2alpha1", "Subscription", name, spec=spec, scopes=scopes)

    def _check(
        self, subscription: DaprSubscription, component: DaprComponent | None, scopes: list[str], findings: Findings
    ) -> None:
        name, place = subscription.pubsub, findings.at("pubsub")
        if component is None:
            guess = did_you_mean(name, self.data.stack.spec.dapr.components)
            place.warn(f"the stack has no component `{name}`", guess or "Add it, unless something else deploys it.")
        elif component.type and not component.type.startswith("pubsub."):
            place.error(f"`{name}` is not a pub/sub component", "Name one that is.")
        for app_id in scopes:
            app = self.apps[app_id]
            if component and component.scopes and {app_id, EVERY_APP}.isdisjoint(component.scopes):
                findings.at("scopes").error(f"`{name}` is not open to `{app_id}`", "Add it to that one's `scopes`.")
            if app.spec.dapr and not (app.port or app.spec.dapr.app_port or APP_PORT in app.spec.dapr.annotations):
                findings.at("scopes").error(f"`{app_id}` has no port to take events on", "Give its service a `port`.")
