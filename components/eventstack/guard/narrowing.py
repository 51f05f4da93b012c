"""The last step of `up`: it takes away what only the old pods needed, once they have gone and their events are read.

A handler widens in its own step, and leaves a `Narrowing` here for the Guard. One that is not safe in time is left
undone. The next run finds the wide form on the server, and so leaves the same `Narrowing` again.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from eventstack.clients.kubernetes.cluster import Cluster, cluster_from
from eventstack.clients.kubernetes.deletion import delete_all, is_terminating, retain_marked_claims
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.guard.checks import GuardMemory
from eventstack.guard.inventory import EMPTY, ComponentInventory, Inventory
from eventstack.model.diagnostics import warn
from eventstack.model.differences import dig
from eventstack.model.handler import Props, RunMemory
from eventstack.model.kind import Change, Effect, Kind, Preview
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.kubernetes.ownership import is_ours, is_protected, is_retained
from eventstack.model.kubernetes.workloads import containers_of, is_alive, pod_spec
from eventstack.model.owner import Owner, component_owner
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts

PATIENCE_VARIABLE = "EVENTSTACK_DRAIN_SECONDS"
_PATIENCE_SECONDS = "45"  # This outlasts a pod's default grace period, and one redelivery.
_LONGEST_WAIT = 5  # times the patience
_PUBLISHERS_VARIABLES = ("NATS_SUBJECTS", "KAFKA_PUBLISHES", "PUBLISHER_TOPIC_MAPPING")
_WORKLOADS = (("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"), ("batch/v1", "CronJob"))

Obstacle = Callable[[], str | None]
"""Says what is still in the way. A text that changes shows progress."""


@dataclass(frozen=True)
class Narrowing:
    effect: str
    """What a preview says of it. It has no counts, because `up` has to say the same."""
    attempt: Obstacle
    """It narrows unless something is in the way."""
    stage: int = 0
    """Lower stages are attempted first."""
    advice: str = ""


@dataclass
class NarrowingMemory:
    was: dict[str, ComponentInventory] = field(default_factory=dict)
    wanted: dict[str, ComponentInventory] = field(default_factory=dict)
    """These two are the Inventory's lists. They tell a handler of the resources that it has not been asked about."""
    pending: dict[tuple[str, str], Narrowing] = field(default_factory=dict)
    """By component and key."""
    leaving: dict[str, Props] = field(default_factory=lambda: defaultdict(dict))
    """The removed items that may outlast this run, and so stay listed. By a remaining component, and key."""
    removed_objects: dict[str, list[Manifest]] = field(default_factory=dict)
    """What Pulumi is going to delete from each remaining component."""


class GuardKind(Kind):
    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        return map(change.effect, dig(change.wanted, "narrows") or ())


def note_lists(run: RunMemory, was: Inventory, wanted: Inventory) -> None:
    memory = run.part(NarrowingMemory)
    memory.was, memory.wanted = {**memory.was, **was}, {**memory.wanted, **wanted}


def still_leaving(run: RunMemory, earlier: Props, wanted: Inventory) -> Props:
    """Returns the removed items that the Inventory goes on listing. Pulumi's state forgets them when this run ends."""
    guard, found = run.part(GuardMemory), defaultdict[str, Props](dict)
    for former_title, items in earlier.items():
        title = run.renames.present_title(former_title)
        for key, item in items.items():
            if (title, key) in guard.deletions or (title, key) not in guard.assessed:
                found[title][key] = item
    for title, items in run.part(NarrowingMemory).leaving.items():
        found[title] |= items
    staying = {key for title in found for key in wanted.get(title, EMPTY).contents}
    kept = {title: {key: item for key, item in items.items() if key not in staying} for title, items in found.items()}
    return {title: items for title, items in kept.items() if items and title in wanted}


def pending_effects(run: RunMemory, titles: Iterable[str]) -> list[str]:
    return sorted({each.effect for each in _pending(run, titles)})


def narrow(run: RunMemory, titles: Iterable[str], wanted: Inventory) -> None:
    """`titles` are the components that the Guard covers, which include the removed ones."""
    if not (pending := _pending(run, titles)):
        return
    pods = _OldPods()
    for title in sorted(titles):
        pods.add(run, title, wanted)
    obstacles: dict[Narrowing, str | None] = dict.fromkeys(pending, await_progress(pods.obstacle))

    def attempt_all() -> str | None:
        for each in list(obstacles):
            obstacles[each] = each.attempt()
            if obstacles[each] is None:
                del obstacles[each]
        return " ".join(map(str, obstacles.values())) or None

    if not any(obstacles.values()):
        await_progress(attempt_all)
    for each, obstacle in obstacles.items():
        warn(f"this is left for the next `pulumi up`, because {obstacle}: {each.effect}. {each.advice}".rstrip())


def await_old_pods(run: RunMemory) -> str | None:
    """Lets a deletion wait for the pods that are ending, in `destroy` too. Returns what is still in the way."""
    pods, components = _OldPods(), dict[str, ComponentInventory]()
    for inventory in (*run.part(GuardMemory).attempted.values(), run.part(NarrowingMemory).wanted):
        components |= inventory
    for component in components.values():
        pods.watch(component)
    return await_progress(pods.obstacle)


