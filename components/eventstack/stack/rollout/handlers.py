"""The live side of Run, which stops pods and runs a Job once, and of Resume, which starts those pods again.

Neither has a `read`. Pulumi's state is the record of what has run, so a Job that is cleaned up changes nothing.
"""

import json
from dataclasses import dataclass, field

from eventstack.clients.kubernetes.cluster import Cluster, cluster_from
from eventstack.guard.checks import GuardMemory, require_consent
from eventstack.model import diagnostics
from eventstack.model.diagnostics import warn
from eventstack.model.differences import dig
from eventstack.model.handler import Diff, Handler, Props, has_unknowns
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, identify
from eventstack.model.kubernetes.names import MODULE_LABEL, NAME_LABEL, STEP_LABEL
from eventstack.model.owner import is_same_owner, split_mark
from eventstack.model.problems import EventstackError
from eventstack.model.versions import parse_version
from eventstack.stack.database.moves import UsedDatabase
from eventstack.stack.rollout import stopping
from eventstack.stack.rollout.live_jobs import StepJobs
from eventstack.stack.rollout.resume import STOPPED_AT, ResumeProperties, describe_downtime
from eventstack.stack.rollout.run import (
    CREATE_DATABASE,
    EPHEMERAL_SUFFIX,
    KIND,
    MARK_DATABASE,
    SHARED_SUFFIX,
    RunProperties,
    downgrade_refusal,
    migrated_versions,
    newer_schema_warning,
)

_DEFAULT_ROLLOUT_SECONDS = 600


@dataclass
class _InUse:
    """The databases that this run's modules have. Every `check` comes before the first removal."""

    databases: list[UsedDatabase] = field(default_factory=list)


