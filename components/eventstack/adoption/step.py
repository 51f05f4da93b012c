"""Adds the step that takes objects over to a plan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from eventstack.model.kind import Kind
from eventstack.model.kubernetes.manifests import identify
from eventstack.model.loss import Loss
from eventstack.model.plan import CLUSTER, COMPONENT, GIVEN, OWNER, Inputs, Plan, Planned
from eventstack.objects.kind import ObjectKind

AnyPlan = TypeVar("AnyPlan", bound=Plan)
ADOPTION = "Adoption adoption"
"""Its key. Releases up to 0.2 had one of this kind for each Dapr Service."""
_OUR_LABELS = ("eventstack.dev/", "app.kubernetes.io/name", "app.kubernetes.io/managed-by")


class AdoptionKind(Kind):
    outlasts_objects = takes_consent = True


KIND = AdoptionKind("Adoption")


def place_of(entry: Planned) -> list[str | None]:
    """The parts of its object's `ObjectId`."""
    manifest = entry.kind.manifest(entry)
    assert manifest is not None
    return [part or "" for part in identify(manifest)]


def with_adoption(plan: AnyPlan, losses: Sequence[Loss]) -> AnyPlan:
    """Everything comes after it, so that no step meets an object that is still another's."""
    concerned = [each for each in plan.resources if (each.adopts or each.taking) and each.kind.manifest(each)]
    if not concerned:
        return plan
    whose = {"cluster": CLUSTER, "owner": OWNER, "component": COMPONENT}
    inputs = whose | {
        "takes": [_take(each) for each in concerned if each.taking and not each.taking.is_begun],
        "losses": [[each.name, each.effect, each.advice] for each in losses],
    }
    step = Planned(KIND, "adoption", inputs, holds=whose | {"objects": list(map(place_of, concerned))})
    rest = (
        each if set(each.after) - {GIVEN} else replace(each, after=(*each.after, ADOPTION)) for each in plan.resources
    )
    return replace(plan, resources=[step, *rest])


def before_adoption(plan: AnyPlan, step: Planned) -> AnyPlan:
    """For a step that has to see the objects as their former owner left them."""
    assert step.kind.outlasts_objects
    rest = (replace(each, after=(*each.after, step.key)) if each.key == ADOPTION else each for each in plan.resources)
    return replace(plan, resources=[step, *rest])


def _take(entry: Planned) -> Inputs:
    """With the labels by which a migration finds the pods that it has to stop, before the object is applied."""
    labels = (entry.kind.manifest(entry) or {})["metadata"].get("labels", {})
    ours = {key: value for key, value in labels.items() if key.startswith(_OUR_LABELS) and isinstance(value, str)}
    return {"object": place_of(entry), "labels": ours, "isApplied": isinstance(entry.kind, ObjectKind)}