def await_progress(obstacle: Obstacle) -> str | None:
    """Waits for as long as things move, within a limit. Returns what is still in the way."""
    patience = os.environ.get(PATIENCE_VARIABLE) or _PATIENCE_SECONDS
    if not patience.isdecimal():
        raise EventstackError(f"{PATIENCE_VARIABLE} is `{patience}`. Set it to a whole number of seconds.")
    last: str | None = None
    since = time.monotonic()
    for _ in attempts(int(patience) * _LONGEST_WAIT):
        if (found := obstacle()) != last:
            last, since = found, time.monotonic()
        if found is None or time.monotonic() - since >= int(patience):
            break
    return last


def _pending(run: RunMemory, titles: Iterable[str]) -> list[Narrowing]:
    covered, pending = set(titles), run.part(NarrowingMemory).pending
    return sorted((each for key, each in pending.items() if key[0] in covered), key=lambda each: each.stage)


class _Place(NamedTuple):
    cluster: Cluster
    namespace: str
    owner: Owner

    def workloads(self) -> list[Manifest]:
        found = []
        for kind in _WORKLOADS:
            try:
                found += self.cluster.select(*kind, self.namespace)
            except ClusterError as error:
                if error.status != 403:  # A deployer that may not list them has made none.
                    raise
        return [each for each in found if is_ours(each, self.owner) and not is_retained(each)]


class _OldPods:
    """Finds the pods in the components' namespaces that may still run with a former config."""

    def __init__(self) -> None:
        self._places: list[_Place] = []
        self._removed: list[tuple[Cluster, Manifest]] = []
        self._old_pods: set[str] | None = None

    def watch(self, component: ComponentInventory) -> _Place | None:
        if not (namespace := dig(component.contents, "Namespace namespace", "name")):
            return None
        place = _Place(cluster_from(component.context.get("cluster")), namespace, component_owner(component.context))
        self._places.append(place)
        return place

    def add(self, run: RunMemory, title: str, wanted: Inventory) -> None:
        """Deletes the component's removed publishers, which Pulumi would do only after the Guard's step."""
        memory = run.part(NarrowingMemory)
        component = wanted.get(title) or memory.was.get(title, EMPTY)
        if (place := self.watch(component)) is None:
            return
        removed = memory.removed_objects.get(title, []) if title in wanted else place.workloads()
        publishers = list(filter(self._is_publishing_workload, removed))
        self._removed += ((place.cluster, each) for each in publishers)
        # Only Pulumi knows of a `protect` that a parent has set.
        if not (run.may_have_inherited_options or component.context.get("isProtected")):
            going = [each for each in publishers if not is_protected(each)]
            retain_marked_claims(place.cluster, going, place.owner)
            delete_all(place.cluster, going)

    def obstacle(self) -> str | None:
        for cluster, workload in self._removed:
            if dig(cluster.get(identify(workload)), "metadata", "uid") == workload["metadata"]["uid"]:
                return f"the removed {identify(workload)} is still there"
        if self._old_pods is None:
            for workload in (each for place in self._places for each in place.workloads()):
                if _has_outdated_pods(workload):
                    return f"{identify(workload)} has not rolled out"
        found = (pod for place in self._places for pod in place.cluster.select("v1", "Pod", place.namespace))
        pods = list(filter(is_alive, found))
        if self._old_pods is None:  # Any pod that ends later, or any Job that starts later, has the present config.
            self._old_pods = {pod["metadata"]["uid"] for pod in pods if is_terminating(pod) or self._is_job(pod)}
        return next((_describe(pod) for pod in pods if pod["metadata"]["uid"] in self._old_pods), None)

    def _is_publishing_workload(self, live: Manifest) -> bool:
        return (live["apiVersion"], live["kind"]) in _WORKLOADS and _is_publisher(pod_spec(live))

    def _is_job(self, pod: Manifest) -> bool:
        owners = pod["metadata"].get("ownerReferences") or ()
        return any(owner["kind"] == "Job" for owner in owners) and _is_publisher(pod["spec"])


def _is_publisher(pod: Manifest) -> bool:
    variables = (each["name"] for container in containers_of(pod) for each in container.get("env") or ())
    return any(name.endswith(_PUBLISHERS_VARIABLES) for name in variables)


def _has_outdated_pods(workload: Manifest) -> bool:
    """The program does not wait for every rollout, such as one with `pulumi.com/skipAwait`."""
    status = workload["status"]
    is_seen = workload["kind"] == "CronJob" or status.get("observedGeneration", 0) >= workload["metadata"]["generation"]
    return not is_seen or status.get("updatedReplicas", 0) < status.get("replicas", 0)


def _describe(pod: Manifest) -> str:
    metadata = pod["metadata"]
    text = f"the old pod {metadata['namespace']}/{metadata['name']} has not ended"
    if not is_terminating(pod):
        return text
    # The countdown counts as progress, so a pod gets its whole grace period.
    left = (datetime.fromisoformat(metadata["deletionTimestamp"]) - datetime.now(UTC)).total_seconds()
    return f"{text}, and may take {left:.0f} s more" if left > 0 else text
