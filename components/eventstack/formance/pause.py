"""The OperatorPause step pauses Formance's operator for one Stack, before any of its objects is taken.

Only `eventstack takeover undo` ends the pause, so deleting this resource does nothing.
"""

from collections.abc import Iterator

from eventstack.clients.kubernetes.cluster import Cluster, cluster_from
from eventstack.formance.crds import API_VERSION
from eventstack.model.diagnostics import warn
from eventstack.model.differences import dig
from eventstack.model.handler import Diff, Handler, Props
from eventstack.model.kind import Change, Effect, Kind, Planned, Preview
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, identify
from eventstack.model.owner import Owner
from eventstack.model.plan import CLUSTER, OWNER
from eventstack.model.problems import listed
from eventstack.model.properties import Properties
from eventstack.model.waiting import attempts

_SKIP = "formance.com/skip"
_PAUSED_BY = "eventstack.dev/paused-by"
_SECONDS = 30


class OperatorPauseProperties(Properties):
    cluster: Props | None = None
    owner: Owner
    stack: str
    is_needed: bool = False


class OperatorPauseKind(Kind):
    outlasts_objects = True

    def sort_key(self, change: Change) -> tuple[int]:
        return (-1,)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        props = OperatorPauseProperties.load(change.inputs)
        if change.action in ("create", "update") and props.is_needed:
            yield change.effect(f"pauses Formance's operator for the Stack {props.stack}")


KIND = OperatorPauseKind("OperatorPause")


def plan_pause(stack: str, *, is_needed: bool) -> Planned:
    return Planned(KIND, "operator-pause", {"cluster": CLUSTER, "owner": OWNER, "stack": stack, "isNeeded": is_needed})


class OperatorPauseHandler(Handler[OperatorPauseProperties]):
    properties = OperatorPauseProperties

    def diff(self, olds: OperatorPauseProperties, news: OperatorPauseProperties) -> Diff:
        return Diff(changes=news.is_needed)

    def create(self, props: OperatorPauseProperties) -> tuple[str, Props]:
        if props.is_needed:
            cluster = cluster_from(props.cluster)
            if (stack := find_stack(cluster, props.stack)) and not is_paused(stack):
                cluster.patch(identify(stack), {"metadata": {"annotations": {_SKIP: "true", _PAUSED_BY: props.owner}}})
            _await_pause(cluster, props.stack)
        return "operator-pause", props


def _await_pause(cluster: Cluster, name: str) -> None:
    """A reconciliation that began before the pause would write over the objects that are taken next."""
    for _ in attempts(_SECONDS):
        if not (busy := list(_reconciled_modules(cluster, name))):
            return
    warn(
        f"Formance's operator has not confirmed the pause of {listed(busy)} within {_SECONDS} s. "
        "That is expected only if it is not running."
    )


def _reconciled_modules(cluster: Cluster, name: str) -> Iterator[str]:
    """Yields the kind of each module whose last reconciliation was not skipped."""
    for kind in dig(find_stack(cluster, name), "status", "modules") or ():
        for module in objects_of_stack(cluster, kind, name):
            for condition in dig(module, "status", "conditions") or ():
                if condition["type"] == "ReconciledWithStack" and condition.get("reason") != "Skipped":
                    yield kind


def find_stack(cluster: Cluster, name: str) -> Manifest | None:
    """A Stack has the name of its namespace."""
    return cluster.get(ObjectId(API_VERSION, "Stack", None, name))


def objects_of_stack(cluster: Cluster, kind: str, stack: str) -> list[Manifest]:
    return [each for each in cluster.select(API_VERSION, kind, None) if dig(each, "spec", "stack") == stack]


def is_paused(stack: Manifest) -> bool:
    return bool(annotation(stack, _SKIP) == "true")


def is_paused_by_us(stack: Manifest | None) -> bool:
    return stack is not None and annotation(stack, _PAUSED_BY) is not None


def end_pause(cluster: Cluster, name: str) -> None:
    """A Stack that someone else has paused stays paused."""
    if (stack := find_stack(cluster, name)) and is_paused_by_us(stack):
        cluster.patch(identify(stack), {"metadata": {"annotations": {_SKIP: None, _PAUSED_BY: None}}})
