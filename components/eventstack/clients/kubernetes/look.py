"""One look at a live component, for the kinds that tell their status. Each thing is asked for once."""

import shlex
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

from eventstack.adoption.former import Former, in_words
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.reach import LiveComponent
from eventstack.model.health import Trouble
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, has_labels

T = TypeVar("T")


class Answers:
    """Shared by all threads. A failure is remembered too, so that a dead server is waited for once."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def once(self, key: Hashable, ask: Callable[[], T]) -> T:
        with self._lock:
            is_first = key not in self._known
            answer: Future[T] = self._known.setdefault(key, Future())
        if is_first:
            try:
                answer.set_result(ask())
            except Exception as error:
                answer.set_exception(error)
        return answer.result()


@dataclass(frozen=True)
class Look:
    component: LiveComponent
    max_lag: float = 60
    """The seconds for which a message may wait, and a pod may be starting."""
    stack: str | None = None
    """The `--stack` for the commands that it suggests."""
    options: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Their further options, by program."""
    stand_ins: Sequence[str] = ()
    """What the plan has in place of a version or digest whose variable is not set."""
    answers: Answers = field(default_factory=Answers)

    @property
    def cluster(self) -> Cluster:
        cluster = self.answers.once(self.component.cluster_settings, lambda: self.component.cluster)
        self.answers.once(cluster, lambda: cluster.resources("v1"))
        return cluster

    def listed(self, api_version: str, kind: str, namespace: str | None, *, brief: bool = False) -> dict[str, Manifest]:
        """By name. `brief` leaves out all but the metadata."""
        cluster = self.cluster

        def ask() -> dict[str, Manifest]:
            self.answers.once((cluster, api_version), lambda: cluster.resources(api_version))
            found = cluster.select(api_version, kind, namespace, metadata_only=brief)
            return {each["metadata"]["name"]: each for each in found}

        return self.answers.once((cluster, api_version, kind, namespace, brief), ask)

    def live(self, identity: ObjectId, *, brief: bool = False) -> Manifest | None:
        return self.listed(*identity[:3], brief=brief).get(identity.name)

    def ready_endpoints(self, service: Manifest) -> int:
        """Counted by pod, of which a dual-stack Service has each twice."""
        slices = self.listed("discovery.k8s.io/v1", "EndpointSlice", service["metadata"]["namespace"]).values()
        own = (each for each in slices if has_labels(each, {"kubernetes.io/service-name": service["metadata"]["name"]}))
        endpoints = (endpoint for each in own for endpoint in each.get("endpoints") or ())
        ready = (each for each in endpoints if each.get("conditions", {}).get("ready", True))
        return len({each.get("targetRef", {}).get("name") or each["addresses"][0] for each in ready})

    def is_assumed(self, text: str) -> bool:
        return any(stand_in in text for stand_in in self.stand_ins)

    def command(self, program: str, *arguments: str) -> str:
        options = [*(("--stack", self.stack) if self.stack else ()), *self.options.get(program, ())]
        return f"`{shlex.join((program, *arguments, *options))}`"

    @property
    def up(self) -> str:
        return self.command("pulumi", "up")

    def absence(self) -> Trouble:
        return Trouble("not found", f"Run {self.up}.")

    def rivalry(self, rival: str) -> Trouble:
        return Trouble(f"marked as belonging to {rival}", f"See what {self.command('pulumi', 'preview')} says.")

    def open_takeover(self, formers: Iterable[Former]) -> Trouble:
        next_step = f"Run {self.command('eventstack', 'takeover', 'finish')} to keep it, or `undo` to hand it back."
        return Trouble(f"the takeover from {in_words(formers)} is open", next_step, "note")


def seconds_since(moment: str, now: str | None = None) -> float:
    """`now` is the server's own time, where it tells that."""
    until = datetime.fromisoformat(now) if now else datetime.now(UTC)
    return max((until - datetime.fromisoformat(moment)).total_seconds(), 0)
