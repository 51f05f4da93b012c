"""Registers Dapr Services, and refuses those that exist and are someone else's unless they are to be adopted."""

from collections.abc import Collection, Iterable, Sequence

import pulumi

from eventstack.dapr.sidecar import APP_ID, ENABLED
from eventstack.dapr.spec import EVERY_APP
from eventstack.engine import values
from eventstack.engine.component import Component
from eventstack.kube.manifests import Manifest, ObjectId, annotated, annotation, identify
from eventstack.kube.names import OWNER
from eventstack.kube.ownership import refuse_foreign
from eventstack.providers import AdoptionProvider


class _Adoption(pulumi.dynamic.Resource, module="eventstack", name="Adoption"):
    pass


def is_dapr_service(manifest: Manifest) -> bool:
    is_marked = manifest["kind"] == "Service" and ENABLED in manifest["metadata"].get("labels", {})
    is_headless = is_marked and manifest.get("spec", {}).get("clusterIP") == "None"
    return is_headless and isinstance(annotation(manifest, APP_ID), str)


class Takeover:
    """`adopt` holds app ids. `consent` tells the user how to add one, which it calls `{app_id}`."""

    def __init__(self, component: Component, adopt: Collection[str], consent: str) -> None:
        self._component, self._adopt, self._consent = component, adopt, consent
        self._foreign: set[ObjectId] = set()

    def check(self, services: Sequence[Manifest]) -> None:
        if (cluster := self._component.cluster) is None:
            return
        namespaces = sorted({service["metadata"]["namespace"] for service in services})
        existing = {identify(live): live for each in namespaces for live in cluster.select("v1", "Service", each)}
        for service in services:
            if (live := existing.get(identify(service))) is not None:
                self._check_existing(service, live)

    def register(
        self, service: Manifest, after: Iterable[pulumi.Resource], key: str | None = None
    ) -> pulumi.CustomResource:
        component, identity, after = self._component, identify(service), list(after)
        if self._adopts(service):
            name = f"{component.component_name}/{key or identity.name}"
            props = {"namespace": identity.namespace, "service": identity.name, "cluster": component.cluster_input}
            after.append(component.track(_Adoption(AdoptionProvider(), name, props, component.child_options(after))))
        if identity in self._foreign and pulumi.runtime.is_dry_run():
            # An unknown value turns off the plugin's dry run, which would still meet the operator's ports.
            service = annotated(service, {APP_ID: values.unknown()})  # type: ignore[dict-item]
        return component.add_manifest(service, after, key)

    def _adopts(self, service: Manifest) -> bool:
        return EVERY_APP in self._adopt or annotation(service, APP_ID) in self._adopt

    def _check_existing(self, service: Manifest, live: Manifest) -> None:
        identity, owner, findings = identify(service), annotation(live, OWNER), self._component.findings
        controller = next(iter(live["metadata"].get("ownerReferences") or ()), None)
        if controller or owner is None:
            self._foreign.add(identity)
        if owner not in (None, self._component.owner):
            refuse_foreign(identity, live, findings)
        elif live["spec"].get("clusterIP") != "None":
            findings.error(f"{identity} exists and is not headless, which cannot be changed", "Delete it.")
        elif identity in self._foreign and not self._adopts(service):
            consent = self._consent.format(app_id=annotation(service, APP_ID))
            holder = controller and f"the Dapr operator, for the {controller['kind']} `{controller['name']}`"
            findings.error(
                f"{identity} belongs to {holder}" if holder else f"{identity} exists, and Eventstack did not make it",
                "To take it over, turn the operator's Service reconciler off (Helm value "
                f"`dapr_operator.serviceReconciler.enabled=false`) and {consent}",
            )
        elif controller:
            findings.warn(
                f"{identity} is taken over from the Dapr operator",
                "If its Service reconciler is still on, it will take the Service back.",
            )
