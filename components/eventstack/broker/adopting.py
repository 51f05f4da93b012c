"""Tells the streams, consumers and buckets that may be adopted which of NACK's objects keeps them."""

from contextlib import suppress
from dataclasses import replace

from eventstack.broker.kinds.jetstream_kind import JetStreamKind
from eventstack.broker.nack import as_former, nack_objects
from eventstack.core.plan import Planned
from eventstack.engine.adopting import warn_of_fight
from eventstack.engine.component import Component
from eventstack.kube.kubeconfig import ClusterError
from eventstack.kube.manifests import Manifest
from eventstack.objects.adoption.kind import AnyPlan


def with_former_owners(component: Component, plan: AnyPlan) -> AnyPlan:
    if not any(map(_may_adopt, plan.resources)):
        return plan
    keepers = _nack_objects(component)

    def amended(entry: Planned) -> Planned:
        if not (_may_adopt(entry) and (keeper := keepers.get(entry.name))):
            return entry
        former = as_former(keeper)
        if not (keeper["spec"].get("preventUpdate") and keeper["spec"].get("preventDelete")):
            warn_of_fight(component, former)
        return replace(entry, inputs=entry.inputs | {"former": former.text})

    return replace(plan, resources=list(map(amended, plan.resources)))


def _may_adopt(entry: Planned) -> bool:
    return entry.adopts and isinstance(entry.kind, JetStreamKind)


def _nack_objects(component: Component) -> dict[str, Manifest]:
    with suppress(ClusterError):  # a broker needs no cluster, and a deployer need not be allowed to list these
        return dict(nack_objects(component.cluster)) if component.cluster else {}
    return {}
