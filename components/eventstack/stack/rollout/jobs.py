"""Plans a module's Jobs: those that manage its database, its hooks, its migration and its CronJobs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import MODULE_LABEL, STACK_LABEL, STEP_LABEL, fit_name
from eventstack.model.opaque import Value, concat
from eventstack.model.problems import Findings
from eventstack.model.versions import at_least, parse_version
from eventstack.stack.database import postgres, role_sql, roles
from eventstack.stack.definition import Module
from eventstack.stack.objects import Patcher, stack_labels, stack_object
from eventstack.stack.pods.builder import PodBuilder
from eventstack.stack.pods.variables import BUILT_IN_GROUPS
from eventstack.stack.rollout.run import (
    CREATE_DATABASE,
    CREATE_EXTENSIONS,
    CREATE_LOGIN,
    EPHEMERAL_SUFFIX,
    RETIRE_LOGINS,
    SHARED_SUFFIX,
    Run,
)
from eventstack.stack.spec.module import CRON_JOB_NAME_LIMIT, Hook, JobSpec
from eventstack.stack.spec.pods import inherit
from eventstack.stack.spec.values import seconds

_JOB_TIMEOUT = "30m"


@dataclass(frozen=True)
class ModuleSteps:
    """A step that is not due, like each step of a disabled module, has no Job and only keeps its record."""

    database: Sequence[Run]
    login: Sequence[Run]
    pre_upgrade: Sequence[Run]
    migration: Run | None
    migrates_concurrently: bool
    post_upgrade: Sequence[Run]
    cron_jobs: Sequence[Manifest]
    retire_logins: Sequence[Run]
    """This ends the module's earlier logins, once no pod has them."""
    stops: Sequence[Run] = ()
    """These stop pods that must not run beside the module's new ones."""
    routes_wait_for_pods: bool = False
    """If true, other pods take the module's outside traffic until its own are ready."""

    def manifests(self) -> list[Manifest]:
        runs = (*self.database, *self.login, *self.retire_logins, *self.pre_upgrade, self.migration, *self.post_upgrade)
        return [*self.cron_jobs, *(run.job for run in runs if run and run.job)]


