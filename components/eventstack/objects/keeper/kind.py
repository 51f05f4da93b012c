"""Adds the keeper to a plan."""

from dataclasses import replace

from eventstack.model.kind import Kind
from eventstack.model.plan import CLUSTER, GIVEN, KEEPER, WHOSE, Plan, Planned
from eventstack.objects.kind import ObjectKind


class KeeperKind(Kind):
    takes_consent = True


KIND = KeeperKind("Keeper")


def with_keeper(plan: Plan) -> Plan:
    outlasting = [entry for entry in plan.resources if entry.kind.outlasts_objects]
    planned = [entry for entry in plan.resources if isinstance(entry.kind, ObjectKind)]
    objects = [entry for entry in planned if not entry.kind.is_retained]
    if not (planned or outlasting):
        return plan
    inputs = {
        "context": {**WHOSE, "cluster": CLUSTER, "expendable": plan.context.get("expendable", False)},
        "items": {entry.key: entry.holds for entry in (*outlasting, *objects) if entry.holds is not None},
        "objects": {entry.key: entry.inputs["apiVersion"] for entry in objects},
        "retained": [entry.key for entry in planned if entry.kind.is_retained],
    }
    after = [*(entry.key for entry in outlasting), *{GIVEN}.intersection(key for each in objects for key in each.after)]
    kept = {id(entry): replace(entry, after=(*entry.after, KEEPER)) for entry in objects}
    rest = [kept.get(id(entry), entry) for entry in plan.resources if not entry.kind.outlasts_objects]
    return replace(plan, resources=[*outlasting, Planned(KIND, "keeper", inputs, tuple(after)), *rest])
