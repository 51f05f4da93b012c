"""Ends an adoption, and warns of an `adopt` that has nothing left to do."""

from pulumi import dynamic

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.engine.provider import Handler, Props
from eventstack.guard.consent import warn_once
from eventstack.model.adoption import ADOPTING
from eventstack.model.kubernetes.manifests import ObjectId

adopting: set[str] = set()
"""The components in which a check of this run has found something to take over on a broker, or could not look."""


class AdoptedHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        if news["place"] and not news["objects"] and news["component"] not in adopting:
            warn_once(
                f"{news['place']}: `adopt` is on, and there is nothing to take over. "
                "Remove it, or it will take whatever appears under one of these names later."
            )
        return news

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=bool(news["objects"]))

    def create(self, props: Props) -> tuple[str, Props]:
        for identity in (ObjectId(*each) for each in props["objects"]):
            if (cluster := cluster_from(props.get("cluster"))).get(identity):
                cluster.patch(identity, {"metadata": {"annotations": {ADOPTING: None}}})
        return "adopted", props
