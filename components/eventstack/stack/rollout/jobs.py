"""A module's Jobs: its database, its hooks, its migration and its CronJobs."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.names import MODULE_LABEL, STACK_LABEL, STEP_LABEL, fit_name
from eventstack.model.opaque import Value, concat, derive
from eventstack.model.plan import OWNER
from eventstack.model.problems import Findings
from eventstack.model.versions import at_least, parse_version
from eventstack.stack.database import marks, postgres, roles
from eventstack.stack.definition import Module
from eventstack.stack.modules.inheritance import inherit
from eventstack.stack.names import title_of
from eventstack.stack.objects import stack_labels, stack_object
from eventstack.stack.pods.builder import PodBuilder
from eventstack.stack.pods.variables import BUILT_IN_GROUPS
from eventstack.stack.rollout.run import CREATE_LOGIN, MARK_DATABASE, RETIRE_LOGINS, Run
from eventstack.stack.spec.module import Hook, JobSpec
from eventstack.stack.spec.pods import DEFAULT_GRACE_SECONDS
from eventstack.stack.spec.values import seconds

_JOB_TIMEOUT = "30m"


def database_run(pods: PodBuilder, module: Module) -> Run | None:
    stack = pods.stack
    if (server := postgres.server_of(stack, module)) is None:
        return None
    run, use = Run(module.name, "create-database"), postgres.use_of(stack, module)
    if module.declared.enabled:
        run = replace(run, database=_database(pods, module))
    if not postgres.creates_database(server):
        return run

    once_for = _database_id(pods, module)
    if use == "alone":
        once_for = concat(once_for, marks.ALONE)
        role = roles.own_role(stack, module)
        sql = marks.DROP_SQL + (roles.DROP_SQL if role else "")
        run = replace(run, on_delete=_psql(pods, module, "drop-database", sql, {"ROLE": role.owner} if role else {}))
    if not module.declared.enabled:
        return run
    timeout = _timeout(_inherit(pods, module, JobSpec()))
    job = _psql(pods, module, "create-database", marks.CREATE_SQL, {})
    return replace(run, job=job, once_for=once_for, timeout=timeout)


def marking_run(pods: PodBuilder, module: Module) -> Run | None:
    """After a rename, the step that puts the present owner in the comments of the database and of its roles."""
    stack, lineage = pods.stack, pods.stack.lineage
    server, role = postgres.server_of(stack, module), roles.own_role(stack, module)
    homes = [] if postgres.use_of(stack, module) == "shared" else lineage.homes(module.name)
    titles = list(map(title_of, (*lineage.former_names, *(name for home in homes for name in home.names))))
    environments = list(lineage.relatives.former_environments)
    if not (server and (postgres.creates_database(server) or role) and (titles or environments)):
        return None
    if not module.declared.enabled:
        return Run(module.name, MARK_DATABASE)
    variables = {"FORMER_MARKS": derive(marks.former_marks, OWNER, environments, titles)}
    variables |= {"ROLE": role.owner} if role else {}
    return Run(
        module.name,
        MARK_DATABASE,
        job=_psql(pods, module, MARK_DATABASE, marks.MARK_ANEW_SQL, variables),
        once_for=concat(OWNER, " on ", _database_id(pods, module)),
        timeout=_timeout(_inherit(pods, module, JobSpec())),
    )


def role_runs(pods: PodBuilder, module: Module) -> tuple[Run, Run] | None:
    """The step that makes the module's login, and the one that ends its earlier logins once no pod has them."""
    if not (postgres.server_of(pods.stack, module) and (role := roles.own_role(pods.stack, module))):
        return None
    graces = (service.spec.termination_grace_period_seconds for service in module.services)
    variables = role.variables(max((DEFAULT_GRACE_SECONDS if each is None else each for each in graces), default=0))

    def run(step: str, sql: str) -> Run:
        if not module.declared.enabled:
            return Run(module.name, step)
        once_for = concat(role.login_in_clear, " in ", _database_id(pods, module))
        timeout = _timeout(_inherit(pods, module, JobSpec()))
        return Run(module.name, step, job=_psql(pods, module, step, sql, variables), once_for=once_for, timeout=timeout)

    return run(CREATE_LOGIN, roles.GRANT_SQL), run(RETIRE_LOGINS, roles.RETIRE_SQL)


def _psql(pods: PodBuilder, module: Module, step: str, sql: str, further: Mapping[str, Value]) -> Manifest:
    stack, server = pods.stack, postgres.server_of(pods.stack, module)
    assert server is not None
    use = postgres.use_of(stack, module)
    own = JobSpec.model_validate(postgres.psql_container(stack, server, stack.database_name(module), sql, use, further))
    # It runs where the module runs, but it is another program: it takes none of the module's variables.
    kept = {"env": own.env, "env_prefix": None, "groups": dict.fromkeys(BUILT_IN_GROUPS, False)}
    spec = _inherit(pods, module, own).model_copy(update=kept)
    plain = replace(module, declared=replace(module.declared, catalog=None))
    if roles.own_role(stack, module):
        pods = replace(pods, data=pods.data.for_administrator())
    return _job(pods, plain, step, fit_name(module.name, step), step, spec, module.findings, shares_data=False)


