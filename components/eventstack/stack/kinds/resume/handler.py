"""The Resume resource: brings back the Deployments that a Run stopped, and waits for them."""

import pulumi
from pulumi import dynamic

from eventstack.engine.provider import Handler, Props
from eventstack.kube.access import cluster_from
from eventstack.stack.kinds.run.scaling import resume_deployments, stopped_deployments


class ResumeHandler(Handler):
    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        # `stops` lets the preview foresee it. The live mark covers a run that failed and was then reverted.
        if olds["stops"] != news["stops"] or pulumi.contains_unknowns(news):
            return dynamic.DiffResult(changes=True)
        stopped = stopped_deployments(cluster_from(news.get("cluster")), news["namespace"], _declared(news))
        return dynamic.DiffResult(changes=bool(stopped))

    def create(self, props: Props) -> tuple[str, Props]:
        resume_deployments(cluster_from(props.get("cluster")), props["namespace"], _declared(props), props["timeout"])
        return "resume", props


def _declared(props: Props) -> dict[str, int | None]:
    return {deployment["name"]: deployment.get("replicas") for deployment in props["deployments"]}
