"""A stack's plan: config and observations in, objects and ordered steps out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from eventstack.broker.stack_plan import BrokerPlan, ObservedBroker, Subscription, plan_stack_broker, wiring_for
from eventstack.core.opaque import holds_secret
from eventstack.core.problems import Findings, choose_from
from eventstack.dapr.plan import compare_internal_ports, services_for
from eventstack.kube.manifests import Manifest, identify
from eventstack.kube.names import is_dns_label
from eventstack.stack.definition import Catalog, Module, Stack
from eventstack.stack.plan import jobs, network, postgres
from eventstack.stack.plan.data import DataObjects, GeneratedKey, copy_secrets
from eventstack.stack.plan.declarations import catalog_options, declare_modules
from eventstack.stack.plan.groups import uses_broker
from eventstack.stack.plan.modules import resolve_modules
from eventstack.stack.plan.objects import stack_object
from eventstack.stack.plan.outputs import stack_outputs
from eventstack.stack.plan.patches import Patcher, extra_objects
from eventstack.stack.plan.pods import PodBuilder
from eventstack.stack.plan.restarts import SALT, with_values_hash
from eventstack.stack.plan.schedule import ModuleJobs, Parts, schedule
from eventstack.stack.plan.steps import Apply, Run, Step
from eventstack.stack.plan.workloads import Workload, plan_workloads
from eventstack.stack.spec.module import Consumption
from eventstack.stack.spec.stack import StackSpec
from eventstack.stack.spec.values import Generate


@dataclass(frozen=True)
class ObservedStack:
    broker: ObservedBroker | None = None
    secrets_to_copy: Sequence[Manifest] | None = None


@dataclass(frozen=True)
class StackPlan:
    stack: Stack
    modules: Mapping[str, Module]
    """The enabled ones, in install order."""
    namespace: Manifest
    steps: Sequence[Step]
    broker: BrokerPlan | None
    generated: Mapping[str, GeneratedKey]
    extra: Sequence[Manifest]
    """The user's own objects, which are among the steps too."""

    @property
    def objects(self) -> list[Manifest]:
        """What stays in the namespace."""
        return [step.manifest for step in self.steps if isinstance(step, Apply)]

    @property
    def manifests(self) -> list[Manifest]:
        """Everything, Jobs included, in the order in which it may be made."""
        made = (step.manifest if isinstance(step, Apply) else getattr(step, "job", None) for step in self.steps)
        return [self.namespace, *filter(None, made)]

    @property
    def outputs(self) -> dict[str, Any]:
        return stack_outputs(self.stack, self.modules, self.broker)


def plan_stack(
    name: str, spec: StackSpec, observed: ObservedStack | None, findings: Findings, catalogs: Iterable[Catalog] = ()
) -> StackPlan:
    by_name = {catalog.name: catalog for catalog in catalogs}
    stack = _describe(name, spec, observed, findings, by_name)
    everything = resolve_modules(stack, findings)
    modules = {name: module for name, module in everything.items() if module.declared.enabled}
    broker = _plan_broker(stack, everything, findings)
    data = DataObjects(stack)
    for module in everything.values():
        data.add_module(module)
    patch = Patcher(spec.patches, findings.at("patches"))
    pods = PodBuilder(stack, modules, by_name, data)
    extra = extra_objects(
        stack, (*spec.objects, *(each for module in modules.values() for each in module.spec.objects))
    )
    parts = _plan_parts(pods, everything, extra, observed, patch, findings)
    namespace = stack_object(
        stack, "v1", "Namespace", stack.namespace, labels=spec.namespace_labels, annotations=spec.namespace_annotations
    )
    del namespace["metadata"]["namespace"]
    namespace = patch(namespace)
    patch.report_unused()
    _check_objects(parts, findings)
    if spec.disabled:
        parts = replace(parts, workloads=[])
    generated = {SALT.id: GeneratedKey(Generate(generate="password")), **data.generated}
    return StackPlan(stack, modules, namespace, schedule(stack, everything, parts), broker, generated, extra)


def _describe(
    name: str, spec: StackSpec, observed: ObservedStack | None, findings: Findings, catalogs: Mapping[str, Catalog]
) -> Stack:
    if not is_dns_label(name):
        findings.error(
            f"{name!r} cannot name a stack", "Use up to 63 lower-case letters, digits and hyphens, none at either end."
        )
    declarations = declare_modules(spec, catalogs, findings)
    wiring = None
    if spec.broker is not None:
        versions = [
            each.version
            for each in declarations.values()
            if each.enabled and each.catalog and each.origin in each.catalog.broker_mode_modules
        ]
        wiring = wiring_for(name, spec.broker, observed.broker if observed else None, versions, findings.at("broker"))
    return Stack(name, spec, declarations, catalog_options(spec, catalogs, findings), wiring)


def _plan_broker(stack: Stack, modules: Mapping[str, Module], findings: Findings) -> BrokerPlan | None:
    """A disabled module keeps its topic, so that what it published still reaches its readers."""
    publishers = [name for name, module in modules.items() if module.spec.publishes]
    readers = [
        (module.name, module.spec.consumes, module.findings.at("consumes"))
        for module in modules.values()
        if module.declared.enabled and module.spec.consumes and module.spec.consumes.sources
    ]
    readers += ((name, reader, findings.at("consumers", name)) for name, reader in stack.spec.consumers.items())
    subscriptions = {}
    for name, consumption, place in readers:
        if name in subscriptions:
            place.error("a module's own consumer has this name", "Rename it.")
        _check_sources(consumption, modules, place)
        group = getattr(consumption, "group", None)
        subscriptions[name] = Subscription(consumption.sources, consumption, group=group, findings=place)
    if stack.broker is not None:
        return plan_stack_broker(stack.broker, publishers, subscriptions, findings.at("broker"))
    needy = [module.findings for module in modules.values() if module.declared.enabled and uses_broker(module)]
    for place in needy or [findings.at("consumers")] * bool(stack.spec.consumers):
        place.error("this needs a broker", "Add to the stack: `broker: {url: nats://HOST:4222}`.")
    return None


