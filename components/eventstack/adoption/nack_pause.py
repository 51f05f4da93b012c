"""The NackPause step stops NACK for the streams, consumers and buckets that a component adopts, before it takes any.

Only `eventstack takeover undo` ends the pause, so deleting this resource does nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from eventstack.adoption.owners import former_owner_of, parse_owner
from eventstack.adoption.owners.nack import Nack, managers_of_asset
from eventstack.adoption.owners.nack_objects import API_VERSION, is_paused, is_taken_by, objects_by_asset, pause
from eventstack.adoption.take import AnyPlan
from eventstack.clients.kubernetes.cluster import Cluster, cluster_from
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.clients.nats.access import jetstream_for
from eventstack.model.adoption import OwnerRecord
from eventstack.model.diagnostics import warn
from eventstack.model.differences import dig
from eventstack.model.handler import Diff, Handler, Props
from eventstack.model.kind import Change, Effect, Kind, Planned, Preview
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.owner import Owner, with_title
from eventstack.model.plan import CLUSTER, OWNER
from eventstack.model.problems import EventstackError, Findings, listed
from eventstack.model.properties import Properties
from eventstack.model.waiting import attempts

_SECONDS = 30


class NackPauseProperties(Properties):
    cluster: Props | None = None
    owner: Owner
    objects: Sequence[Sequence[str]] = ()
    """These are the parts of the `ObjectId` of each object that is yet to be paused."""


class NackPauseKind(Kind):
    def sort_key(self, change: Change) -> tuple[int]:
        return (-1,)

    def effects(self, change: Change, preview: Preview) -> Iterator[Effect]:
        objects = NackPauseProperties.load(change.wanted).objects
        if objects and change.action != "same":
            yield change.effect(f"stops NACK for {_names(objects)}")


KIND = NackPauseKind("NackPause")


def with_nack_paused(
    plan: AnyPlan, connect: Callable[[], Cluster | None], owner: Owner, reveal: Callable[[Any], Any], findings: Findings
) -> AnyPlan:
    """Also tells the handler of each asset which of NACK's objects manages it."""
    assets = {entry.key: entry for entry in plan.resources if entry.adopts and entry.kind.locating_keys}
    refusal: ClusterError | None = None
    try:
        if not (assets and (cluster := connect()) and cluster.resources(API_VERSION)):
            return plan
    except ClusterError:  # A broker needs no cluster.
        return plan
    try:
        objects = objects_by_asset(cluster)
    except ClusterError as error:
        objects, refusal = {}, error

    waiting: list[Manifest] = []
    for key, entry in assets.items():
        # A preview may not know the server yet.
        if not (refusal or entry.name in objects) or not isinstance(server := reveal(entry.inputs["server"]), dict):
            continue
        live = jetstream_for(server).find(entry.inputs["stream"], entry.inputs.get("consumer"))
        if live is None or live.other_owner(with_title(owner, "")) or (live.owner and not live.adopted_from):
            continue
        if refusal:
            raise EventstackError(f"NACK is installed, and may still write to what this run adopts, but {refusal}")
        former = parse_owner(live.adopted_from) if live.adopted_from else None
        try:
            managers = managers_of_asset(cluster, objects[entry.name], server, owner, former)
        except EventstackError as error:
            findings.error(f"the {entry.kind.noun} {entry.name} cannot be taken over: {error}".rstrip("."))
            continue
        waiting += (each for each in managers if not (is_paused(each) and is_taken_by(each, owner)))
        if managers:
            nack = Nack.from_object(managers[0])
            assets[key] = replace(
                entry, inputs=entry.inputs | {"former": OwnerRecord(nack.record, str(nack)).as_input()}
            )

    step = _plan_pause(waiting, findings)
    after = {key: replace(entry, after=(*entry.after, step.key)) for key, entry in assets.items()}
    return replace(plan, resources=[step, *(after.get(entry.key, entry) for entry in plan.resources)])


def _plan_pause(records: Sequence[Manifest], findings: Findings) -> Planned:
    identities = [list(identify(each)) for each in records]
    if records:
        findings.warn(f"`up` stops NACK for {_names(identities)}, and for no other")
    for deployer in dict.fromkeys(map(former_owner_of, records)):
        if deployer.is_stopped_by_user:
            findings.warn(f"while {deployer} is reconciled, it may start NACK again", deployer.how_to_stop or "")
    return Planned(KIND, "nack-pause", {"cluster": CLUSTER, "owner": OWNER, "objects": identities})


class NackPauseHandler(Handler[NackPauseProperties]):
    properties = NackPauseProperties

    def diff(self, olds: NackPauseProperties, news: NackPauseProperties) -> Diff:
        return Diff(changes=bool(news.objects))

    def create(self, props: NackPauseProperties) -> tuple[str, Props]:
        if identities := [ObjectId(*parts) for parts in props.objects]:
            cluster = cluster_from(props.cluster)
            for record in filter(None, map(cluster.get, identities)):
                pause(cluster, record, props.owner)
            _await_pause(cluster, identities)
        return "nack-pause", props


def _await_pause(cluster: Cluster, identities: Sequence[ObjectId]) -> None:
    """A reconciliation that began before the pause would write over what is taken next."""
    for _ in attempts(_SECONDS):
        if not (identities := [each for each in identities if _is_behind(cluster.get(each))]):
            return
    warn(
        f"NACK has not confirmed the pause of {_names(identities)} within {_SECONDS} s. "
        "That is expected only if it is not running."
    )


def _is_behind(record: Manifest | None) -> bool:
    """An object without a status has no NACK that looks after it."""
    if record is None or not record.get("status"):
        return False
    return bool((dig(record, "status", "observedGeneration") or 0) < record["metadata"]["generation"])


def _names(objects: Sequence[Sequence[Any]]) -> str:
    return listed([str(ObjectId(*parts)) for parts in objects])
