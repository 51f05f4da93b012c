"""Ends an adoption, and warns of an `adopt` that has nothing left to do."""

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.adoption import ADOPTING
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Diff, Handler, Props
from eventstack.model.kubernetes.manifests import ObjectId


class AdoptedHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        if news["place"] and not news["objects"] and news["component"] not in self.run.adopting_components:
            warn(
                f"{news['place']}: `adopt` is on, and there is nothing to take over. "
                "Remove it, or it will take whatever appears under one of these names later."
            )
        return news

    def diff(self, olds: Props, news: Props) -> Diff:
        return Diff(changes=bool(news["objects"]))

    def create(self, props: Props) -> tuple[str, Props]:
        for identity in (ObjectId(*each) for each in props["objects"]):
            if (cluster := cluster_from(props.get("cluster"))).get(identity):
                cluster.patch(identity, {"metadata": {"annotations": {ADOPTING: None}}})
        return "adopted", props
