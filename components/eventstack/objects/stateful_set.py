"""The StatefulSet of a service with `storage`. Its claim templates cannot change, but its claims can grow."""

from dataclasses import replace
from typing import Any

from eventstack.model.changes import Change
from eventstack.model.differences import dig, mappings_at
from eventstack.model.kubernetes.names import STATEFUL
from eventstack.model.plan import Inputs, Planned
from eventstack.model.problems import Findings
from eventstack.objects.workload import WorkloadKind

_TEMPLATES = ("spec", "volumeClaimTemplates")


class StatefulSetKind(WorkloadKind):
    def vet(self, entry: Planned, live: Inputs, owner: str, findings: Findings) -> Planned:
        entry = super().vet(entry, live, owner, findings)
        if not _keeps_templates(entry.inputs, live):
            return entry
        kept = [
            {
                "metadata": wanted["metadata"] | {key: found["metadata"].get(key) for key in ("labels", "annotations")},
                "spec": wanted["spec"] | {"resources": found["spec"]["resources"]},
            }
            for wanted, found in zip(dig(entry.inputs, *_TEMPLATES), dig(live, *_TEMPLATES), strict=True)
        ]
        return replace(entry, inputs=entry.inputs | {"spec": entry.inputs["spec"] | {_TEMPLATES[1]: kept}})

    def foreseen(self, change: Change) -> Change:
        change = super().foreseen(change)
        if not _keeps_templates(change.wanted, change.live):
            return change
        return replace(change, forced_by=[path for path in change.forced_by if path != ".".join(_TEMPLATES)])

    def has_plain_rollout(self, inputs: Inputs) -> bool:
        strategy = dig(inputs, "spec", "updateStrategy")
        return _is_for_storage(inputs) and not strategy


def _is_for_storage(inputs: object) -> bool:
    return dig(inputs, "metadata", "labels", STATEFUL) is not None


def _keeps_templates(wanted: object, live: object) -> bool:
    def outline(inputs: object) -> list[Any]:
        return [
            (dig(each, "metadata", "name"), dig(each, "spec", "accessModes"), dig(each, "spec", "storageClassName"))
            for each in mappings_at(inputs, *_TEMPLATES)
        ]

    return _is_for_storage(wanted) and outline(wanted) == outline(live)
