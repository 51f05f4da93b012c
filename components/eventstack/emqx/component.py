"""EmqxListener: asks EMQX for its listeners, and registers the Service that exposes them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from eventstack.core.opaque import Given, Opaque, derive
from eventstack.core.problems import ConfigPath, Findings, format_path
from eventstack.core.spec import require, to_data
from eventstack.emqx.listeners import Listener
from eventstack.emqx.plan import EmqxObserved, EmqxPlan, plan_emqx, udp_service_name
from eventstack.emqx.spec import EmqxSpec
from eventstack.engine import values
from eventstack.engine.component import Component
from eventstack.engine.guard import LossGuard
from eventstack.engine.namespaces import require_namespaces
from eventstack.kube.manifests import Manifest, ObjectId, identify, new_object
from eventstack.providers import ListenersProvider, PinProvider

# A pod can be ready a little before its API is.
_STARTUP_SECONDS = 60


class _Listeners(pulumi.dynamic.Resource, module="eventstack", name="Listeners"):
    listeners: pulumi.Output[Any]


class _Pin(pulumi.dynamic.Resource, module="eventstack", name="Pin"):
    pass


class EmqxListener(Component):
    """A Service called `name` whose ports follow the listeners that run on all of an EMQX cluster's nodes.

    Put an EMQX that this program deploys under `depends_on`, and the look-up waits for it. `after` orders only the
    Kubernetes objects, and suits their Namespace.
    """

    def __init__(
        self,
        name: str,
        spec: EmqxSpec | Mapping[str, Any],
        opts: pulumi.ResourceOptions | None = None,
        *,
        after: Sequence[pulumi.Resource] = (),
        config_path: ConfigPath | None = None,
        guard: LossGuard | None = None,
    ) -> None:
        super().__init__("EmqxListener", name, opts, config_path, guard)
        with self.building():
            self.spec = require(EmqxSpec, spec, self.findings)
            self.default_namespace = self.spec.namespace
            self._check(after)
            discovery = self._register_discovery()
            plan = plan_emqx(name, self.spec, EmqxObserved(_listeners(discovery), self._pods()), self.findings)
            self.findings.raise_errors()
            self._register(plan, [*self.prerequisites, *after, discovery])
            self.outputs: dict[str, Any] = self.resolve(self._outputs(plan))
            self.register_outputs(self.outputs)

    def _check(self, after: Sequence[pulumi.Resource]) -> None:
        name, spec = self.component_name, self.spec
        plan_emqx(name, spec, None, Findings(self.findings.path, self.findings.errors))
        self.check_references(spec)
        self.findings.raise_errors()
        require_namespaces(self, {spec.namespace: self.findings.at("namespace")}, after)
        names = filter(None, (name, udp_service_name(name, spec)))
        self.refuse_foreign_objects(new_object(ObjectId("v1", "Service", spec.namespace, each)) for each in names)
        self.findings.raise_errors()

    def _register_discovery(self) -> _Listeners:
        may_be_starting = bool(self.prerequisites) and not pulumi.runtime.is_dry_run()
        wait_seconds = (_STARTUP_SECONDS if may_be_starting else 0) if self.prerequisites_exist else values.unknown()
        props = {
            "api": self.provider_input({**to_data(self.spec.api), "timeoutSeconds": self.spec.api.timeout_seconds}),
            "choice": to_data(self.spec.listeners),
            "onFailure": self.spec.on_failure,
            "cluster": self.cluster_input,
            "run": {"place": format_path(self.findings.path), "waitSeconds": wait_seconds},
            "listeners": None,
        }
        name = f"{self.component_name}/listeners"
        return self.track(_Listeners(ListenersProvider(), name, props, self.child_options()))

    def _pods(self) -> Sequence[Manifest] | Opaque:
        if self.spec.backends != "pinned":
            return ()
        if self.cluster is None or not self.prerequisites_exist:
            return Given(values.unknown())
        labels = ",".join(map("=".join, self.spec.selector.items()))
        return self.cluster.select("v1", "Pod", self.spec.namespace, labels)

    def _register(self, plan: EmqxPlan, after: list[pulumi.Resource]) -> None:
        self.services: list[pulumi.CustomResource] = []
        for manifest in plan.services:
            # In turn, so that a node port which moves to the UDP Service is free by then.
            self.services.append(self.add_manifest(manifest, [*after, *self.services]))
        backends = [
            # The API server deletes Endpoints with their Service, and its controller takes them over for a selector.
            self.add_manifest(manifest, self.services, retain_on_delete=manifest["kind"] == "Endpoints")
            for manifest in plan.backends
        ]
        if backends:
            names = [identify(service).name for service in plan.services]
            props = {"namespace": self.spec.namespace, "services": names, "cluster": self.cluster_input}
            self.track(_Pin(PinProvider(), f"{self.component_name}/pin", props, self.child_options(backends)))

    def _outputs(self, plan: EmqxPlan) -> dict[str, Any]:
        name, namespace = self.component_name, self.spec.namespace
        hosts = {identify(service).name: f"{identify(service).name}.{namespace}.svc" for service in plan.services}
        udp_name = udp_service_name(name, self.spec)
        main = name if name in hosts else udp_name or name
        return {
            "namespace": namespace,
            "service": main,
            "host": hosts[main],
            "ports": derive(_port_outputs, plan.ports, hosts[main], hosts.get(udp_name or name, hosts[main])),
        }


def _listeners(discovery: _Listeners) -> list[Listener] | Opaque:
    """Waits for them, because they decide which objects exist."""
    found = values.wait_for(discovery.listeners)
    if found is pulumi.UNKNOWN or found is None:
        return Given(values.unknown())
    return [Listener(**{**entry, "port": int(entry["port"])}) for entry in found]


def _port_outputs(ports: Sequence[Manifest], host: str, udp_host: str) -> dict[str, Any]:
    return {
        port["name"]: {
            "port": port["port"],
            "protocol": port["protocol"],
            "address": f"{udp_host if port['protocol'] == 'UDP' else host}:{port['port']}",
        }
        for port in ports
    }
