"""Puts a stack's objects and Jobs in order.

For each module: database, login, pre-upgrade hooks, migration, workloads. Once all are ready, post-upgrade hooks.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from eventstack.dapr.operator import plan_dapr_service
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.kubernetes.names import LAYOUT_LABEL, MODULE_LABEL, NAME_LABEL, STACK_LABEL, STATEFUL, fit_name
from eventstack.model.kubernetes.used_keys import UsedKeys, keys_used_by
from eventstack.model.order import depth_first
from eventstack.model.plan import Planned
from eventstack.objects.plan import planned_object
from eventstack.stack.dapr import read_by, secrets_of
from eventstack.stack.definition import Module, Stack
from eventstack.stack.namespace import NAMESPACE
from eventstack.stack.objects import layout
from eventstack.stack.pods.data import derived_name
from eventstack.stack.pods.variables import uses_broker
from eventstack.stack.pods.workloads import Workload
from eventstack.stack.renames import former_stops, with_record
from eventstack.stack.rollout.resume import plan_cron_resume, plan_resume
from eventstack.stack.rollout.run import Run

_HOW_TO_ADOPT = "set `dapr.adopt: true` on the service with the app id `{app_id}`."


@dataclass(frozen=True)
class ModuleJobs:
    marking: Run | None
    database: Run | None
    login: tuple[Run, Run] | None
    """The steps that make its own login, and that end the earlier ones."""
    before: list[Run]
    migration: Run | None
    after: list[Run]
    cron: list[Manifest]


@dataclass(frozen=True)
class Parts:
    """A stack's objects and Jobs, not yet ordered."""

    extra: list[Manifest]
    """What any pod may need: the user's own objects, service accounts, network policies and copied Secrets."""
    data: list[Manifest]
    claims: list[Manifest]
    services: list[Manifest]
    dapr: list[tuple[Manifest, bool]]
    """Each Dapr Service, with whether it may be taken over."""
    dapr_resources: list[Manifest]
    routes: list[tuple[Manifest, str]]
    """Each with the name of its Service."""
    workloads: list[Workload]
    jobs: Mapping[str, ModuleJobs]
    broker: tuple[str, ...]
    """The keys that whatever publishes waits for: an interest stream drops what no consumer covers yet."""
    producers: tuple[str, ...]


def schedule(stack: Stack, modules: Mapping[str, Module], parts: Parts) -> list[Planned]:
    """Each step stands after all that it waits for."""
    return _Scheduler(stack, modules, parts).run()


