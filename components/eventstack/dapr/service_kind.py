"""Plans a Dapr Service, which Dapr's operator may have made, or taken from us."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from eventstack.adoption.former import former_of
from eventstack.dapr.sidecar import APP_ID
from eventstack.dapr.workloads import WORKLOAD_KINDS
from eventstack.model.adoption import AdoptionProgress
from eventstack.model.kubernetes.manifests import Manifest, annotation, identify
from eventstack.model.kubernetes.ownership import owner_of, rival
from eventstack.model.plan import Inputs, Planned
from eventstack.model.problems import Findings
from eventstack.objects.network import ServiceKind
from eventstack.objects.plan import planned_object

_TURN_OFF = "turn the operator's Service reconciler off (Helm value `dapr_operator.serviceReconciler.enabled=false`)"


@dataclass(frozen=True)
class DaprServiceKind(ServiceKind):
    how_to_adopt: str = ""
    workloads: tuple[str, ...] = ()
    """The kind of each workload of the app."""

    def vet(self, entry: Planned, live: Inputs, owner: str, findings: Findings) -> Planned:
        identity, app_id = identify(live), annotation(entry.inputs, APP_ID)
        controller = next(
            (each for each in live["metadata"].get("ownerReferences") or () if each["kind"] in WORKLOAD_KINDS), None
        )
        if rival(live, owner) or (owner_of(live) and not controller):
            return super().vet(entry, live, owner, findings)
        if live["spec"].get("clusterIP") != "None":
            findings.error(f"{identity} exists and is not headless, which cannot be changed", "Delete it.")
        elif not entry.adopts:
            holder = controller and f"the Dapr operator, for the {controller['kind']} `{controller['name']}`"
            findings.error(
                f"{identity} belongs to {holder}" if holder else f"{identity} exists, and Eventstack did not make it",
                f"To take it over, {_TURN_OFF} and {self.how_to_adopt.format(app_id=app_id)}",
            )
        else:
            return self.taken(entry, live, AdoptionProgress(former_of(live)))
        return entry


def plan_dapr_service(
    service: Manifest,
    home: str | None,
    after: Sequence[str],
    adopts: bool,
    how_to_adopt: str,
    workloads: Sequence[str] = ("Deployment",),
) -> Planned:
    """`how_to_adopt` calls the app's id `{app_id}`."""
    kind = DaprServiceKind("Service", "v1", how_to_adopt, tuple(workloads))
    return replace(planned_object(service, home, after), kind=kind, adopts=adopts)
