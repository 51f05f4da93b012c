"""A stack's plan: config and observations in, a list of resources out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from eventstack.broker.layout import Layout, Presence
from eventstack.broker.site import ObservedBroker
from eventstack.broker.stack_plan import wiring_for
from eventstack.dapr.plan import compare_internal_ports, services_for
from eventstack.model.kubernetes.manifests import Manifest, annotated, identify
from eventstack.model.kubernetes.names import is_dns_label
from eventstack.model.opaque import holds_secret
from eventstack.model.plan import CLUSTER, WHOSE, Plan
from eventstack.model.problems import Findings
from eventstack.model.spec import to_data
from eventstack.model.urls import warn_of_secrets
from eventstack.stack.adopt import with_adopt
from eventstack.stack.dapr import plan_dapr_resources, with_dapr_hash
from eventstack.stack.database import postgres
from eventstack.stack.database.roles import check_roles
from eventstack.stack.definition import Catalog, Module, Stack
from eventstack.stack.generated import plan_generated
from eventstack.stack.messaging import plan_messaging
from eventstack.stack.modules.resolve import catalog_options, declare_modules, resolve_modules
from eventstack.stack.names import Lineage, Relatives
from eventstack.stack.namespace import plan_namespace, rename_annotations
from eventstack.stack.network import services as network
from eventstack.stack.network.routes import plan_routes
from eventstack.stack.objects import Patcher, extra_objects, plan_accounts, stack_object
from eventstack.stack.plan.outputs import picture, stack_outputs
from eventstack.stack.pods.builder import PodBuilder
from eventstack.stack.pods.data import DataObjects, copy_secrets
from eventstack.stack.pods.storage import plan_claims
from eventstack.stack.pods.workloads import Workload, plan_workloads, with_values_hash
from eventstack.stack.renames import after_former_topics, check_lineage, wiring_by_first_names
from eventstack.stack.rollout import jobs
from eventstack.stack.rollout.run import Run
from eventstack.stack.rollout.schedule import ModuleJobs, Parts, schedule
from eventstack.stack.spec.stack import StackSpec


@dataclass(frozen=True)
class ObservedStack:
    broker: ObservedBroker | None = None
    secrets_to_copy: Sequence[Manifest] | None = None

    def confirms(self, plan: "StackPlan") -> bool:
        """Whether a plan that was made offline stands."""
        wiring, has_copies = plan.stack.broker, plan.stack.spec.secret_copy is not None
        return not has_copies and not (
            wiring and self.broker and not self.broker.confirms(wiring.spec.url, wiring.mode)
        )


@dataclass(frozen=True, kw_only=True)
class StackPlan(Plan):
    stack: Stack
    modules: Mapping[str, Module]
    """The enabled ones, in install order."""
    all_modules: Mapping[str, Module]
    presence: Presence | None
    others: Layout
    """What it was told of the other components on its server."""


def plan_stack(
    name: str,
    spec: StackSpec,
    observed: ObservedStack | None,
    findings: Findings,
    catalogs: Iterable[Catalog] = (),
    others: Layout | None = None,
    relatives: Relatives | None = None,
) -> StackPlan:
    by_name = {catalog.name: catalog for catalog in catalogs}
    stack = _describe(Lineage.of(name, spec, relatives or Relatives()), spec, observed, findings, by_name)
    check_lineage(stack, findings)
    everything = resolve_modules(stack, findings)
    modules = {name: module for name, module in everything.items() if module.declared.enabled}
    others = others or Layout()
    if broker := plan_messaging(stack, everything, observed.broker if observed else None, others, findings):
        stack = replace(stack, links=broker.links, consumers=broker.consumers)
    check_roles(stack, everything)
    data = DataObjects(stack)
    for module in everything.values():
        data.add_module(module)
    patch = Patcher(spec.patches, findings.at("patches"))
    pods = PodBuilder(stack, modules, by_name, data)
    extra = extra_objects(
        stack, (*spec.objects, *(each for module in modules.values() for each in module.spec.objects))
    )
    parts = _plan_parts(pods, everything, extra, broker, observed, patch, findings)
    namespace = stack_object(
        stack, "v1", "Namespace", stack.namespace, labels=spec.namespace_labels, annotations=spec.namespace_annotations
    )
    del namespace["metadata"]["namespace"]
    namespace = patch(namespace)
    if marks := rename_annotations(
        stack.lineage.names, {each: stack.lineage.origin(each) for each in stack.lineage.modules}
    ):
        namespace = annotated(namespace, marks)
    patch.report_unused()
    _check_objects(parts, findings)
    if spec.disabled:
        parts = replace(parts, workloads=[])
    steps = schedule(stack, everything, parts)
    if broker and broker.presence:
        steps = list(after_former_topics(stack, everything, broker.presence.account, steps))
    resources = [
        plan_namespace(namespace, spec.ephemeral, steps, tuple(picture(stack, modules))),
        plan_generated(stack.namespace, data.generated, spec.ephemeral, steps),
        *((*broker.resources, *broker.ahead_of(steps)) if broker else steps),
    ]
    outputs = stack_outputs(stack, modules, broker)
    context = {**WHOSE, "cluster": CLUSTER, "expendable": spec.ephemeral, **(broker.context if broker else {})}
    return StackPlan(
        "StackComponent",
        name,
        with_adopt(stack, everything, resources, findings),
        outputs,
        context,
        parts.producers,
        former_names=stack.lineage.former_names,
        stack=stack,
        all_modules=everything,
        modules=modules,
        presence=broker.presence if broker else None,
        others=others,
    )


def _describe(
    lineage: Lineage,
    spec: StackSpec,
    observed: ObservedStack | None,
    findings: Findings,
    catalogs: Mapping[str, Catalog],
) -> Stack:
    if not is_dns_label(name := lineage.present):
        findings.error(
            f"{name!r} cannot name a stack", "Use up to 63 lower-case letters, digits and hyphens, none at either end."
        )
    warn_of_secrets({key: value for key, value in to_data(spec).items() if key != "broker"}, findings)
    declarations = declare_modules(lineage, spec, catalogs, findings)
    wiring = None
    if spec.broker is not None:
        versions = [
            each.version
            for each in declarations.values()
            if each.enabled and each.catalog and each.origin in each.catalog.broker_mode_modules
        ]
        seen, place = observed.broker if observed else None, findings.at("broker")
        wiring = wiring_by_first_names(wiring_for(lineage.names[0], spec.broker, seen, versions, place), lineage)
    return Stack(lineage.names[0], spec, declarations, catalog_options(spec, catalogs, findings), wiring, lineage)


def _plan_parts(
    pods: PodBuilder,
    everything: Mapping[str, Module],
    extra: list[Manifest],
    broker: Plan | None,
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
    base = extra + list(map(patch, (*plan_accounts(stack), *network.plan_network_policies(stack, modules))))
    dapr_resources = list(map(patch, plan_dapr_resources(pods.data, everything, broker, findings.at("dapr"))))
    # Last, because planning the pods derives Secrets.
    data = list(map(patch, (*pods.data.manifests(), *_copies(stack, observed, findings.at("secretCopy")))))
    planned = {
        (each["kind"], each["metadata"]["name"]): each
        for each in (*base, *data)
        if each["apiVersion"] == "v1" and each["metadata"]["namespace"] == stack.namespace
    }
    hashed = (with_dapr_hash(with_values_hash(each.deployment, planned), dapr_resources, planned) for each in workloads)
    return Parts(
        extra=base,
        data=data,
        claims=list(map(patch, plan_claims(stack, everything))),
        services=list(map(patch, network.plan_services(stack, modules))),
        dapr=[(patch(service), adopts) for service, adopts in _dapr_services(workloads, modules)],
        dapr_resources=dapr_resources,
        routes=[(patch(route), service) for route, service in plan_routes(stack, modules)],
        workloads=[replace(each, deployment=manifest) for each, manifest in zip(workloads, hashed, strict=True)],
        jobs=module_jobs,
        broker=tuple(entry.key for entry in broker.resources) if broker else (),
        # No built-in kind produces a Secret, so without a custom resource a missing one is a mistake.
        producers=tuple(str(identify(each)) for each in extra) if any(map(_is_custom, extra)) else (),
    )


def _is_custom(manifest: Manifest) -> bool:
    group = manifest["apiVersion"].rpartition("/")[0]
    return "." in group and not group.endswith(".k8s.io")


def _plan_jobs(pods: PodBuilder, module: Module, patch: Patcher) -> ModuleJobs:
    def patched(run: Run) -> Run:
        return replace(run, job=run.job and patch(run.job), on_delete=run.on_delete and patch(run.on_delete))

    if module.declared.enabled:
        postgres.check_server(pods.stack, module)
    database, migration = jobs.database_run(pods, module), jobs.migration_run(pods, module)
    logins = jobs.role_runs(pods, module)
    marking = jobs.marking_run(pods, module)
    return ModuleJobs(
        marking=marking and patched(marking),
        database=database and patched(database),
        login=logins and (patched(logins[0]), patched(logins[1])),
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


def _dapr_services(workloads: Sequence[Workload], modules: Mapping[str, Module]) -> Iterator[tuple[Manifest, bool]]:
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
        deployments = [workload.deployment for workload, _ in members]
        services = services_for(deployments, modules[first.module].findings, first.spec.dapr)
        yield from ((each, any(service.spec.dapr.adopt for _, service in members)) for each in services)


def _check_objects(parts: Parts, findings: Findings) -> None:
    manifests = [*parts.extra, *parts.data, *parts.services, *(each for each, _ in (*parts.routes, *parts.dapr))]
    manifests += (*parts.claims, *parts.dapr_resources)
    for workload in parts.workloads:
        manifests += (workload.deployment, *workload.companions)
    for each in parts.jobs.values():
        runs = (each.marking, each.database, *(each.login or ()), *each.before, each.migration, *each.after)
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
