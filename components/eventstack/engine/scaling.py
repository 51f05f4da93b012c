"""Hands a workload's count of pods from the config to an autoscaler, or back, so that no pod goes on the way."""

import asyncio
from collections.abc import Sequence
from typing import Any

import pulumi

from eventstack.clients.kubernetes.cluster import Cluster, retry_on_conflict
from eventstack.clients.kubernetes.deletion import await_deletion
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.engine.context import ComponentContext
from eventstack.model.differences import dig
from eventstack.model.kind import Inputs, Planned
from eventstack.model.kubernetes.fields import FIELD_MANAGER, managers_of
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotated, annotation, identify
from eventstack.model.kubernetes.ownership import is_ours, is_protected, is_retained
from eventstack.model.kubernetes.workloads import KEDA_API_VERSION, SCALED_BY, SCALED_OBJECT
from eventstack.model.owner import Owner
from eventstack.model.plan import Plan
from eventstack.model.problems import EventstackError

_AUTOSCALERS = {"HorizontalPodAutoscaler": "autoscaling/v2", SCALED_OBJECT: KEDA_API_VERSION}
_SCALE_MANAGER = "eventstack-scale"
_WAITING_MARK = "pulumi.com/patchFieldManager"


def with_scale_handed_over(
    context: ComponentContext,
    plan: Plan,
    entry: Planned,
    inputs: Inputs,
    after: Sequence[pulumi.Input[pulumi.Resource]],
) -> Inputs:
    """Makes one annotation wait for the handover. That follows `after`, so a refused `up` changes nothing."""
    is_workload = entry.kind.type in ("kubernetes:apps/v1:Deployment", "kubernetes:apps/v1:StatefulSet")
    if not is_workload or pulumi.runtime.is_dry_run() or (cluster := context.cluster) is None:
        return inputs

    async def prepare() -> Any:
        for resource in filter(None, await pulumi.Output.all(*after).future() or ()):
            await resource.urn.future()
        scalers = plan.autoscalers.get(identify(entry.inputs).name, ())
        try:
            await asyncio.to_thread(hand_over_scale, cluster, context.owner, entry.inputs, scalers)
        except EventstackError as error:
            raise pulumi.RunError(str(error)) from None
        return annotation(inputs, _WAITING_MARK)

    return annotated(inputs, {_WAITING_MARK: pulumi.Output.from_input(prepare())})


def hand_over_scale(cluster: Cluster, owner: Owner, wanted: Manifest, scalers: Sequence[Manifest]) -> None:
    """`scalers` are the autoscalers that the run plans under its name, or for a target of that name."""
    identity = identify(wanted)
    is_autoscaled = any(_target_of(each) == identity for each in scalers)
    has_count = dig(wanted, "spec", "replicas") is not None
    if is_autoscaled and not has_count:
        retry_on_conflict(lambda: _share_count(cluster, identity))
    elif has_count and not is_autoscaled:
        _remove_autoscalers(cluster, owner, identity, {identify(each) for each in scalers})


def _share_count(cluster: Cluster, identity: ObjectId) -> None:
    """An apply without `replicas` resets it to one, unless it has a second manager. That is right only for zero."""
    live = cluster.get(identity)
    if live and live["spec"]["replicas"] and managers_of(live, ("f:spec", "f:replicas")) == [FIELD_MANAGER]:
        metadata = {key: live["metadata"][key] for key in ("name", "namespace", "resourceVersion")}
        body = {"apiVersion": identity.api_version, "kind": identity.kind, "metadata": metadata}
        cluster.request(
            "PATCH",
            str(cluster.path(*identity)),
            {"fieldManager": _SCALE_MANAGER},
            body=body | {"spec": {"replicas": live["spec"]["replicas"]}},
            headers={"content-type": "application/apply-patch+yaml"},
        )


def _remove_autoscalers(cluster: Cluster, owner: Owner, workload: ObjectId, planned: set[ObjectId]) -> None:
    """Pulumi deletes last, so the autoscaler would still undo the new count, and nothing would set that again."""
    for kind, api_version in _AUTOSCALERS.items():
        identity = workload._replace(api_version=api_version, kind=kind)
        if identity in planned or (kind == SCALED_OBJECT and not _is_scaled_by_keda(cluster, workload)):
            continue
        try:
            live = cluster.get(identity)
        except ClusterError as error:
            if error.status != 403:  # a deployer that may not read them has made none
                raise
            continue
        is_kept = live is None or not is_ours(live, owner) or is_protected(live) or is_retained(live)
        if live and not is_kept and _target_of(live) == workload:
            # KEDA's own HorizontalPodAutoscaler has to be gone too.
            cluster.delete(identity, "Foreground" if kind == SCALED_OBJECT else "Background", live["metadata"]["uid"])
            await_deletion(cluster, [live])


def _is_scaled_by_keda(cluster: Cluster, workload: ObjectId) -> bool:
    return bool((live := cluster.get(workload)) and annotation(live, SCALED_BY))


def _target_of(scaler: Manifest) -> ObjectId:
    kind, name = (dig(scaler, "spec", "scaleTargetRef", key) for key in ("kind", "name"))
    return ObjectId("apps/v1", kind or "Deployment", scaler["metadata"]["namespace"], name)
