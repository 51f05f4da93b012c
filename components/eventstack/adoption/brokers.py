"""Tells the streams, consumers and buckets that may be adopted which of NACK's objects keeps them."""

from contextlib import suppress
from dataclasses import replace

from eventstack.adoption.owners.nack import as_former, nack_objects
from eventstack.adoption.step import AnyPlan
from eventstack.adoption.steps import warn_of_fight
from eventstack.broker.nats.kind import JetStreamKind
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.engine.component import Component
from eventstack.model.adoption import OwnerRecord
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.plan import Planned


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
        return replace(entry, inputs=entry.inputs | {"former": OwnerRecord(former.text, str(former)).as_input()})

    return replace(plan, resources=list(map(amended, plan.resources)))


def _may_adopt(entry: Planned) -> bool:
    return entry.adopts and isinstance(entry.kind, JetStreamKind)


def _nack_objects(component: Component) -> dict[str, Manifest]:
    with suppress(ClusterError):  # a broker needs no cluster, and a deployer need not be allowed to list these
        return dict(nack_objects(component.cluster)) if component.cluster else {}
    return {}