def migration_run(pods: PodBuilder, module: Module) -> Run | None:
    if module.spec.database is None or (declared := module.spec.database.migrate) is None:
        return None
    if not module.declared.enabled:
        return Run(module.name, "migrate")
    spec = _inherit(pods, module, declared)
    if not spec.command and "args" not in spec.model_fields_set:
        spec = spec.model_copy(update={"args": ("migrate",)})
    name = fit_name(module.name, module.version, "db-migration")
    job = _job(pods, module, "migrate", name, "migrate", spec, module.findings.at("database", "migrate"))
    # In light mode the module's pods are the stack's one pod.
    own_pods = f"{STACK_LABEL}={pods.stack.name}" + (
        "" if pods.stack.spec.light else f",{MODULE_LABEL}={module.first_name}"
    )
    return Run(
        module.name,
        "migrate",
        job=job,
        once_for=concat(_release(pods, module), " in ", _database_id(pods, module)),
        stop=own_pods if declared.shutdown else None,
        version=module.version,
        allow_downgrade=declared.allow_downgrade,
        database=_database(pods, module),
        timeout=_timeout(spec),
    )


def hook_runs(pods: PodBuilder, module: Module, phase: str, hooks: Sequence[Hook]) -> Iterator[Run]:
    """By threshold, then those for each version. One that is not due keeps its record, but has no Job."""
    key = "preUpgrade" if phase == "pre-upgrade" else "postUpgrade"
    by_threshold = sorted(
        enumerate(hooks), key=lambda entry: (entry[1].since is None, parse_version(entry[1].since or "v0"))
    )
    steps = set()
    for index, hook in by_threshold:
        step = fit_name(phase, *([hook.since.replace(".", "-")] if hook.since else []), hook.name)
        findings = module.findings.at(key, index)
        if step in steps:
            findings.error(f"another hook is named `{hook.name}` too", "Rename one.")
        elif not module.declared.enabled or (hook.since and not at_least(module.version, hook.since)):
            yield Run(module.name, step)
        else:
            spec = _inherit(pods, module, hook)
            name = fit_name(module.name, hook.since or module.version, phase, hook.name)
            job = _job(pods, module, step, name, hook.name, spec, findings)
            yield Run(module.name, step, job=job, once_for=hook.since or _release(pods, module), timeout=_timeout(spec))
        steps.add(step)


def cron_jobs(pods: PodBuilder, module: Module) -> Iterator[Manifest]:
    for key, cron in sorted(module.spec.cron_jobs.items()):
        spec = _inherit(pods, module, cron)
        # Kubernetes adds eleven characters to name each Job.
        name = cron.name or fit_name(module.name, key, limit=52)
        job = _job(pods, module, fit_name("cron", key), name, key, spec, module.findings.at("cronJobs", key))
        body = non_empty(
            schedule=cron.schedule,
            timeZone=cron.time_zone,
            suspend=cron.suspend or pods.stack.spec.disabled,
            concurrencyPolicy=cron.concurrency_policy,
            jobTemplate={"spec": job["spec"]},
        )
        yield job | {"kind": "CronJob", "spec": body}


def _inherit(pods: PodBuilder, module: Module, spec: JobSpec) -> JobSpec:
    return inherit(spec, module.spec, pods.stack.spec.jobs, pods.stack.spec.workloads)


def _timeout(spec: JobSpec) -> int:
    return seconds(spec.timeout or _JOB_TIMEOUT)


def _job(
    pods: PodBuilder,
    module: Module,
    step: str,
    name: str,
    container: str,
    spec: JobSpec,
    findings: Findings,
    *,
    shares_data: bool = True,
) -> Manifest:
    if not (spec.image or module.spec.image):
        findings.error("this Job has no image", "Add `image` here or to the module.")
    part = pods.for_job(module, step, container, spec, findings, shares_data=shares_data)
    labels = {**stack_labels(pods.stack, module.name), STEP_LABEL: step}
    template = pods.template([part], part.settings, labels)
    template["spec"]["restartPolicy"] = "Never"
    body: dict[str, Any] = {"backoffLimit": spec.backoff_limit, "template": template}
    return stack_object(
        pods.stack, "batch/v1", "Job", name, labels=spec.labels | labels, annotations=spec.annotations, spec=body
    )


def _release(pods: PodBuilder, module: Module) -> Value:
    """Under a tag that is not a version, a new digest is a new release."""
    digest = pods.image(module, None).digest
    return concat(module.version, "@", digest) if digest and parse_version(module.version) is None else module.version


def _database(pods: PodBuilder, module: Module) -> dict[str, Value] | None:
    """A server whose URL may be a secret goes by its reference."""
    server = postgres.server_of(pods.stack, module)
    if server is None or (url := server.url) is None:
        return None
    where = postgres.location(url, "").rstrip("/") if isinstance(url, str) else f"the server from {url.label}"
    return {"id": _database_id(pods, module), "name": pods.stack.database_name(module), "server": where}


def _database_id(pods: PodBuilder, module: Module) -> Value:
    """Changes with the server's address or the database's name, so that the Jobs run for the new one too."""
    server = postgres.server_of(pods.stack, module)
    url = server.url if server else "postgresql://none"
    id_: Value = derive(_database_digest, url, pods.stack.database_name(module), conceals=True)
    return id_


def _database_digest(url: str, database: str) -> str:
    return f"{database}-{hashlib.sha256(postgres.location(url, database).encode()).hexdigest()[:8]}"
