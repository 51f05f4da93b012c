"""Adds the step that ends an adoption to a plan."""

from dataclasses import replace

from eventstack.adoption.step import AnyPlan, place_of
from eventstack.model.kind import Kind
from eventstack.model.plan import CLUSTER, COMPONENT, Planned

KIND = Kind("Adopted")


def with_closing_step(plan: AnyPlan, place: str | None) -> AnyPlan:
    """`place` is the component's in the config. None where the run could not look for objects to take."""
    objects = [place_of(each) for each in plan.resources if each.taking]
    inputs = {"component": COMPONENT, "objects": objects, "place": place or ""} | (
        {"cluster": CLUSTER} if objects else {}
    )
    step = Planned(KIND, "adopted", inputs, tuple(each.key for each in plan.resources))
    return replace(plan, resources=[*plan.resources, step])
