"""The Adopted step comes last in a component that adopts. It tells later runs that the adoption got to its end."""

from dataclasses import replace

from eventstack.adoption.take import AnyPlan, stored_identity
from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.adoption import ADOPTING
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Diff, Handler, Props
from eventstack.model.kind import Inputs, Kind, Planned
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.plan import CLUSTER, COMPONENT
from eventstack.model.properties import Properties

KIND = Kind("Adopted")


class AdoptedProperties(Properties):
    cluster: Props | None = None
    component: str
    objects: list[list[str]]
    place: str
    """This is the component's path in the config. It is empty if the run could not look for objects to take."""


def with_adopted_step(plan: AnyPlan, place: str) -> AnyPlan:
    objects = [stored_identity(entry) for entry in plan.resources if entry.adoption]
    inputs: Inputs = {"component": COMPONENT, "objects": objects, "place": place}
    if objects:
        inputs["cluster"] = CLUSTER
    step = Planned(KIND, "adopted", inputs, tuple(entry.key for entry in plan.resources))
    return replace(plan, resources=[*plan.resources, step])


class AdoptedHandler(Handler[AdoptedProperties]):
    properties = AdoptedProperties

    def check(self, olds: AdoptedProperties, news: AdoptedProperties) -> Props:
        if news.place and not news.objects and news.component not in self.run.adopting_components:
            warn(
                f"{news.place}: `adopt` is on, and there is nothing to take over. "
                "Remove it, or it will take whatever appears under one of these names later."
            )
        return news

    def diff(self, olds: AdoptedProperties, news: AdoptedProperties) -> Diff:
        return Diff(changes=bool(news.objects))

    def create(self, props: AdoptedProperties) -> tuple[str, Props]:
        for identity in (ObjectId(*parts) for parts in props.objects):
            cluster = cluster_from(props.cluster)
            if cluster.get(identity):
                cluster.patch(identity, {"metadata": {"annotations": {ADOPTING: None}}})
        return "adopted", props
