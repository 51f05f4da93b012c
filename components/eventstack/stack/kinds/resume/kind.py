"""Plans the return of the Deployments that a Run stopped."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from eventstack.core.changes import Change, Effect, Preview
from eventstack.core.differences import inline
from eventstack.core.kind import Kind
from eventstack.core.plan import CLUSTER, Planned
from eventstack.kube.manifests import Manifest, present
from eventstack.stack.kinds.run.kind import Run


class ResumeKind(Kind):
    deciding = ("stops",)

    def turn(self, change: Change) -> tuple[Any, ...]:
        return (2, change.logical_name)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        if change.action == "update" and not change.changed:
            subject = inline(change.logical_name.removesuffix("/resume").rpartition("/")[2])
            yield change.effect(f"an unfinished `up` left {subject} stopped, and it is started again", drift=True)


KIND = ResumeKind("Resume")


def plan_resume(
    namespace: str,
    module: str | None,
    deployments: Sequence[Manifest],
    stopped_by: Sequence[Run],
    timeout: int,
    after: Iterable[str],
) -> Planned:
    inputs = {
        "cluster": CLUSTER,
        "namespace": namespace,
        "deployments": [present(name=d["metadata"]["name"], replicas=d["spec"].get("replicas")) for d in deployments],
        "stops": [run.once_for or run.stop for run in stopped_by],  # by which a preview foresees it
        "timeout": timeout,
    }
    return Planned(KIND, f"{module}/resume" if module else "resume", inputs, tuple(dict.fromkeys(after)))