class RunHandler(Handler[RunProperties]):
    properties = RunProperties

    def check(self, olds: RunProperties, news: RunProperties) -> Props:
        if olds.database and not news.database:
            news = news.replace(database=olds.database)  # it is needed when the module is enabled again
        elif news.step == CREATE_DATABASE:
            self._check_move(olds, news)
        if news.used_database:
            self.run.part(_InUse).databases.append(news.used_database)
        if news.job is None:
            # Nothing runs, so the version that last ran is carried on.
            has_version = olds.version is not None or news.version is not None
            return news.replace(version=olds.version or "") if has_version else news
        if olds.on_delete and news.once_for == f"{olds.once_for}{EPHEMERAL_SUFFIX}":
            # Releases up to 0.1.1 stored no suffix, and an upgrade of Eventstack must run no Job.
            return news.replace(once_for=olds.once_for)
        if news.once_for == f"{olds.once_for}{SHARED_SUFFIX}":
            return news.replace(once_for=olds.once_for)  # sharing the database that it has needs no check
        before, after = parse_version(olds.version or ""), parse_version(news.version or "")
        if not news.allow_downgrade and before is not None and after is not None and after < before:
            raise EventstackError(downgrade_refusal(news.module, olds.version, news.version))
        return news

    def _check_move(self, olds: RunProperties, news: RunProperties) -> None:
        """The Inventory has asked already, unless it could not know the address or an earlier release wrote it."""
        if (move := news.move_from(olds)) is None:
            return
        if move.is_certain:
            title = split_mark(olds.owner)[1]
            loss = move.loss(self.run.renames.present_title(title).partition("/")[2])
            require_consent(self.run, title, [loss], is_ephemeral=move.new.database.is_ephemeral)
        else:
            _warn_of_effect(news.namespace, move.text)

    def diff(self, olds: RunProperties, news: RunProperties) -> Diff:
        if not (KIND.differs(olds, news) or news.superseded):
            # An abandoned upgrade may have left its migration running, and the pods must not come back beside it.
            return Diff(changes=bool(news.stop and news.job and _jobs_of(news).unfinished()))
        if news.job is not None and news.version:
            migrated = migrated_versions(olds.done, news.database)
            if warning := newer_schema_warning(news.module, news.version, migrated):
                _warn_of_effect(news.namespace, warning)
        return Diff(changes=True)

    def create(self, props: RunProperties) -> tuple[str, Props]:
        return props.step, self.update(RunProperties(), props)

    def update(self, olds: RunProperties, news: RunProperties) -> Props:
        if news.module and not (olds.module and olds.owner == news.owner):
            _jobs_of(news).update_owner_mark()
        has_moved = _comes_from_another_stack(olds, news)
        is_due = news.job is not None and news.once_for not in olds.done
        if has_moved:  # no selector in the new namespace finds what the module has in the former one
            _jobs_of(olds).await_others(None)
            if is_due and news.stop:
                _stop_workloads(olds.replace(version=news.version))
        done = list(olds.done)
        if news.job is None or news.once_for is None:
            _stop_workloads(news)
            if news.superseded:
                _stop_workloads(news.replace(stop=f"{NAME_LABEL} in ({','.join(news.superseded)})"))
            if olds.once_for:
                _jobs_of(news).await_others(None)
                _jobs_of(news).remove()
        elif is_due:
            _jobs_of(news).await_others(news.once_for)
            if not news.done_before:
                _stop_and_run(news, _with_parsed_spec(news.job), news.once_for, olds.version)
            # A stack may go back to an earlier name or database, which is then marked and checked again.
            done = [news.once_for] if news.step in (MARK_DATABASE, CREATE_DATABASE) else [*done, news.once_for]
        else:
            _jobs_of(news).await_others(None)
        if has_moved:
            _jobs_of(olds).remove()
        return {key: value for key, value in news.replace(done=done).items() if key != "job"}

    def delete(self, props: RunProperties) -> None:
        if not props.module:
            return
        _jobs_of(props).remove()
        if props.has_unsafe_drop_job:
            warn(
                f"the database of `{props.module}` in {props.namespace} is kept, because its comment does not "
                "say which environment made it. If nobody uses it, drop it by hand."
            )
        elif props.on_delete and not self._is_still_wanted(props):
            jobs = _jobs_of(props.replace(step=props.on_delete["metadata"]["labels"][STEP_LABEL]))
            jobs.run(props.on_delete, "removal")
            for message in jobs.termination_messages():
                warn(message)
            jobs.remove()

    def _is_still_wanted(self, props: RunProperties) -> bool:
        """The stored Job dates from when the stack was ephemeral, and the module was the database's user."""
        present_title, database = self.run.renames.present_title, props.used_database
        if present_title(split_mark(props.owner)[1]) in map(present_title, self.run.part(GuardMemory).lasting):
            return True
        return database is not None and any(map(database.is_same, self.run.part(_InUse).databases))


class ResumeHandler(Handler[ResumeProperties]):
    properties = ResumeProperties

    def check(self, olds: ResumeProperties, news: ResumeProperties) -> Props:
        """Pulumi deletes last, so the Deployments that this run disables are still there to be counted."""
        counts = {name: count for name, count in olds.counts.items() if name in news.disabled}
        if olds and not has_unknowns(news.cluster):
            newly_disabled = set(news.disabled) - set(olds.disabled)
            counts |= stopping.manual_counts(cluster_from(news.cluster), news.namespace, newly_disabled)
        return news.replace(counts=counts) if counts else news

    def diff(self, olds: ResumeProperties, news: ResumeProperties) -> Diff:
        if has_unknowns([news.cluster, news.deployments]):
            return Diff(changes=True)
        cluster = cluster_from(news.cluster)
        stopped = stopping.stopped_workloads(cluster, news.namespace, news.declared_replicas)
        if self.run.is_preview:  # in `up`, this very run may have stopped them
            _warn_of_downtime(cluster, news.namespace, stopped)
        if olds.stops != news.stops or olds.counts != news.counts or has_unknowns(news):
            return Diff(changes=True)
        # Only the live annotations tell of a run that failed and was then reverted.
        return Diff(changes=bool(stopped or stopping.suspended_cron_jobs(cluster, news.namespace, news.cron_jobs)))

    def create(self, props: ResumeProperties) -> tuple[str, Props]:
        return "resume", self.update(ResumeProperties(), props)

    def update(self, olds: ResumeProperties, news: ResumeProperties) -> Props:
        cluster = cluster_from(news.cluster)
        stopping.resume_workloads(cluster, news.namespace, news.declared_replicas, news.timeout)
        stopping.resume_cron_jobs(cluster, news.namespace, news.cron_jobs)
        returning = {name: count for name, count in olds.counts.items() if name not in news.counts}
        stopping.restore_counts(cluster, news.namespace, returning, news.timeout or _DEFAULT_ROLLOUT_SECONDS)
        return news


