"""Puts a stack's objects and Jobs in order.

Each module gets its database, its login, its pre-upgrade hooks, its migration and then its workloads. Post-upgrade
hooks and CronJobs follow once the workloads of all modules are ready.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from eventstack.dapr.operator import plan_dapr_service
from eventstack.model.differences import dig
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.kubernetes.names import LAYOUT_LABEL, MODULE_LABEL, NAME_LABEL, STACK_LABEL, STATEFUL, fit_name
from eventstack.model.kubernetes.used_keys import UsedKeys, keys_used_by
from eventstack.model.order import depth_first
from eventstack.objects.plan import planned_object
from eventstack.stack.dapr import resources_read_by, secrets_of
from eventstack.stack.definition import Module, Stack
from eventstack.stack.namespace import NAMESPACE
from eventstack.stack.pods.data import derived_secret_name
from eventstack.stack.pods.workloads import PlannedWorkload
from eventstack.stack.rollout.jobs import ModuleSteps
from eventstack.stack.rollout.resume import plan_cron_resume, plan_resume
from eventstack.stack.rollout.run import STOP_OTHER_LAYOUT, Run

_HOW_TO_ADOPT = "set `dapr.adopt: true` on the service with the app id `{app_id}`."
MOST_SHARED_WAITS = 30
"""Pulumi stores each dependency, so many entries that wait for many others do that through one."""


@dataclass(frozen=True)
class StackParts:
    """Holds a stack's objects and Jobs before they are ordered."""

    prerequisites: list[Manifest]
    """Any pod may need these: the user's own objects, service accounts and network policies."""
    data: list[Manifest]
    claims: list[Manifest]
    services: list[Manifest]
    dapr_services: list[tuple[Manifest, bool]]
    """Each comes with whether it may be adopted."""
    dapr_resources: list[Manifest]
    routes: list[tuple[Manifest, str]]
    """Each comes with the name of its Service."""
    workloads: list[PlannedWorkload]
    steps: Mapping[str, ModuleSteps]
    broker_keys: tuple[str, ...]
    """Publishers wait for these entries, because an interest stream drops what no consumer covers yet."""
    producers: tuple[str, ...]

    def manifests(self) -> list[Manifest]:
        found = [*self.prerequisites, *self.data, *self.services]
        found += (manifest for manifest, _ in (*self.routes, *self.dapr_services))
        found += (*self.claims, *self.dapr_resources)
        for workload in self.workloads:
            found += (workload.manifest, *workload.companions)
        for steps in self.steps.values():
            found += steps.manifests()
        return found


class Schedule(NamedTuple):
    entries: list[Planned]
    """Each stands after all that it waits for."""
    ready: Mapping[str, Sequence[str]]
    """Each module serves once the entries with these keys are done."""


def schedule(stack: Stack, modules: Mapping[str, Module], parts: StackParts) -> Schedule:
    return _Scheduler(stack, modules, parts).run()


def leads_outside_traffic(manifest: Manifest) -> bool:
    if manifest["kind"] == "Service":
        return manifest["spec"].get("type") not in (None, "ClusterIP")
    return manifest["kind"] in ("Ingress", "HTTPRoute")


