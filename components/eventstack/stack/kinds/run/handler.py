"""The Run resource: stops pods, then runs a Job once for each version.

It has no `read`. Pulumi's state is the record of what has run, so a Job that is cleaned up changes nothing.
"""

import json

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Diff, Handler, Props
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.kubernetes.names import MODULE_LABEL, STEP_LABEL
from eventstack.model.owner import is_same_owner
from eventstack.model.problems import EventstackError
from eventstack.model.versions import parse_version
from eventstack.stack.database.marks import ALONE, goes_by_name_alone
from eventstack.stack.rollout.live_jobs import StepJobs
from eventstack.stack.rollout.run import (
    DONE_BEFORE,
    KIND,
    MARK_DATABASE,
    database_move,
    database_of,
    migrated_versions,
    schema_ahead,
)
from eventstack.stack.rollout.stopping import await_cron_runs, stop_workloads, suspend_cron_jobs


def _unpack_job(job: Manifest) -> Manifest:
    return job | {"spec": json.loads(job["spec"])} if isinstance(job["spec"], str) else job


class RunHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        if move := database_move(olds, news):
            if move.is_certain and _has_moved_in(olds, news):
                raise EventstackError(
                    f"this {move.text}. Give the module the `postgres` that it had, and its `database`"
                )
            warn(f"{news['namespace']}: {move.text}")
        if "database" not in news and (database := database_of(olds)):
            news = news | {"database": database}  # for when the module is enabled again
        if "job" not in news:
            # Nothing runs, so the version that last did is carried on.
            return news | {"version": olds.get("version", "")} if "version" in olds or "version" in news else news
        if "onDelete" in olds and news["onceFor"] == f"{olds.get('onceFor')}{ALONE}":
            return news | {"onceFor": olds["onceFor"]}  # ephemeral since 0.1.1 or earlier: an upgrade runs no Job
        before, after = (parse_version(props.get("version", "")) for props in (olds, news))
        if not news.get("allowDowngrade", True) and before is not None and after is not None and after < before:
            raise EventstackError(
                f"the database of `{news['module']}` was migrated to {olds['version']}, which {news['version']} may "
                "not be able to use. To go back anyway, set the module's `database.migrate.allowDowngrade: true`"
            )
        return news

    def diff(self, olds: Props, news: Props) -> Diff:
        changed = KIND.differs(olds, news)
        if changed and "job" in news and "version" in news:
            migrated = migrated_versions(olds.get("done", ()), database_of(news))
            if ahead := schema_ahead(news, migrated):
                warn(f"{news['namespace']}: {ahead}")
        # An abandoned upgrade may have left its migration running, and the pods must not come back beside it.
        return Diff(changes=changed or bool("stop" in news and "job" in news and _jobs(news).unfinished()))

    def create(self, props: Props) -> tuple[str, Props]:
        return props["step"], self.update({}, props)

    def update(self, olds: Props, news: Props) -> Props:
        done, once_for = olds.get("done", []), news.get("onceFor")
        if "module" in news and olds.get("owner") != news["owner"]:
            _jobs(news).mark_anew()
        left = olds if _has_moved_in(olds, news) else None
        if left:  # no selector here finds what it has in its former namespace
            _jobs(left).await_others(None)
            if "stop" in left and "stop" in news and "job" in news and once_for not in done:
                _stop(left | {"version": news["version"]})
        if "job" not in news:
            _stop(news)
            if "onceFor" in olds:
                _jobs(news).await_others(None)
                _jobs(news).remove()
        elif once_for in done:
            _jobs(news).await_others(None)
        else:
            _jobs(news).await_others(once_for)
            if not news.get(DONE_BEFORE):
                _run(news, olds.get("version"))
            done = [once_for] if news["step"] == MARK_DATABASE else [*done, once_for]  # a name may come back
        if left:
            _jobs(left).remove()
        return {key: value for key, value in news.items() if key != "job"} | {"done": done}

    def delete(self, props: Props) -> None:
        if "module" not in props:
            return
        _jobs(props).remove()
        if goes_by_name_alone(props.get("onDelete")):
            warn(
                f"the database of `{props['module']}` in {props['namespace']} is kept, because its comment does not "
                "say which environment made it. If nobody uses it, drop it by hand."
            )
        elif "onDelete" in props:
            last = _jobs({**props, "step": props["onDelete"]["metadata"]["labels"][STEP_LABEL]})
            last.run(props["onDelete"], "removal")
            for note in last.notes():
                warn(note)
            last.remove()


def _jobs(props: Props) -> StepJobs:
    cluster = cluster_from(props.get("cluster"))
    module, label = props["module"], props.get("firstName") or props["module"]
    return StepJobs(cluster, props["namespace"], props["owner"], module, props["step"], props["timeout"], label)


def _has_moved_in(olds: Props, news: Props) -> bool:
    """Whether its record is that of another stack, which its module has left."""
    is_apart = "module" in olds and "firstName" in news and olds["namespace"] != news["namespace"]
    return is_apart and not is_same_owner(olds["owner"], news["owner"])


def _stop(props: Props) -> bool:
    """Whether there was anything to stop."""
    place = cluster_from(props.get("cluster")), props["namespace"], props["owner"]
    is_migration = props["step"] == "migrate"
    purpose = f"the migration of {props['module']} to {props['version']}" if is_migration else "new pods to take over"
    return "stop" in props and stop_workloads(*place, props["stop"], props["timeout"], purpose)


def _run(props: Props, last_version: str | None) -> None:
    jobs, stopped = _jobs(props), []
    try:
        if "stop" in props:
            # First, so that the module serves for as long as their last runs take.
            if cron_jobs := suspend_cron_jobs(jobs.cluster, jobs.namespace, jobs.owner, jobs.label):
                stopped.append(f"The CronJobs of `{jobs.module}` are suspended")
                await_cron_runs(jobs.cluster, cron_jobs, jobs.timeout)
            if _stop(props):
                what = f"The module `{jobs.module}`" if MODULE_LABEL in props["stop"] else "The whole stack"
                stopped.insert(0, f"{what} is down: its pods were stopped for this migration")
        jobs.run(_unpack_job(props["job"]), props["onceFor"])
    except EventstackError as error:
        if not stopped:
            raise
        can_go_back = last_version not in (None, "", props.get("version"))
        way_back = f", or until you set its version back to {last_version} and run that" if can_go_back else ""
        raise EventstackError(
            f"{error}\n{'. '.join(stopped)}. This lasts until a `pulumi up` gets past the migration{way_back}."
        ) from None