def _check_sources(consumption: Consumption, modules: Mapping[str, Module], findings: Findings) -> None:
    for source in consumption.sources:
        if source not in modules:
            findings.error(f"there is no module `{source}`", choose_from(source, modules))
        elif modules[source].services and not modules[source].spec.publishes:
            findings.error(f"`{source}` publishes nothing", f"Add `publishes: true` to the module `{source}`.")


def _plan_parts(
    pods: PodBuilder,
    everything: Mapping[str, Module],
    extra: list[Manifest],
    observed: ObservedStack | None,
    patch: Patcher,
    findings: Findings,
) -> Parts:
    stack, modules = pods.stack, pods.modules
    workloads = [
        replace(workload, deployment=patch(workload.deployment), companions=list(map(patch, workload.companions)))
        for workload in plan_workloads(pods, findings)
    ]
    module_jobs = {name: _plan_jobs(pods, module, patch) for name, module in everything.items()}
    accounts = [
        stack_object(stack, "v1", "ServiceAccount", name, annotations=account.annotations)
        for name, account in sorted(stack.spec.service_accounts.items())
    ]
    base = extra + list(map(patch, (*accounts, *network.plan_network_policies(stack, modules))))
    # Last, because planning the pods derives Secrets.
    data = list(map(patch, (*pods.data.manifests(), *_copies(stack, observed, findings.at("secretCopy")))))
    planned = {
        (each["kind"], each["metadata"]["name"]): each
        for each in (*base, *data)
        if each["apiVersion"] == "v1" and each["metadata"]["namespace"] == stack.namespace
    }
    return Parts(
        extra=base,
        data=data,
        services=list(map(patch, (*network.plan_services(stack, modules), *_dapr_services(workloads, modules)))),
        routes=list(map(patch, network.plan_routes(stack, modules))),
        workloads=[replace(each, deployment=with_values_hash(each.deployment, planned)) for each in workloads],
        jobs=module_jobs,
    )


def _plan_jobs(pods: PodBuilder, module: Module, patch: Patcher) -> ModuleJobs:
    def patched(run: Run) -> Run:
        return replace(run, job=run.job and patch(run.job), on_delete=run.on_delete and patch(run.on_delete))

    if module.declared.enabled:
        postgres.check_server(pods.stack, module)
    database, migration = jobs.database_run(pods, module), jobs.migration_run(pods, module)
    return ModuleJobs(
        database=database and patched(database),
        before=list(map(patched, jobs.hook_runs(pods, module, "pre-upgrade", module.spec.pre_upgrade))),
        migration=migration and patched(migration),
        after=list(map(patched, jobs.hook_runs(pods, module, "post-upgrade", module.spec.post_upgrade))),
        cron=list(map(patch, jobs.cron_jobs(pods, module))) if module.declared.enabled else [],
    )


def _copies(stack: Stack, observed: ObservedStack | None, findings: Findings) -> list[Manifest]:
    if stack.spec.secret_copy is None:
        return []
    if observed is None or observed.secrets_to_copy is None:
        findings.assume("the sources were not listed, so their copies are left out")
        return []
    return copy_secrets(stack, observed.secrets_to_copy, findings)


def _dapr_services(workloads: Sequence[Workload], modules: Mapping[str, Module]) -> Iterator[Manifest]:
    """Services that share an app id share its Service, which takes its options from the first."""
    apps: dict[str, list[tuple[Workload, Any]]] = {}
    for workload in workloads:
        for service in [service for service in workload.services if service.spec.dapr is not None][:1]:
            apps.setdefault(str(service.app_id), []).append((workload, service))
    if len(apps) > 1:
        firsts = [members[0] for members in apps.values()]
        compare_internal_ports([workload.deployment for workload, _ in firsts], modules[firsts[0][1].module].findings)
    for members in apps.values():
        first = members[0][1]
        yield from services_for(
            [workload.deployment for workload, _ in members],
            modules[first.module].findings,
            labels=first.spec.dapr.labels,
            app_protocol=first.spec.dapr.app_protocol,
            mtls=first.spec.dapr.mtls,
        )


def _check_objects(parts: Parts, findings: Findings) -> None:
    manifests = [*parts.extra, *parts.data, *parts.services, *parts.routes]
    for workload in parts.workloads:
        manifests += (workload.deployment, *workload.companions)
    for each in parts.jobs.values():
        runs = (each.database, *each.before, each.migration, *each.after)
        manifests += (*each.cron, *(run.job for run in runs if run and run.job))
    for manifest in manifests:
        if manifest["kind"] != "Secret" and holds_secret(manifest):
            findings.error(
                f"{identify(manifest)} would hold a sensitive value in clear", "Give it as a variable or in a Secret."
            )
    for identity, count in Counter(identify(manifest)._replace(api_version="") for manifest in manifests).items():
        if count > 1:
            findings.error(
                f"{count} objects would be the {identity}",
                "Rename a module, service, config, secret or extra object, so that the names differ.",
            )
