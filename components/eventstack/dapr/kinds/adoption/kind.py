"""Plans a Dapr Service. One that exists and is someone else's is refused, unless it is to be taken over."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from eventstack.core.changes import Change, Effect, Preview
from eventstack.core.differences import inline
from eventstack.core.kind import Kind
from eventstack.core.opaque import derive
from eventstack.core.plan import CLUSTER, KNOWN_IN_UP, Inputs, Planned
from eventstack.core.problems import Findings
from eventstack.dapr.sidecar import APP_ID
from eventstack.dapr.workloads import WORKLOAD_KINDS
from eventstack.kube.manifests import Manifest, annotated, annotation, identify
from eventstack.kube.ownership import owner_of, rival
from eventstack.objects.network import ServiceKind
from eventstack.objects.plan import planned_object


class AdoptionKind(Kind):
    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action in ("create", "update"):
            name = "/".join(inline(change.inputs.get(key)) for key in ("namespace", "service"))
            is_again = change.action == "update" and not change.changed
            yield change.effect(f"takes the Service {name} over, if it is the Dapr operator's", drift=is_again)


KIND = AdoptionKind("Adoption")


@dataclass(frozen=True)
class DaprServiceKind(ServiceKind):
    adopts: bool = False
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
        elif not self.adopts:
            holder = controller and f"the Dapr operator, for the {controller['kind']} `{controller['name']}`"
            findings.error(
                f"{identity} belongs to {holder}" if holder else f"{identity} exists, and Eventstack did not make it",
                "To take it over, turn the operator's Service reconciler off (Helm value "
                f"`dapr_operator.serviceReconciler.enabled=false`) and {self.how_to_adopt.format(app_id=app_id)}",
            )
        elif controller:
            findings.warn(
                f"{identity} is taken over from the Dapr operator",
                "If its Service reconciler is still on, it will take the Service back.",
            )
        # An unknown value turns off the plugin's dry run, which would still meet the operator's ports.
        return replace(entry, inputs=annotated(entry.inputs, {APP_ID: derive(lambda _: app_id, KNOWN_IN_UP)}))


def plan_dapr_service(
    service: Manifest,
    home: str | None,
    after: Sequence[str],
    adopts: bool,
    how_to_adopt: str,
    workloads: Sequence[str] = ("Deployment",),
) -> Iterator[Planned]:
    """`how_to_adopt` calls the app's id `{app_id}`."""
    entry, identity = planned_object(service, home, after), identify(service)
    if adopts:
        inputs = {"namespace": identity.namespace, "service": identity.name, "cluster": CLUSTER}
        yield (adoption := Planned(KIND, entry.name, inputs, entry.after))
        entry = replace(entry, after=(*entry.after, adoption.key))
    yield replace(entry, kind=DaprServiceKind("Service", "v1", adopts, how_to_adopt, tuple(workloads)))