class JobPlanner:
    def __init__(self, pods: PodBuilder, module: Module, patch: Patcher) -> None:
        self.pods, self.stack, self.module, self.patch = pods, pods.stack, module, patch
        self.server = postgres.server_of(self.stack, module)
        self.role = roles.own_role(self.stack, module) if self.server else None
        self.database_id = postgres.database_id(self.stack, module)

    def plan(self) -> ModuleSteps:
        spec = self.module.spec
        database, migration = [*self._create_database(), *self._create_extensions()], self._migrate()
        return ModuleSteps(
            database=database,
            login=self._login_step(CREATE_LOGIN, role_sql.GRANT_SQL),
            retire_logins=self._login_step(RETIRE_LOGINS, role_sql.RETIRE_SQL),
            pre_upgrade=list(self._hooks("pre-upgrade", "preUpgrade", spec.pre_upgrade)),
            migration=migration,
            migrates_concurrently=bool(spec.database and spec.database.migrate and spec.database.migrate.concurrent),
            post_upgrade=list(self._hooks("post-upgrade", "postUpgrade", spec.post_upgrade)),
            cron_jobs=list(self._cron_jobs()) if self.module.declared.enabled else [],
        )

    def sql_step(self, step: str, sql: str, variables: Mapping[str, Value], once_for: Value) -> Run:
        if not self.module.declared.enabled:
            return Run(self.module.name, step)
        job, timeout = self._psql_job(step, sql, variables), _timeout(self._inherit(JobSpec()))
        return Run(self.module.name, step, job=job, once_for=once_for, timeout=timeout)

    def _create_database(self) -> list[Run]:
        if self.server is None or self.module.spec.database is None:
            return []
        run = Run(self.module.name, CREATE_DATABASE)
        if postgres.creates_database(self.server):
            use, drop = postgres.database_use(self.stack, self.module), None
            once_for = concat(self.database_id, {"alone": EPHEMERAL_SUFFIX, "shared": SHARED_SUFFIX}.get(use, ""))
            if use == "alone":
                sql = postgres.DROP_SQL + (role_sql.DROP_SQL if self.role else "")
                drop = self._psql_job("drop-database", sql, {"ROLE": self.role.owner} if self.role else {})
            variables = {"TEMPLATE": self.module.spec.database.template or ""}
            run = replace(self.sql_step(run.step, postgres.CREATE_SQL, variables, once_for), on_delete=drop)
        database = postgres.describe_database(self.stack, self.module)
        return [replace(run, database=database) if self.module.declared.enabled else run]

    def _create_extensions(self) -> list[Run]:
        if self.server is None or not (database := self.module.spec.database) or not database.extensions:
            return []
        names = ",".join(sorted(set(database.extensions)))
        once_for = concat(names, " in ", self.database_id)
        return [self.sql_step(CREATE_EXTENSIONS, postgres.EXTENSIONS_SQL, {"EXTENSIONS": names}, once_for)]

    def _login_step(self, step: str, sql: str) -> list[Run]:
        if self.server is None or self.role is None:
            return []
        grace = max((service.spec.grace_seconds for service in self.module.services), default=0)
        once_for = concat(self.role.login_in_clear, " in ", self.database_id)
        variables = dict(self.role.variables(grace))
        if step == CREATE_LOGIN:  # it tries the login
            uri = postgres.psql_uri(self.server, self.role.login, self.stack.database_name(self.module))
            variables |= {"LOGIN_URI": uri, "PASSWORD": self.role.password}
        return [self.sql_step(step, sql, variables, once_for)]

    def _migrate(self) -> Run | None:
        module = self.module
        if module.spec.database is None or (migration := module.spec.database.migrate) is None:
            return None
        if not module.declared.enabled:
            return Run(module.name, "migrate")
        spec = self._inherit(migration)
        if not spec.command and "args" not in spec.model_fields_set:
            spec = spec.model_copy(update={"args": ("migrate",)})
        name = fit_name(module.name, module.version, "db-migration")
        job = self._job("migrate", name, "migrate", spec, module.findings.at("database", "migrate"))
        # In light mode the module's pods are the stack's one pod.
        own_pods = f"{STACK_LABEL}={self.stack.name}" + (
            "" if self.stack.spec.light else f",{MODULE_LABEL}={module.data_name}"
        )
        return Run(
            module.name,
            "migrate",
            job=self.patch(job),
            once_for=concat(self._release(), " in ", self.database_id),
            stop=own_pods if migration.shutdown else None,
            version=module.version,
            allow_downgrade=migration.allow_downgrade if "allow_downgrade" in migration.model_fields_set else None,
            database=postgres.describe_database(self.stack, module),
            timeout=_timeout(spec),
        )

    def _hooks(self, phase: str, config_key: str, hooks: Sequence[Hook]) -> Iterator[Run]:
        """Hooks with a threshold run first, lowest first, and those for every version last."""
        module, seen = self.module, set()
        ordered = sorted(enumerate(hooks), key=lambda each: (not each[1].since, parse_version(each[1].since or "v0")))
        for index, hook in ordered:
            step = fit_name(phase, *([hook.since.replace(".", "-")] if hook.since else []), hook.name)
            findings = module.findings.at(config_key, index)
            if step in seen:
                findings.error(f"another hook is named `{hook.name}` too", "Rename one.")
            elif not module.declared.enabled or (hook.since and not at_least(module.version, hook.since)):
                yield Run(module.name, step)
            else:
                spec = self._inherit(hook)
                name = fit_name(module.name, hook.since or module.version, phase, hook.name)
                job = self.patch(self._job(step, name, hook.name, spec, findings))
                yield Run(module.name, step, job=job, once_for=hook.since or self._release(), timeout=_timeout(spec))
            seen.add(step)

    def _cron_jobs(self) -> Iterator[Manifest]:
        module = self.module
        for key, cron in sorted(module.spec.cron_jobs.items()):
            # A CronJob is named like data, so that a module never has two that run side by side.
            name = cron.name or fit_name(module.data_name, key, limit=CRON_JOB_NAME_LIMIT)
            job = self._job(fit_name("cron", key), name, key, self._inherit(cron), module.findings.at("cronJobs", key))
            spec = non_empty(
                schedule=cron.schedule,
                timeZone=cron.time_zone,
                suspend=cron.suspend or self.stack.spec.disabled,
                concurrencyPolicy=cron.concurrency_policy,
                jobTemplate={"spec": job["spec"]},
            )
            yield self.patch(job | {"kind": "CronJob", "spec": spec})

    def _psql_job(self, step: str, sql: str, variables: Mapping[str, Value]) -> Manifest:
        own = postgres.psql_job_spec(self.stack, self.module, sql, variables)
        # It runs where the module runs, but it is another program, and gets none of the module's variables.
        isolated = {"env": own.env, "env_prefix": None, "groups": dict.fromkeys(BUILT_IN_GROUPS, False)}
        spec = self._inherit(own).model_copy(update=isolated)
        module = replace(self.module, declared=replace(self.module.declared, catalog=None))
        pods = replace(self.pods, data=self.pods.data.for_administrator()) if self.role else self.pods
        planner, name = JobPlanner(pods, module, self.patch), fit_name(module.name, step)
        return self.patch(planner._job(step, name, step, spec, module.findings, shares_data=False))

    def _job(
        self, step: str, name: str, container: str, spec: JobSpec, findings: Findings, *, shares_data: bool = True
    ) -> Manifest:
        if not (spec.image or self.module.spec.image):
            findings.error("this Job has no image", "Add `image` here or to the module.")
        part = self.pods.for_job(self.module, step, container, spec, findings, shares_data=shares_data)
        labels = {**stack_labels(self.stack, self.module.name), STEP_LABEL: step}
        template = self.pods.template([part], part.settings, labels)
        template["spec"]["restartPolicy"] = "Never"
        body = {"backoffLimit": spec.backoff_limit, "template": template}
        return stack_object(
            self.stack, "batch/v1", "Job", name, labels=spec.labels | labels, annotations=spec.annotations, spec=body
        )

    def _inherit(self, spec: JobSpec) -> JobSpec:
        return inherit(spec, self.module.spec, self.stack.spec.jobs, self.stack.spec.workloads)

    def _release(self) -> Value:
        """Under a tag that is not a version, a new digest is a new release."""
        version, digest = self.module.version, self.pods.image(self.module).digest
        return concat(version, "@", digest) if digest and parse_version(version) is None else version


def _timeout(spec: JobSpec) -> int:
    return seconds(spec.timeout or _JOB_TIMEOUT)
