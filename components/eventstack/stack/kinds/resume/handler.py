"""The Resume resource: brings back the Deployments and CronJobs that a Run stopped, and waits for the pods."""

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Diff, Handler, Props, has_unknowns
from eventstack.model.kubernetes.manifests import identify, non_empty
from eventstack.stack.rollout.resume import describe_downtime
from eventstack.stack.rollout.stopping import (
    manual_counts,
    restore_counts,
    resume_cron_jobs,
    resume_workloads,
    stopped_workloads,
    suspended_cron_jobs,
)

_ROLLOUT_SECONDS = 600


class ResumeHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        """Pulumi deletes last, so the Deployments that this run disables are still there."""
        disabled = set(news.get("disabled", ()))
        counts = {name: count for name, count in olds.get("counts", {}).items() if name in disabled}
        if olds and not has_unknowns(news.get("cluster", {})):
            going = disabled - set(olds.get("disabled", ()))
            counts |= manual_counts(cluster_from(news.get("cluster")), news["namespace"], going)
        return news | non_empty(counts=counts)

    def diff(self, olds: Props, news: Props) -> Diff:
        if has_unknowns([news.get("cluster", {}), news["deployments"]]):
            return Diff(changes=True)
        cluster, namespace = cluster_from(news.get("cluster")), news["namespace"]
        stopped = stopped_workloads(cluster, namespace, _declared(news))
        if self.run.is_preview:  # in `up` it may be this very run that has stopped them
            for text in describe_downtime(filter(None, (cluster.get(identify(each)) for each in stopped))):
                warn(f"{namespace}: {text}")
        # `stops` lets the preview foresee it. The live mark covers a run that failed and was then reverted.
        differs = any(olds.get(key) != news.get(key) for key in ("stops", "counts")) or has_unknowns(news)
        return Diff(
            changes=bool(differs or stopped or suspended_cron_jobs(cluster, namespace, news.get("cronJobs", {})))
        )

    def create(self, props: Props) -> tuple[str, Props]:
        place = cluster_from(props.get("cluster")), props["namespace"]
        resume_workloads(*place, _declared(props), props["timeout"])
        resume_cron_jobs(*place, props.get("cronJobs", {}))
        return "resume", props

    def update(self, olds: Props, news: Props) -> Props:
        returning = {
            name: count for name, count in olds.get("counts", {}).items() if name not in news.get("counts", ())
        }
        outputs = self.create(news)[1]
        timeout = news["timeout"] or _ROLLOUT_SECONDS
        restore_counts(cluster_from(news.get("cluster")), news["namespace"], returning, timeout)
        return outputs


def _declared(props: Props) -> dict[tuple[str, str], int | None]:
    return {(each.get("kind", "Deployment"), each["name"]): each.get("replicas") for each in props["deployments"]}
