"""Puts a stack's objects and Jobs in order.

For each module: database, pre-upgrade hooks, migration, Deployments. Then, once all are ready, post-upgrade hooks.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from eventstack.kube.manifests import Manifest
from eventstack.stack.definition import Module, Stack
from eventstack.stack.labels import LAYOUT, MODULE, NAME, STACK
from eventstack.stack.plan.groups import uses_broker
from eventstack.stack.plan.objects import layout
from eventstack.stack.plan.order import depth_first
from eventstack.stack.plan.restarts import uses_of
from eventstack.stack.plan.steps import BROKER, NAMESPACE, Apply, Resume, Run, Step, object_key
from eventstack.stack.plan.workloads import Workload


@dataclass(frozen=True)
class ModuleJobs:
    database: Run | None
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
    services: list[Manifest]
    routes: list[Manifest]
    workloads: list[Workload]
    jobs: Mapping[str, ModuleJobs]


def schedule(stack: Stack, modules: Mapping[str, Module], parts: Parts) -> list[Step]:
    """Each step stands after all that it waits for."""
    return _Scheduler(stack, modules, parts).run()


@dataclass
class _Scheduler:
    stack: Stack
    modules: Mapping[str, Module]
    parts: Parts
    steps: dict[str, Step] = field(default_factory=dict)
    ready: dict[str, list[str]] = field(default_factory=dict)
    """For each module, what its dependants wait for."""

    def run(self) -> list[Step]:
        parts = self.parts
        self.base = [self.add(Apply(manifest), [NAMESPACE]) for manifest in parts.extra] or [NAMESPACE]
        for manifest in parts.data:
            self.add(Apply(manifest), [NAMESPACE])
        other_layout = f"{STACK}={self.stack.name},{LAYOUT}!={layout(self.stack)}"
        self.gate = Run(None, "stop-other-layout", stop=other_layout)
        self.add(self.gate, self.base)
        for manifest in parts.services:
            self.add(Apply(manifest), [self.gate.key])
        for manifest in parts.routes:
            self.add(Apply(manifest), [object_key(manifest | {"kind": "Service"})])
        for module in self.modules.values():
            self.ready[module.name] = self.install(module)
        everything = [key for keys in self.ready.values() for key in keys]
        if self.stack.spec.light:
            everything += [self.roll_out(workload, everything) for workload in parts.workloads]
        stopping = [step for step in self.steps.values() if isinstance(step, Run) and step.stop]
        everything += self.concurrent_migrations()
        covered = {name for step in self.steps.values() if isinstance(step, Resume) for name in step.replicas}
        rest = [each for each in parts.workloads if each.deployment["metadata"]["name"] not in covered]
        resumed = self.resume(None, rest, stopping if self.stack.spec.light else [self.gate], everything)
        for module in self.modules.values():
            self.finish(module, resumed)
        return list(self.steps.values())

    def add(self, step: Step, after: Iterable[str]) -> str:
        self.steps[step.key] = replace(step, after=tuple(dict.fromkeys(after)))
        return step.key

    def data_for(self, *manifests: Manifest | None) -> list[str]:
        uses = [use for manifest in manifests if manifest for use in uses_of(manifest)]
        keys = [f"{use.kind} {self.stack.namespace}/{use.name}" for use in uses]
        return [key for key in keys if key in self.steps]

    def add_run(self, run: Run, after: Sequence[str]) -> list[str]:
        needs = [*after, *self.data_for(run.job, run.on_delete), *([self.gate.key] if run.stop else [])]
        # A disabled stack runs nothing, but remembers what has run.
        return [self.add(replace(run, job=None, once_for=None, stop=None) if self.stack.spec.disabled else run, needs)]

    def concurrent_migrations(self) -> list[str]:
        return [jobs.migration.key for name, jobs in self.parts.jobs.items() if jobs.migration and self.overlaps(name)]

    def overlaps(self, module: str) -> bool:
        database = self.modules[module].spec.database
        return bool(database and database.migrate and database.migrate.concurrent)

    def install(self, module: Module) -> list[str]:
        jobs = self.parts.jobs[module.name]
        before = [*(self.add_run(jobs.database, self.base) if jobs.database else self.base)]
        before += (key for dependency in module.spec.depends_on for key in self.ready.get(dependency, ()))
        if uses_broker(module) and self.stack.broker is not None:
            before.append(BROKER)
        for hook in jobs.before:
            before = self.add_run(hook, before)
        if jobs.migration:
            migrated = self.add_run(jobs.migration, before)
            before = before if self.overlaps(module.name) else migrated
        if self.stack.spec.light:
            return before
        workloads = {
            each.services[0].key: each for each in self.parts.workloads if each.services[0].module == module.name
        }
        stopping = [jobs.migration] if jobs.migration and jobs.migration.stop else []
        if module.spec.stop_removed_services and workloads:
            kept = ",".join(service.name for service in module.services)
            selector = f"{STACK}={self.stack.name},{MODULE}={module.name},{NAME} notin ({kept})"
            stopping.append(Run(module.name, "stop-removed-services", stop=selector))
            before = self.add_run(stopping[-1], before)
        rolled: dict[str, str] = {}
        for key in depth_first({key: workload.services[0].spec.after for key, workload in workloads.items()})[0]:
            earlier = [rolled[other] for other in workloads[key].services[0].spec.after if other in rolled]
            rolled[key] = self.roll_out(workloads[key], [*before, *earlier])
        if stopping and rolled:
            return [self.resume(module.name, list(workloads.values()), [self.gate, *stopping], rolled.values())]
        return list(rolled.values()) or before

    def roll_out(self, workload: Workload, after: Sequence[str]) -> str:
        needs = [self.gate.key, *(key for key in after if key not in self.base), *self.data_for(workload.deployment)]
        key = self.add(Apply(workload.deployment, timeout=workload.timeout), needs)
        for companion in workload.companions:
            self.add(Apply(companion), [key])
        return key

    def resume(
        self, module: str | None, workloads: Sequence[Workload], stopping: Sequence[Run], after: Iterable[str]
    ) -> str:
        deployments = [workload.deployment for workload in workloads]
        replicas = {each["metadata"]["name"]: each["spec"].get("replicas") for each in deployments}
        timeout = max((workload.timeout for workload in workloads), default=0)
        return self.add(Resume(module, replicas, tuple(stopping), timeout), [self.gate.key, *after])

    def finish(self, module: Module, resumed: str) -> None:
        after = [resumed]
        for hook in self.parts.jobs[module.name].after:
            after = self.add_run(hook, after)
        for cron in self.parts.jobs[module.name].cron:
            self.add(Apply(cron), [*after, *self.data_for(cron)])