@dataclass
class _Scheduler:
    stack: Stack
    modules: Mapping[str, Module]
    parts: Parts
    steps: dict[str, Planned] = field(default_factory=dict)
    ready: dict[str, list[str]] = field(default_factory=dict)
    """For each module, what its dependants wait for."""
    held_back: dict[str, Manifest] = field(default_factory=dict)
    """By module, the Secret with its login. A pod that restarts must not find one there that does not work yet."""
    claims: dict[str | None, list[str]] = field(default_factory=dict)
    """By service."""
    stopping: list[Run] = field(default_factory=list)
    resumed: list[Workload] = field(default_factory=list)

    def run(self) -> list[Planned]:
        parts = self.parts
        self.base = [self.apply(each, [NAMESPACE, *self.role_of(each)]) for each in parts.extra] or [NAMESPACE]
        with_login = {derived_name(module): module for module, jobs in parts.jobs.items() if jobs.login}
        for manifest in parts.data:
            if manifest["kind"] == "Secret" and (holder := with_login.get(manifest["metadata"]["name"])):
                self.held_back[holder] = manifest
            else:
                self.apply(manifest, [NAMESPACE])
        for manifest in parts.claims:
            self.claims.setdefault(manifest["metadata"]["labels"].get(NAME_LABEL), []).append(
                self.apply(manifest, self.base)
            )
        other_layout = f"{STACK_LABEL}={self.stack.name},{LAYOUT_LABEL}!={layout(self.stack)}"
        self.stopping.append(Run(None, "stop-other-layout", stop=other_layout))
        self.gate = self.add(self.stopping[0].planned(self.stack.namespace, self.base, False))
        for manifest in (each for each in parts.services if not self.is_switched(each)):
            self.apply(manifest, [self.gate])
        for manifest, adopts in parts.dapr:
            self.add(plan_dapr_service(manifest, self.stack.namespace, [self.gate], adopts, _HOW_TO_ADOPT))
        for manifest in parts.dapr_resources:
            self.apply(manifest, [self.gate, *parts.broker, *self.holders_of(secrets_of(manifest))])
        for manifest, service in (each for each in parts.routes if not self.is_switched(each[0])):
            self.apply(manifest, [f"Service {self.stack.namespace}/{service}"])
        for module in self.modules.values():
            self.ready[module.name] = self.install(module)
        everything = [key for keys in self.ready.values() for key in keys]
        if self.stack.spec.light:
            everything += [self.roll_out(workload, everything) for workload in parts.workloads]
        everything += self.concurrent_migrations()
        covered = set(map(id, self.resumed))
        rest = [each for each in parts.workloads if id(each) not in covered]
        resumed = self.resume(None, rest, self.stopping[1:] if self.stack.spec.light else [], everything)
        self.switch_traffic(resumed)
        for module in self.modules.values():
            self.finish(module, resumed)
        return list(self.steps.values())

    def add(self, entry: Planned) -> str:
        self.steps[key := entry.key] = entry
        return key

    def apply(self, manifest: Manifest, after: Iterable[str], timeout: int | None = None) -> str:
        return self.add(planned_object(manifest, self.stack.namespace, after, timeout))

    @cached_property
    def renamed(self) -> dict[str, str]:
        """The present names of the renamed modules, by their labels."""
        return {self.modules[name].first_name: name for name in self.stack.lineage.modules}

    def is_switched(self, manifest: Manifest) -> bool:
        """Whether it takes traffic from outside to a renamed module, and so must not lead there before its pods do."""
        is_inside = manifest["kind"] == "Service" and manifest["spec"].get("type") in (None, "ClusterIP")
        return not is_inside and dig(manifest, "metadata", "labels", MODULE_LABEL) in self.renamed

    def switch_traffic(self, resumed: str) -> None:
        for manifest, service in (*((each, None) for each in self.parts.services), *self.parts.routes):
            if self.is_switched(manifest):
                module = self.renamed[manifest["metadata"]["labels"][MODULE_LABEL]]
                serving = [resumed] if self.stack.spec.light else [self.gate, *self.ready[module]]
                self.apply(manifest, [*serving, *([f"Service {self.stack.namespace}/{service}"] if service else [])])

    def role_of(self, manifest: Manifest) -> list[str]:
        """The API server lets only an administrator bind a Role that does not exist yet."""
        name = dig(manifest, "roleRef", "name")
        return [key] if isinstance(name, str) and (key := f"Role {self.stack.namespace}/{name}") in self.steps else []

    def data_for(self, *manifests: Manifest | None) -> list[str]:
        return self.holders_of(use for manifest in manifests if manifest for use in keys_used_by(manifest))

    def holders_of(self, uses: Iterable[UsedKeys]) -> list[str]:
        keys = [f"{use.kind} {self.stack.namespace}/{use.name}" for use in uses]
        return [key for key in keys if key in self.steps]

    def add_run(self, run: Run, after: Sequence[str]) -> list[str]:
        needs = [*after, *self.data_for(run.job, run.on_delete), *([self.gate] if run.stop else [])]
        if self.stack.spec.disabled:  # it runs nothing, but remembers what has run
            run = replace(run, job=None, once_for=None, stop=None)
        self.stopping += [run] if run.stop else []
        run = with_record(self.stack.lineage, run)
        return [self.add(run.planned(self.stack.namespace, needs, bool(self.parts.producers)))]

    def concurrent_migrations(self) -> list[str]:
        return [f"Run {self.modules[name].first_name}/migrate" for name in self.parts.jobs if self.overlaps(name)]

    def overlaps(self, module: str) -> bool:
        database = self.modules[module].spec.database
        return bool(database and database.migrate and database.migrate.concurrent)

    def install(self, module: Module) -> list[str]:
        jobs = self.parts.jobs[module.name]
        before = self.add_run(jobs.marking, self.base) if jobs.marking else [*self.base]
        before = self.add_run(jobs.database, before) if jobs.database else before
        if jobs.login:
            before = self.add_run(jobs.login[0], before)
            if secret := self.held_back.get(module.name):
                self.apply(secret, before)
        before += (key for dependency in module.spec.depends_on for key in self.ready.get(dependency, ()))
        before += self.parts.broker if uses_broker(module) else ()
        for hook in jobs.before:
            before = self.add_run(hook, before)
        if jobs.migration:
            migrated = self.add_run(jobs.migration, before)
            before = before if self.overlaps(module.name) else migrated
        former = list(former_stops(self.stack, module))
        for stop in former:
            before = self.add_run(stop, before)
        if self.stack.spec.light:
            return before
        workloads = {
            each.services[0].key: each for each in self.parts.workloads if each.services[0].module == module.name
        }
        stopping = [jobs.migration] if jobs.migration and jobs.migration.stop else []
        stopping += former
        if module.spec.stop_removed_services and workloads:
            kept = ",".join(service.workload for service in module.services)
            selector = f"{STACK_LABEL}={self.stack.name},{MODULE_LABEL}={module.first_name},{NAME_LABEL} notin ({kept})"
            stopping.append(Run(module.name, "stop-removed-services", stop=selector))
            before = self.add_run(stopping[-1], before)
        rolled: dict[str, str] = {}
        for key in depth_first({key: workload.services[0].spec.after for key, workload in workloads.items()})[0]:
            earlier = [rolled[other] for other in workloads[key].services[0].spec.after if other in rolled]
            rolled[key] = self.roll_out(workloads[key], [*before, *earlier])
        if stopping and rolled:
            return [self.resume(module.name, list(workloads.values()), stopping, rolled.values())]
        return list(rolled.values()) or before

    def roll_out(self, workload: Workload, after: Sequence[str]) -> str:
        needs = [self.gate, *(key for key in after if key not in self.base), *self.data_for(workload.deployment)]
        needs += (str(identify(each)) for each in read_by(workload.deployment, self.parts.dapr_resources))
        if (service := workload.services[0]).spec.storage:
            # The Deployment that it was before it had `storage` has the same name, and would serve beside it.
            former = f"{STACK_LABEL}={self.stack.name},{NAME_LABEL}={service.name},{STATEFUL}!=true"
            stop = Run(service.module, fit_name("stop-stateless", service.key), stop=former)
            needs = [*needs, *self.claims.get(service.workload, ())]
            needs += self.add_run(stop, needs)
        key = self.apply(workload.deployment, needs, workload.timeout)
        for companion in workload.companions:
            self.apply(companion, [key])
        return key

    def resume(
        self, module: str | None, workloads: Sequence[Workload], stopping: Sequence[Run], after: Iterable[str]
    ) -> str:
        deployments = [workload.deployment for workload in workloads]
        timeout = max((workload.timeout for workload in workloads), default=0)
        self.resumed += workloads
        stops = [self.stopping[0], *stopping]
        disabled = () if module else self.disabled_deployments()
        after = [self.gate, *after]
        return self.add(plan_resume(self.stack.namespace, module, deployments, stops, timeout, after, disabled))

    def disabled_deployments(self) -> list[str]:
        stack = self.stack
        modules = (each for each in self.modules.values() if stack.spec.disabled or not each.declared.enabled)
        names = [service.name for module in modules for service in module.services]
        return sorted({*names, *([stack.name] if stack.spec.disabled and stack.spec.light else [])})

    def finish(self, module: Module, resumed: str) -> None:
        after = [resumed]
        jobs = self.parts.jobs[module.name]
        for hook in jobs.after:
            after = self.add_run(hook, after)
        written = [self.apply(cron, [*after, *self.data_for(cron)]) for cron in jobs.cron]
        if jobs.login:
            self.add_run(jobs.login[1], [*after, *written])
        if written and jobs.migration and jobs.migration.stop:
            self.add(plan_cron_resume(self.stack.namespace, jobs.migration, jobs.cron, written))
