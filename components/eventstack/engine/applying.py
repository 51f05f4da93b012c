"""What the program does before and after the Kubernetes provider applies an object."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, ClassVar
from weakref import WeakSet

import pulumi

from eventstack.clients.kubernetes.cluster import take_over_fields
from eventstack.clients.kubernetes.rollout import await_rollout
from eventstack.engine.outputs import progress
from eventstack.engine.sources import unknown
from eventstack.model.kubernetes.manifests import annotated, annotation, identify
from eventstack.model.kubernetes.names import APPLIED
from eventstack.model.kubernetes.workloads import generation_of
from eventstack.model.plan import Inputs, Planned
from eventstack.model.problems import EventstackError

if TYPE_CHECKING:
    from eventstack.engine.component import Component

_DEFAULT_TIMEOUT = 600


def with_way_cleared(component: "Component", entry: Planned, inputs: Inputs) -> Inputs:
    if pulumi.runtime.is_dry_run():
        # An unknown value turns off the provider's dry run, which would still meet the other writer's fields.
        return annotated(inputs, {"pulumi.com/patchForce": unknown()})
    assert component.cluster is not None
    take_over_fields(component.cluster, identify(entry.inputs), entry.takes)
    return inputs


class Rollouts:
    """Waits for a component's Deployments in `up`. The provider's own wait, which cannot be ended early, is off."""

    _all: ClassVar[WeakSet["Rollouts"]] = WeakSet()

    def __init__(self, component: "Component") -> None:
        self.waits: dict[str, pulumi.Output[pulumi.Resource]] = {}
        """For `depends_on`, by the key of the Deployment."""
        self._component = component
        self._behind: dict[str, set[str]] = {}
        """For each entry, the Deployments that it waits for, however indirectly."""
        self._stuck: set[str] = set()
        self._under_way: set[str] = set()
        """The entries that bring stopped pods back, and are not done yet."""
        self._has_begun = False
        self._progress = progress()
        self._loop = asyncio.get_event_loop()
        self._all.add(self)

    def follow(self, entry: Planned, resource: pulumi.CustomResource) -> None:
        if pulumi.runtime.is_dry_run() or self._progress is None:
            return
        key = entry.key
        if not self._behind:
            _once_done(resource, lambda: setattr(self, "_has_begun", True))
        self._behind[key] = {each for earlier in entry.after for each in self._behind.get(earlier, ())}
        if entry.kind.restores_service:
            self._under_way.add(key)
            _once_done(resource, lambda: self._under_way.discard(key))
        if entry.kind.rolls_out(entry):
            self._behind[key].add(key)
            self.waits[key] = resource.id.apply(lambda _: self._rolled_out(entry, resource))
            self._progress.follow(self.waits[key])

    async def _rolled_out(self, entry: Planned, resource: pulumi.Resource) -> pulumi.Resource:
        try:
            await _in_daemon(lambda: self._wait(entry, resource))
        except EventstackError as error:
            self._stuck.add(entry.key)
            # A failure ends the program, which would leave another module's pods stopped after their migration.
            if self._is_another_under_way():
                pulumi.log.warn(f"`up` will fail once the other modules are through. {error}", resource)
            while self._is_another_under_way():
                await asyncio.sleep(0.2)
            raise pulumi.RunError(str(error)) from None
        return resource

    def _is_another_under_way(self) -> bool:
        begun = (each for each in list(self._all) if each._loop is self._loop and each._has_begun)
        return any(each._behind[key].isdisjoint(each._stuck) for each in begun for key in each._under_way)

    def _wait(self, entry: Planned, resource: pulumi.Resource) -> None:
        def say(text: str) -> None:
            self._loop.call_soon_threadsafe(pulumi.log.warn, text, resource)

        cluster, identity = self._component.cluster, identify(entry.inputs)
        own_timeout = str(annotation(entry.inputs, "pulumi.com/timeoutSeconds"))
        timeout = entry.timeout or (int(own_timeout) if own_timeout.isdecimal() else _DEFAULT_TIMEOUT)
        # A run that has not applied it, such as one with `--target`, does not wait for it.
        if cluster and (live := cluster.get(identity)) and generation_of(live) != entry.generation:
            await_rollout(cluster, identity, timeout, say)
        elif cluster and live and self._progress and annotation(live, APPLIED) != annotation(entry.inputs, APPLIED):
            self._progress.has_left_out = True


def _once_done(resource: pulumi.CustomResource, action: Callable[[], None]) -> None:
    """Also if it failed or was skipped, which `apply` would not tell."""

    def finish(task: asyncio.Future[bool]) -> None:
        if not task.cancelled():
            task.exception()  # the SDK reports it
        action()

    asyncio.ensure_future(resource.id.is_known()).add_done_callback(finish)


def _in_daemon(action: Callable[[], None]) -> asyncio.Future[None]:
    """Unlike `asyncio.to_thread`, it lets another's failure or Ctrl-C end the program meanwhile."""
    done = Future[None]()

    def run() -> None:
        try:
            action()
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    done.set_running_or_notify_cancel()
    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(done)
