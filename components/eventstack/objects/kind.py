"""What all Kubernetes objects have in common."""

from dataclasses import dataclass, replace
from typing import Any

from eventstack.model.adoption import APPLIED_ON_ADOPTION, AdoptionProgress
from eventstack.model.changes import Change
from eventstack.model.differences import dig
from eventstack.model.kind import Kind
from eventstack.model.kubernetes import names
from eventstack.model.kubernetes.fields import FIELD_MANAGER, managers_of
from eventstack.model.kubernetes.manifests import annotated, annotation, identify
from eventstack.model.kubernetes.ownership import is_ours, taking_of, warn_of_owners
from eventstack.model.opaque import derive
from eventstack.model.plan import KNOWN_IN_UP, OWNER, Inputs, Planned
from eventstack.model.problems import Findings
from eventstack.objects.clashes import KINDS_WITH_CLASHES, find_clashes

_MARKS = {
    # The default manager is random for each create, and would conflict with our former self.
    "pulumi.com/patchFieldManager": FIELD_MANAGER,
    # A field that was edited by hand has another manager, and `up` is to repair it.
    "pulumi.com/patchForce": "true",
    names.OWNER: OWNER,
}
# Readiness is the Deployment's. The plugin would wait for an address, which no controller may ever give, and for a
# claim of a class that waits for its first consumer to be pending, which a bound one never is again.
_NEVER_AWAITED = ("Service", "Ingress", "HTTPRoute", "PersistentVolumeClaim")
_IMMUTABLE = {
    "Deployment": ["spec.selector"],
    "DaemonSet": ["spec.selector"],
    "StatefulSet": ["spec.selector", "spec.serviceName", "spec.volumeClaimTemplates"],
    "Job": ["spec.template", "spec.selector"],
    "Secret": ["type"],
    "Service": ["spec.clusterIP"],
}


@dataclass(frozen=True)
class ObjectKind(Kind):
    api_version: str = "v1"

    is_bookkeeping = False
    wiring = ()

    @property
    def type(self) -> str:
        return f"kubernetes:{'core/v1' if self.api_version == 'v1' else self.api_version}:{self.name}"

    @property
    def noun(self) -> str:
        return self.name

    @property
    def vets_spec(self) -> bool:
        return self._may_clash

    @property
    def _may_clash(self) -> bool:
        return self.name in KINDS_WITH_CLASHES.get(self.api_version, ())

    def key(self, entry: Planned) -> str:
        return str(identify(entry.inputs))

    def holds(self, manifest: Inputs) -> Inputs | None:
        return None

    def manifest(self, entry: Planned) -> Inputs:
        return entry.inputs

    def vet(self, entry: Planned, live: Inputs, owner: str, findings: Findings) -> Planned:
        taking = taking_of(live, entry.inputs, owner, findings, adopts=entry.adopts)
        if taking and not taking.is_applied:
            return self.taken(entry, live, taking)
        if not is_ours(live, owner):
            return entry
        if written := annotation(live, APPLIED_ON_ADOPTION):
            entry = replace(entry, inputs=annotated(entry.inputs, {APPLIED_ON_ADOPTION: written}), taking=taking)
        warn_of_owners(live, findings, entry.inputs)
        found = find_clashes(entry.inputs, live) if self._may_clash else []
        for clash in found:
            by = " and ".join(managers_of(live, clash.path)) or "someone"
            findings.warn(
                f"{identify(live)} has `{clash.place}` from {by}, which cannot stand beside what the config sets",
                "`up` removes it.",
            )
        return replace(entry, takes=tuple(clash.path for clash in found))

    def taken(self, entry: Planned, live: Inputs, taking: AdoptionProgress) -> Planned:
        # An unknown value turns off the plugin's dry run, which would still meet the former owner's fields.
        written = derive(lambda version, _: version, live["metadata"]["resourceVersion"], KNOWN_IN_UP)
        return replace(entry, inputs=annotated(entry.inputs, {APPLIED_ON_ADOPTION: written}), taking=taking)

    def stored(self, inputs: Inputs) -> Inputs:
        is_skipped = self.name in _NEVER_AWAITED and not annotation(inputs, "pulumi.com/waitFor")
        return annotated(inputs, _MARKS | ({"pulumi.com/skipAwait": "true"} if is_skipped else {}))

    def foreseen(self, change: Change) -> Change:
        paths = [path.split(".") for path in _IMMUTABLE.get(self.name, ())]
        forced_by = [".".join(path) for path in paths if dig(change.live, *path) != dig(change.wanted, *path)]
        return replace(change, forced_by=forced_by)

    def name_of(self, inputs: Inputs) -> Any:
        return dig(inputs, "metadata", "name")
