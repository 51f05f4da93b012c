"""Waits for the pods of a Deployment or a StatefulSet, and says why if they do not come."""

from collections.abc import Callable
from functools import partial

from eventstack.clients.kubernetes.cluster import Cluster, watch_object
from eventstack.clients.kubernetes.diagnosis import Diagnosis, Obstacle, Patience
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation
from eventstack.model.kubernetes.workloads import condition, is_rolled_out
from eventstack.model.problems import EventstackError

_REVISION = "deployment.kubernetes.io/revision"


def await_rollout(cluster: Cluster, identity: ObjectId, timeout: int, say: Callable[[str], None]) -> None:
    patience = Patience(lambda obstacle: say(f"{identity} is still waited for: {obstacle.told()}"))
    most_available = 0
    for live in watch_object(cluster, identity, timeout):
        if live is None:
            raise EventstackError(f"{identity} was deleted before it was ready. Run `pulumi up` again")
        if is_rolled_out(live):
            return
        if (available := live["status"].get("availableReplicas", 0)) > most_available:
            most_available = available
            patience.renew()
        if obstacle := patience.lost_to(partial(rollout_obstacle, cluster, live)):
            raise EventstackError(
                f"{identity} cannot roll out: {obstacle.told('Correct that and run `pulumi up` again.')}"
            )
    assert live is not None
    counts = f"it has {live['status'].get('availableReplicas', 0)} available pods of {live['spec']['replicas']}"
    advice = (
        f"See `kubectl describe pods -n {identity.namespace} -l {selector_of(live)}`. "
        "Run `pulumi up` to wait again, or raise its `timeout`."
    )
    obstacle = rollout_obstacle(cluster, live) or Obstacle(counts)
    raise EventstackError(f"{identity} has not rolled out after {timeout} s: {obstacle.told(advice)}")


def selector_of(deployment: Manifest) -> str:
    return ",".join(f"{key}={value}" for key, value in deployment["spec"]["selector"].get("matchLabels", {}).items())


def rollout_obstacle(cluster: Cluster, deployment: Manifest) -> Obstacle | None:
    if deployment["spec"].get("paused"):
        return Obstacle("it is paused, which `kubectl rollout resume` undoes")
    metadata, selector = deployment["metadata"], selector_of(deployment)
    # The old pods may be broken too, which is what this rollout mends.
    if deployment["kind"] == "StatefulSet":
        newest = f"{selector},controller-revision-hash={deployment['status'].get('updateRevision', '')}"
        diagnosis, pods = Diagnosis(cluster, deployment), cluster.select("v1", "Pod", metadata["namespace"], newest)
        refusals = [] if pods else diagnosis.events(involvedObject_uid=metadata["uid"], reason="FailedCreate")
        return diagnosis.obstacle(pods, refusals[-1]["message"] if refusals else None)
    for replicas in cluster.select("apps/v1", "ReplicaSet", metadata["namespace"], selector):
        owners = [owner["uid"] for owner in replicas["metadata"].get("ownerReferences", ())]
        if metadata["uid"] in owners and annotation(replicas, _REVISION) == annotation(deployment, _REVISION):
            pods = cluster.select("v1", "Pod", metadata["namespace"], selector_of(replicas))
            refusal = condition(replicas, "ReplicaFailure").get("message")
            return Diagnosis(cluster, deployment).obstacle(pods, refusal)
    # A quota on ReplicaSets themselves.
    progress = condition(deployment, "Progressing")
    return Obstacle(progress["message"]) if progress.get("reason") == "ReplicaSetCreateError" else None
