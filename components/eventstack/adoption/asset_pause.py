"""The steps that stop NACK or Strimzi for the assets that a component adopts, before it takes any.

Only `eventstack takeover undo` ends a pause, so deleting such a resource does nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from eventstack.adoption.owners import former_owner_of, parse_owner
from eventstack.adoption.owners.asset_operator import AssetOperator, is_taken_by
from eventstack.adoption.owners.nack import Nack
from eventstack.adoption.owners.strimzi import Strimzi
from eventstack.adoption.take import AnyPlan
from eventstack.clients.kubernetes.cluster import Cluster, cluster_from
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.kinds import handler_class
from eventstack.model.adoption import OwnerRecord
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Diff, Handler, Props
from eventstack.model.kind import Change, Effect, Kind, Planned, Preview
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.owner import Owner, with_title
from eventstack.model.plan import CLUSTER, OWNER
from eventstack.model.problems import EventstackError, Findings, listed
from eventstack.model.properties import Properties
from eventstack.model.waiting import attempts

_SECONDS = 30


class PauseProperties(Properties):
    cluster: Props | None = None
    owner: Owner
    objects: Sequence[Sequence[str]] = ()
    """These are the parts of the `ObjectId` of each object that is yet to be paused."""


@dataclass(frozen=True)
class PauseKind(Kind):
    operator: type[AssetOperator]

    def sort_key(self, change: Change) -> tuple[int]:
        return (-1,)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        objects = PauseProperties.load(change.wanted).objects
        if objects and change.action != "same":
            yield change.effect(f"stops {self.operator.title} for {_names(objects)}")


NACK_PAUSE = PauseKind("NackPause", Nack)
STRIMZI_PAUSE = PauseKind("StrimziPause", Strimzi)


def with_operators_paused(
    plan: AnyPlan, connect: Callable[[], Cluster | None], owner: Owner, reveal: Callable[[Any], Any], findings: Findings
) -> AnyPlan:
    """Also tells the handler of each asset which object manages it."""
    for kind in (NACK_PAUSE, STRIMZI_PAUSE):
        assets = [entry for entry in plan.resources if entry.adopts and entry.kind.name in kind.operator.asset_kinds]
        try:
            if not (assets and (cluster := connect()) and kind.operator.is_installed(cluster)):
                continue
        except ClusterError:  # A broker needs no cluster.
            continue
        entries, waiting = {entry.key: entry for entry in assets}, list[Manifest]()
        for entry, managers in _managed_assets(kind.operator, cluster, assets, owner, reveal, findings):
            waiting += (each for each in managers if not (kind.operator.is_paused(each) and is_taken_by(each, owner)))
            former = kind.operator.from_object(managers[0])
            record = OwnerRecord(former.record, str(former)).as_input()
            entries[entry.key] = replace(entry, inputs=entry.inputs | {"former": record})
        step = _plan_pause(kind, waiting, findings)
        after = {key: replace(entry, after=(*entry.after, step.key)) for key, entry in entries.items()}
        plan = replace(plan, resources=[step, *(after.get(entry.key, entry) for entry in plan.resources)])
    return plan


def _managed_assets(
    operator: type[AssetOperator],
    cluster: Cluster,
    assets: Sequence[Planned],
    owner: Owner,
    reveal: Callable[[Any], Any],
    findings: Findings,
) -> Iterator[tuple[Planned, list[Manifest]]]:
    """Yields each asset that is being taken from the operator, with the objects that manage it."""
    refusal: ClusterError | None = None
    try:
        objects = operator.objects_by_asset(cluster)
    except ClusterError as error:
        objects, refusal = {}, error
    for entry in assets:
        # A preview may not know the server yet.
        if not (refusal or entry.name in objects) or not isinstance(server := reveal(entry.inputs["server"]), dict):
            continue
        handler = handler_class(entry.kind.name)()
        inputs = {key: entry.inputs[key] for key in entry.kind.locating_keys if key in entry.inputs}
        props = handler.properties.load(inputs | {"server": server, "owner": with_title(owner, "")})
        if (mark := handler.read_mark(props)) is None or (mark.owner and not mark.adopted_from):
            continue
        if refusal:
            cause = f"{operator.title} is installed, and may still write to what this run adopts, but {refusal}"
            raise EventstackError(cause)
        former = parse_owner(mark.adopted_from) if mark.adopted_from else None
        try:
            if managers := operator.managers(cluster, objects[entry.name], props, owner, former):
                yield entry, managers
        except EventstackError as error:
            findings.error(f"the {entry.kind.noun} {entry.name} cannot be taken over: {error}".rstrip("."))


def _plan_pause(kind: PauseKind, records: Sequence[Manifest], findings: Findings) -> Planned:
    identities, title = [list(identify(each)) for each in records], kind.operator.title
    if records:
        findings.warn(f"`up` stops {title} for {_names(identities)}, and for no other")
    for deployer in dict.fromkeys(map(former_owner_of, records)):
        if deployer.is_stopped_by_user:
            findings.warn(f"while {deployer} is reconciled, it may start {title} again", deployer.how_to_stop or "")
    return Planned(kind, f"{kind.operator.sort}-pause", {"cluster": CLUSTER, "owner": OWNER, "objects": identities})


class _PauseHandler(Handler[PauseProperties]):
    properties = PauseProperties
    operator: ClassVar[type[AssetOperator]]

    def diff(self, olds: PauseProperties, news: PauseProperties) -> Diff:
        return Diff(changes=bool(news.objects))

    def create(self, props: PauseProperties) -> tuple[str, Props]:
        if identities := [ObjectId(*parts) for parts in props.objects]:
            cluster = cluster_from(props.cluster)
            for record in filter(None, map(cluster.get, identities)):
                self.operator.pause(cluster, record, props.owner)
            self._await_pause(cluster, identities)
        return f"{self.operator.sort}-pause", props

    def _await_pause(self, cluster: Cluster, identities: Sequence[ObjectId]) -> None:
        """A reconciliation that began before the pause would write over what is taken next."""
        for _ in attempts(_SECONDS):
            records = filter(None, map(cluster.get, identities))
            if not (identities := [identify(each) for each in records if not self.operator.has_noticed(each)]):
                return
        warn(
            f"{self.operator.title} has not confirmed the pause of {_names(identities)} within {_SECONDS} s. "
            "That is expected only if it is not running."
        )


class NackPauseHandler(_PauseHandler):
    operator = Nack


class StrimziPauseHandler(_PauseHandler):
    operator = Strimzi


def _names(objects: Sequence[Sequence[Any]]) -> str:
    return listed([str(ObjectId(*parts)) for parts in objects])
