"""Lists the live workloads that Dapr's Services are planned from."""

from collections.abc import Iterable, Mapping

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.dapr.plan import DaprObserved
from eventstack.dapr.sidecar import is_enabled
from eventstack.dapr.spec import DaprSpec
from eventstack.dapr.workloads import NEIGHBOUR_KINDS, TEMPLATE_KINDS, WORKLOAD_KINDS, Key, Workload, read_workload
from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.problems import Findings


def namespaces_of(spec: DaprSpec, declared: Mapping[Key, Workload], findings: Findings) -> dict[str, Findings]:
    """Each with the place that names it."""
    namespaces = {w.namespace: w.findings for w in declared.values() if is_enabled(w) or w.reference}
    return namespaces | {name: findings.at("namespaces", i) for i, name in enumerate(spec.namespaces)}


def list_workloads(
    cluster: Cluster, namespaces: Iterable[str], declared: Mapping[Key, Workload], findings: Findings
) -> DaprObserved:
    objects = [
        live
        for namespace in sorted(namespaces)
        for kind, api_version in (WORKLOAD_KINDS | NEIGHBOUR_KINDS).items()
        for live in cluster.select(api_version, kind, namespace, metadata_only=kind == "Pod")
        # What a Job, a CronJob or a workload made is stood for by that.
        if kind in WORKLOAD_KINDS or not _owners(live) & {"ReplicaSet", *WORKLOAD_KINDS, *NEIGHBOUR_KINDS}
    ]
    rollouts = (read_workload(live, findings) for live in objects if live["kind"] == "Rollout")
    return DaprObserved([*objects, *_referenced_templates(cluster, [*declared.values(), *filter(None, rollouts)])])


def _owners(live: Manifest) -> set[str]:
    return {owner["kind"] for owner in live["metadata"].get("ownerReferences") or ()}


def _referenced_templates(cluster: Cluster, workloads: Iterable[Workload]) -> list[Manifest]:
    references = sorted({w.reference for w in workloads if w.reference and w.reference[1] in TEMPLATE_KINDS})
    found = (cluster.get(ObjectId(TEMPLATE_KINDS[kind], kind, namespace, name)) for namespace, kind, name in references)
    return list(filter(None, found))
