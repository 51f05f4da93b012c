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

from eventstack.clients.kubernetes.cluster import Cluster, cluster_from
from eventstack.clients.kubernetes.deletion import delete_all, is_terminating
from eventstack.guard.checks import GuardMemory
from eventstack.guard.inventory import EMPTY, ComponentInventory, Inventory
from eventstack.model.diagnostics import warn
from eventstack.model.differences import dig
from eventstack.model.handler import Props, RunMemory
from eventstack.model.kind import Change, Effect, Kind, Preview
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.kubernetes.ownership import is_ours, is_protected, is_retained
from eventstack.model.kubernetes.workloads import is_alive, pod_spec
from eventstack.model.owner import component_owner
from eventstack.model.problems import EventstackError
from eventstack.model.waiting import attempts

PATIENCE_VARIABLE = "EVENTSTACK_DRAIN_SECONDS"
_PATIENCE_SECONDS = "45"  # This outlasts a pod's default grace period, and one redelivery.
_LONGEST_WAIT = 5  # times the patience
_WORKLOADS = (("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"), ("batch/v1", "CronJob"))

Obstacle = Callable[[], str | None]
"""Says what is still in the way. A text that changes shows progress."""


@dataclass(frozen=True)
class Narrowing:
    effect: str
    """What a preview says of it. It has no counts, because `up` has to say the same."""
    attempt: Obstacle
    """It narrows unless something is in the way."""
    is_publisher: Callable[[Manifest], bool]
    """Tells from a pod's spec whether it publishes."""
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
    tests = {each.is_publisher for each in pending}
    pods = _OldPods(run, titles, wanted, lambda spec: any(test(spec) for test in tests))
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


class _OldPods:
    """Finds the pods in the components' namespaces that may still run with a former config."""

    def __init__(
        self, run: RunMemory, titles: Iterable[str], wanted: Inventory, is_publisher: Callable[[Manifest], bool]
    ) -> None:
        self._is_publisher = is_publisher
        self._places: list[tuple[Cluster, str, ComponentInventory]] = []
        self._removed: list[tuple[Cluster, Manifest]] = []
        self._old_pods: set[str] | None = None
        memory = run.part(NarrowingMemory)
        for title in sorted(titles):
            component = wanted.get(title) or memory.was.get(title, EMPTY)
            if namespace := dig(component.contents, "Namespace namespace", "name"):
                cluster = cluster_from(component.context.get("cluster"))
                self._places.append((cluster, namespace, component))
                removed = memory.removed_objects.get(title, ()) if title in wanted else self._workloads(-1)
                publishers = [each for each in removed if self._is_publishing_workload(each)]
                self._removed += ((cluster, each) for each in publishers)
                # Pulumi would delete them only after this step. It alone knows of an option that a parent has set.
                if not (run.may_have_inherited_options or component.context.get("isProtected")):
                    delete_all(cluster, (each for each in publishers if not is_protected(each)))

    def obstacle(self) -> str | None:
        for cluster, workload in self._removed:
            if dig(cluster.get(identify(workload)), "metadata", "uid") == workload["metadata"]["uid"]:
                return f"the removed {identify(workload)} is still there"
        if self._old_pods is None:
            for workload in (each for index in range(len(self._places)) for each in self._workloads(index)):
                if _has_outdated_pods(workload):
                    return f"{identify(workload)} has not rolled out"
        pods = [pod for cluster, name, _ in self._places for pod in cluster.select("v1", "Pod", name) if is_alive(pod)]
        if self._old_pods is None:  # Any pod that ends later, or any Job that starts later, has the present config.
            self._old_pods = {pod["metadata"]["uid"] for pod in pods if is_terminating(pod) or self._is_job(pod)}
        return next((_describe(pod) for pod in pods if pod["metadata"]["uid"] in self._old_pods), None)

    def _workloads(self, place: int) -> list[Manifest]:
        cluster, namespace, component = self._places[place]
        found = (each for kind in _WORKLOADS for each in cluster.select(*kind, namespace))
        return [each for each in found if is_ours(each, component_owner(component.context)) and not is_retained(each)]

    def _is_publishing_workload(self, live: Manifest) -> bool:
        return (live["apiVersion"], live["kind"]) in _WORKLOADS and self._is_publisher(pod_spec(live))

    def _is_job(self, pod: Manifest) -> bool:
        owners = pod["metadata"].get("ownerReferences") or ()
        return any(owner["kind"] == "Job" for owner in owners) and self._is_publisher(pod["spec"])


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