class _Scheduler:
    """Its methods add entries and return the keys that later entries wait for."""

    def __init__(self, stack: Stack, modules: Mapping[str, Module], parts: StackParts) -> None:
        self.stack, self.modules, self.parts = stack, modules, parts
        self.workloads = [] if stack.spec.disabled else parts.workloads
        self.workloads_by_module: dict[str, dict[str, PlannedWorkload]] = defaultdict(dict)
        for each in self.workloads:
            self.workloads_by_module[each.services[0].module][each.services[0].key] = each
        self.entries: dict[str, Planned] = {}
        self.installed: dict[str, list[str]] = {}  # what the dependants of each module wait for
        self.claims: dict[str | None, list[str]] = {}  # by StatefulSet
        self.login_secrets: dict[str, Manifest] = {}
        self.concurrent_migrations: list[str] = []
        self.stops: list[Run] = []
        self.resumed: list[PlannedWorkload] = []
        # After a switch to or from light mode, the pods of the other layout must not run beside the new ones.
        self.layout_stop = Run(
            None, STOP_OTHER_LAYOUT, stop=f"{STACK_LABEL}={stack.name},{LAYOUT_LABEL}!={stack.layout}"
        )
        self.deferred = {modules[name].data_name: name for name, one in parts.steps.items() if one.routes_wait_for_pods}

    def run(self) -> Schedule:
        parts, is_light = self.parts, self.stack.spec.light
        self.prerequisites = [self.add_object(each, [NAMESPACE, *self.role_key(each)]) for each in parts.prerequisites]
        self.prerequisites = self.joined("await-objects", self.prerequisites or [NAMESPACE])
        self.add_data()
        self.layout_stopped = self.add(self.layout_stop.planned(self.stack.namespace, self.prerequisites, False))
        self.add_traffic()
        for module in self.modules.values():
            self.installed[module.name] = self.install(module)
        everything = [key for keys in self.installed.values() for key in keys]
        if is_light:
            everything += [self.roll_out(workload, everything) for workload in self.workloads]
        covered = set(map(id, self.resumed))
        rest = [workload for workload in self.workloads if id(workload) not in covered]
        resumed = self.resume(None, rest, self.stops if is_light else [], everything + self.concurrent_migrations)
        ready = {name: [resumed] if is_light else [self.layout_stopped, *keys] for name, keys in self.installed.items()}
        self.add_deferred_traffic(ready)
        for module in self.modules.values():
            self.finish(module, resumed)
        return Schedule(list(self.entries.values()), ready)

    def joined(self, name: str, keys: Sequence[str]) -> list[str]:
        """Returns the keys, or for many the key of a step that only waits for them."""
        if len(keys) <= MOST_SHARED_WAITS:
            return list(keys)
        return [self.add(Run(None, name).planned(self.stack.namespace, [NAMESPACE, *keys], False))]

    @cached_property
    def broker_keys(self) -> list[str]:
        return self.joined("await-broker", self.parts.broker_keys)

    def add(self, entry: Planned) -> str:
        self.entries[entry.key] = entry
        return entry.key

    def add_object(self, manifest: Manifest, after: Iterable[str], timeout: int | None = None) -> str:
        return self.add(planned_object(manifest, self.stack.namespace, after, timeout))

    def add_runs(self, runs: Iterable[Run], after: Sequence[str]) -> list[str]:
        """Adds the steps one after the other."""
        for run in runs:
            needs = [*after, *self.data_keys(run.job, run.on_delete), *([self.layout_stopped] if run.stop else [])]
            if self.stack.spec.disabled:  # a disabled stack runs nothing, but remembers what has run
                run = replace(run, job=None, once_for=None, stop=None)
            if run.stop:
                self.stops.append(run)
            after = [self.add(run.planned(self.stack.namespace, needs, bool(self.parts.producers)))]
        return list(after)

    def add_data(self) -> None:
        with_login = {derived_secret_name(name): name for name, steps in self.parts.steps.items() if steps.login}
        for manifest in self.parts.data:
            # The Secret with a login waits for that login, or a pod that restarts would read one that does not work.
            if manifest["kind"] == "Secret" and (module := with_login.get(manifest["metadata"]["name"])):
                self.login_secrets[module] = manifest
            else:
                self.add_object(manifest, [NAMESPACE])
        for manifest in self.parts.claims:
            key = self.add_object(manifest, self.prerequisites)
            self.claims.setdefault(manifest["metadata"]["labels"].get(NAME_LABEL), []).append(key)

    def add_traffic(self) -> None:
        parts, namespace, after = self.parts, self.stack.namespace, [self.layout_stopped]
        for manifest in parts.services:
            if not self.deferring_module(manifest):
                self.add_object(manifest, after)
        for manifest, adopts in parts.dapr_services:
            self.add(plan_dapr_service(manifest, namespace, after, adopts, _HOW_TO_ADOPT))
        for manifest in parts.dapr_resources:
            self.add_object(manifest, [*after, *self.broker_keys, *self.source_keys(secrets_of(manifest))])
        for manifest, service in parts.routes:
            if not self.deferring_module(manifest):
                self.add_object(manifest, [f"Service {namespace}/{service}"])

    def add_deferred_traffic(self, ready: Mapping[str, Sequence[str]]) -> None:
        for manifest in self.parts.services:
            if module := self.deferring_module(manifest):
                self.add_object(manifest, ready[module])
        for manifest, service in self.parts.routes:
            if module := self.deferring_module(manifest):
                self.add_object(manifest, [*ready[module], f"Service {self.stack.namespace}/{service}"])

    def deferring_module(self, manifest: Manifest) -> str | None:
        """Returns the module whose pods must be ready before this object leads outside traffic to them."""
        module = dig(manifest, "metadata", "labels", MODULE_LABEL)
        return self.deferred.get(module) if leads_outside_traffic(manifest) else None

    def role_key(self, manifest: Manifest) -> list[str]:
        """A binding waits for its Role, because the API server lets only an administrator bind a missing one."""
        name = dig(manifest, "roleRef", "name")
        key = f"Role {self.stack.namespace}/{name}" if isinstance(name, str) else ""
        return [key] if key in self.entries else []

    def data_keys(self, *manifests: Manifest | None) -> list[str]:
        return self.source_keys(used for manifest in manifests if manifest for used in keys_used_by(manifest))

    def source_keys(self, used: Iterable[UsedKeys]) -> list[str]:
        keys = [f"{each.kind} {self.stack.namespace}/{each.name}" for each in used]
        return [key for key in keys if key in self.entries]

    def install(self, module: Module) -> list[str]:
        steps = self.parts.steps[module.name]
        before = self.add_runs([*steps.database, *steps.login], self.prerequisites)
        if secret := self.login_secrets.get(module.name):
            self.add_object(secret, before)
        for dependency in module.spec.depends_on:
            before += self.installed.get(dependency, ())
        if module.name in self.stack.messaging:
            before += self.broker_keys
        before = self.add_runs(steps.pre_upgrade, before)
        if steps.migration and steps.migrates_concurrently:
            self.concurrent_migrations += self.add_runs([steps.migration], before)
        elif steps.migration:
            before = self.add_runs([steps.migration], before)
        before = self.add_runs(steps.stops, before)
        return before if self.stack.spec.light else self.roll_out_module(module, steps, before)

    def roll_out_module(self, module: Module, steps: ModuleSteps, before: list[str]) -> list[str]:
        if not (workloads := self.workloads_by_module[module.name]):
            return before
        stops = [run for run in (steps.migration, *steps.stops) if run and run.stop]
        if module.spec.stop_removed_services:
            kept = ",".join(service.workload for service in module.services)
            pods = f"{STACK_LABEL}={self.stack.name},{MODULE_LABEL}={module.data_name},{NAME_LABEL} notin ({kept})"
            stops.append(Run(module.name, "stop-removed-services", stop=pods))
            before = self.add_runs(stops[-1:], before)
        graph = {key: workload.services[0].spec.after for key, workload in workloads.items()}
        rolled_out: dict[str, str] = {}
        for key in depth_first(graph)[0]:
            earlier = [rolled_out[other] for other in graph[key] if other in rolled_out]
            rolled_out[key] = self.roll_out(workloads[key], [*before, *earlier])
        if stops:
            return [self.resume(module.name, list(workloads.values()), stops, rolled_out.values())]
        return list(rolled_out.values())

    def roll_out(self, workload: PlannedWorkload, after: Sequence[str]) -> str:
        needs = [self.layout_stopped, *(key for key in after if key not in self.prerequisites)]
        needs += self.data_keys(workload.manifest)
        needs += (str(identify(each)) for each in resources_read_by(workload.manifest, self.parts.dapr_resources))
        if (service := workload.services[0]).spec.storage:
            needs += self.claims.get(service.workload, ())
            # The Deployment that it was before it had `storage` has the same name, and would serve beside it.
            pods = f"{STACK_LABEL}={self.stack.name},{NAME_LABEL}={service.name},{STATEFUL}!=true"
            needs += self.add_runs([Run(service.module, fit_name("stop-stateless", service.key), stop=pods)], needs)
        key = self.add_object(workload.manifest, needs, workload.timeout)
        for companion in workload.companions:
            self.add_object(companion, [key])
        return key

    def resume(
        self, module: str | None, workloads: Sequence[PlannedWorkload], stops: Sequence[Run], after: Iterable[str]
    ) -> str:
        self.resumed += workloads
        manifests = [workload.manifest for workload in workloads]
        timeout = max((workload.timeout for workload in workloads), default=0)
        disabled = () if module else self.disabled_deployments()
        stops, after = [self.layout_stop, *stops], [self.layout_stopped, *after]
        return self.add(plan_resume(self.stack.namespace, module, manifests, stops, timeout, after, disabled))

    def disabled_deployments(self) -> list[str]:
        spec = self.stack.spec
        names = {self.stack.name} if spec.disabled and spec.light else set()
        for module in self.modules.values():
            if spec.disabled or not module.declared.enabled:
                names.update(service.name for service in module.services)
        return sorted(names)

    def finish(self, module: Module, resumed: str) -> None:
        steps = self.parts.steps[module.name]
        after = self.add_runs(steps.post_upgrade, [resumed])
        cron_keys = [self.add_object(cron, [*after, *self.data_keys(cron)]) for cron in steps.cron_jobs]
        self.add_runs(steps.retire_logins, [*after, *cron_keys])
        if cron_keys and steps.migration and steps.migration.stop:
            self.add(plan_cron_resume(self.stack.namespace, steps.migration, steps.cron_jobs, cron_keys))