def _warn_of_downtime(cluster: Cluster, namespace: str, stopped: list[Manifest]) -> None:
    # A renamed module's stopped Deployments have its former name, which no Resume lists.
    deployments = cluster.select("apps/v1", "Deployment", namespace, metadata_only=True)
    identities = {identify(each) for each in (*stopped, *deployments) if annotation(each, STOPPED_AT) is not None}
    if identities:
        metadata = dig(cluster.get(ObjectId("v1", "Namespace", None, namespace)), "metadata")
        for text in describe_downtime(filter(None, map(cluster.get, identities)), metadata):
            _warn_of_effect(namespace, text)


def _warn_of_effect(namespace: str, text: str) -> None:
    """A review leaves this warning out if a kind words the same effect."""
    warning = f"{namespace}: {text}"
    warn(diagnostics.message(warning, diagnostics.Record("effect", {"text": text, "message": warning})))


def _jobs_of(run: RunProperties) -> StepJobs:
    cluster = cluster_from(run.cluster)
    return StepJobs(cluster, run.namespace, run.owner, run.module, run.step, run.timeout, run.module_label)


def _comes_from_another_stack(olds: RunProperties, news: RunProperties) -> bool:
    if not (olds.module and news.first_name):
        return False
    return olds.namespace != news.namespace and not is_same_owner(olds.owner, news.owner)


def _with_parsed_spec(job: Manifest) -> Manifest:
    return job | {"spec": json.loads(job["spec"])} if isinstance(job["spec"], str) else job


def _stop_workloads(run: RunProperties) -> bool:
    """Tells whether there was anything to stop."""
    if not run.stop:
        return False
    purpose = f"the migration of {run.module} to {run.version}" if run.step == "migrate" else "new pods to take over"
    return stopping.stop_workloads(cluster_from(run.cluster), run.namespace, run.owner, run.stop, run.timeout, purpose)


def _stop_and_run(run: RunProperties, job: Manifest, once_for: str, last_version: str | None) -> None:
    """If that fails, the error also says what stays stopped."""
    jobs, stopped = _jobs_of(run), []
    try:
        if run.stop:
            # The CronJobs come first, so that the module serves for as long as their last runs take.
            if cron_jobs := stopping.suspend_cron_jobs(jobs.cluster, run.namespace, run.owner, run.module_label):
                stopped.append(f"The CronJobs of `{run.module}` are suspended")
                stopping.await_cron_runs(jobs.cluster, cron_jobs, run.timeout)
            if _stop_workloads(run):
                what = f"The module `{run.module}`" if MODULE_LABEL in run.stop else "The whole stack"
                stopped.insert(0, f"{what} is down: its pods were stopped for this migration")
        jobs.run(job, once_for)
    except EventstackError as error:
        if not stopped:
            raise
        can_go_back = last_version and last_version != run.version
        way_back = f", or until you set its version back to {last_version} and run that" if can_go_back else ""
        raise EventstackError(
            f"{error}\n{'. '.join(stopped)}. This lasts until a `pulumi up` gets past the migration{way_back}."
        ) from None
