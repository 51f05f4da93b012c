"""Looks for Dapr's operator, leaves it the Services that it keeps, and says who keeps which."""

import pulumi

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.dapr.operator import (
    OPERATOR,
    Reconciler,
    controlling_workload,
    is_kept_up,
    left_to_operator,
    reconciler_of,
)
from eventstack.dapr.service_kind import DaprServiceKind
from eventstack.engine.component import Component
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.kubernetes.ownership import rival
from eventstack.model.plan import Plan
from eventstack.model.wording import listed


def shared_with_operator(component: Component, plan: Plan) -> Plan:
    services = [(entry, entry.kind) for entry in plan.resources if isinstance(entry.kind, DaprServiceKind)]
    if not services or (cluster := component.cluster) is None:
        return plan
    reconcilers, namespaces = _reconcilers(cluster), {entry.inputs["metadata"]["namespace"] for entry, _ in services}
    existing = {identify(live): live for each in namespaces for live in cluster.select("v1", "Service", each)}
    theirs: dict[str, Manifest | None] = {}
    for entry, kind in services:
        namespace, live = entry.inputs["metadata"]["namespace"], existing.get(identify(entry.inputs))
        if reconcilers:
            is_theirs = any(each.serves(namespace, kind.workloads) for each in reconcilers)
        else:
            is_theirs = live is not None and not entry.adopts and _shows_a_reconciler(cluster, live)
        # Not even the operator can make a Service headless, and another environment's is refused as ever.
        if is_theirs and not (live and (live["spec"].get("clusterIP") != "None" or rival(live, component.owner))):
            theirs[entry.key] = live
    names = {entry.key: entry.key.removeprefix("Service ") for entry, _ in services}
    if theirs:
        doubt = "" if reconcilers else ". If its Service reconciler has been turned off, use `adopt`"
        pulumi.log.info(
            f"Dapr's operator keeps the Services {listed([names[key] for key in theirs])}{doubt}", component
        )
    if ours := [name for key, name in names.items() if key not in theirs]:
        why = "which Dapr's operator leaves alone" if reconcilers else "unless Dapr's operator turns up and takes them"
        pulumi.log.info(f"Eventstack keeps the Services {listed(ours)}, {why}", component)
    return left_to_operator(plan, theirs, component.findings)


def _reconcilers(cluster: Cluster) -> list[Reconciler]:
    try:
        return list(map(reconciler_of, cluster.select("apps/v1", "Deployment", None, f"app={OPERATOR}")))
    except ClusterError as error:
        if error.status == 403:  # a user who is confined to namespaces goes by the Services alone
            return []
        raise


def _shows_a_reconciler(cluster: Cluster, service: Manifest) -> bool:
    controller = (identity := controlling_workload(service)) and cluster.get(identity)
    return bool(controller and is_kept_up(service, controller))
