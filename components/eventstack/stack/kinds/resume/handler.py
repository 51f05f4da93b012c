"""The Resume resource: brings back the Deployments and CronJobs that a Run stopped, and waits for the pods."""

import pulumi
from pulumi import dynamic

from eventstack.engine.provider import Handler, Props
from eventstack.kube.access import cluster_from
from eventstack.stack.kinds.run.cron import resume_cron_jobs, suspended_cron_jobs
from eventstack.stack.kinds.run.scaling import resume_deployments, stopped_deployments


class ResumeHandler(Handler):
    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        # `stops` lets the preview foresee it. The live mark covers a run that failed and was then reverted.
        if olds["stops"] != news["stops"] or pulumi.contains_unknowns(news):
            return dynamic.DiffResult(changes=True)
        place = cluster_from(news.get("cluster")), news["namespace"]
        stopped = stopped_deployments(*place, _declared(news)) or suspended_cron_jobs(*place, news.get("cronJobs", {}))
        return dynamic.DiffResult(changes=bool(stopped))

    def create(self, props: Props) -> tuple[str, Props]:
        place = cluster_from(props.get("cluster")), props["namespace"]
        resume_deployments(*place, _declared(props), props["timeout"])
        resume_cron_jobs(*place, props.get("cronJobs", {}))
        return "resume", props


def _declared(props: Props) -> dict[tuple[str, str], int | None]:
    return {(each.get("kind", "Deployment"), each["name"]): each.get("replicas") for each in props["deployments"]}
