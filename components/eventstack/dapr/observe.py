"""Looks up what decides the Dapr Services: the live workloads, and whether Dapr's operator keeps a Service."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.dapr.operator import (
    OPERATOR,
    DaprServiceKind,
    Reconciler,
    controlling_workload,
    looks_reconciled,
    reconciler_of,
    without_operators_services,
)
from eventstack.dapr.plan import plan_dapr
from eventstack.dapr.sidecar import is_enabled
from eventstack.dapr.spec import DaprSpec
from eventstack.dapr.workloads import (
    OTHER_POD_KINDS,
    TEMPLATE_KINDS,
    WORKLOAD_KINDS,
    Workload,
    WorkloadKey,
    read_workload,
)
from eventstack.engine.observer import Observer
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.ownership import other_owner_of
from eventstack.model.plan import Plan
from eventstack.model.problems import Findings, listed


def observe_and_plan_dapr(
    observer: Observer,
    name: str,
    spec: DaprSpec,
    declared: Mapping[WorkloadKey, Workload],
    stack_workloads: Sequence[Manifest],
) -> Plan:
    findings, observed = observer.findings, None
    if (cluster := observer.cluster) is not None:
        if spec.namespaces and not observer.prerequisites_exist:
            findings.at("namespaces").assume("workloads that `depends_on` is yet to deploy are listed only in `up`")
        observed = _list_workloads(cluster, namespaces_of(spec, declared, findings), declared, findings)
    return plan_dapr(name, spec, observed, findings, declared=declared, stack_workloads=stack_workloads)


def namespaces_of(spec: DaprSpec, declared: Mapping[WorkloadKey, Workload], findings: Findings) -> dict[str, Findings]:
    """Returns the namespaces to list, each with the place in the config that names it."""
    namespaces = {each.namespace: each.findings for each in declared.values() if is_enabled(each) or each.reference}
    return namespaces | {name: findings.at("namespaces", index) for index, name in enumerate(spec.namespaces)}


def _list_workloads(
    cluster: Cluster, namespaces: Iterable[str], declared: Mapping[WorkloadKey, Workload], findings: Findings
) -> list[Manifest]:
    objects: list[Manifest] = []
    for namespace in sorted(namespaces):
        for kind, api_version in (WORKLOAD_KINDS | OTHER_POD_KINDS).items():
            found = cluster.select(api_version, kind, namespace, metadata_only=kind == "Pod")
            objects += (live for live in found if kind in WORKLOAD_KINDS or not _has_listed_owner(live))
    rollouts = (read_workload(live, findings) for live in objects if live["kind"] == "Rollout")
    return [*objects, *_referenced_templates(cluster, [*declared.values(), *filter(None, rollouts)])]


def _has_listed_owner(live: Manifest) -> bool:
    """A Job, a CronJob or a workload stands for all that it made."""
    owners = {owner["kind"] for owner in live["metadata"].get("ownerReferences") or ()}
    return bool(owners & {"ReplicaSet", *WORKLOAD_KINDS, *OTHER_POD_KINDS})


def _referenced_templates(cluster: Cluster, workloads: Iterable[Workload]) -> list[Manifest]:
    references = sorted(
        {each.reference for each in workloads if each.reference and each.reference[1] in TEMPLATE_KINDS}
    )
    found = (cluster.get(ObjectId(TEMPLATE_KINDS[kind], kind, namespace, name)) for namespace, kind, name in references)
    return list(filter(None, found))


def leave_to_operator(observer: Observer, plan: Plan, log: Callable[[str], None]) -> Plan:
    """Takes the Services that Dapr's operator keeps out of the plan, and logs who keeps which."""
    services = [(entry, entry.kind) for entry in plan.resources if isinstance(entry.kind, DaprServiceKind)]
    if not services or (cluster := observer.cluster) is None:
        return plan
    reconcilers = _reconcilers(cluster)
    namespaces = {entry.inputs["metadata"]["namespace"] for entry, _ in services}
    existing = {identify(live): live for each in namespaces for live in cluster.select("v1", "Service", each)}
    kept_by_operator: dict[str, Manifest | None] = {}
    for entry, kind in services:
        namespace, live = entry.inputs["metadata"]["namespace"], existing.get(identify(entry.inputs))
        if reconcilers:
            is_reconciled = any(each.serves(namespace, kind.workloads) for each in reconcilers)
        else:
            is_reconciled = live is not None and not entry.adopts and _shows_a_reconciler(cluster, live)
        # Not even the operator can make a Service headless, and another environment's Service is still refused.
        is_refused = live and (live["spec"].get("clusterIP") != "None" or other_owner_of(live, observer.owner))
        if is_reconciled and not is_refused:
            kept_by_operator[entry.key] = live
    names = {entry.key: entry.key.removeprefix("Service ") for entry, _ in services}
    if kept_by_operator:
        advice = "" if reconcilers else ". If its Service reconciler has been turned off, use `adopt`"
        log(f"Dapr's operator keeps the Services {listed([names[key] for key in kept_by_operator])}{advice}")
    if ours := [name for key, name in names.items() if key not in kept_by_operator]:
        why = "which Dapr's operator leaves alone" if reconcilers else "unless Dapr's operator turns up and takes them"
        log(f"Eventstack keeps the Services {listed(ours)}, {why}")
    return without_operators_services(plan, kept_by_operator, observer.findings)


def _reconcilers(cluster: Cluster) -> list[Reconciler]:
    try:
        return list(map(reconciler_of, cluster.select("apps/v1", "Deployment", None, f"app={OPERATOR}")))
    except ClusterError as error:
        if error.status == 403:  # For a user who is confined to namespaces, only the Services can tell.
            return []
        raise


def _shows_a_reconciler(cluster: Cluster, service: Manifest) -> bool:
    controller = (identity := controlling_workload(service)) and cluster.get(identity)
    return bool(controller and looks_reconciled(service, controller))
