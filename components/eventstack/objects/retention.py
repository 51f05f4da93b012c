"""The ClaimRetention step keeps a StatefulSet with `whenDeleted: Delete` from taking its claims into a replacement.

Pulumi tells a program nothing of `--replace`. But before it deletes a resource to replace it, it asks each dependant
whether an unknown input would replace that too, and deletes those first. This step is such a dependant.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from eventstack.clients.kubernetes.cluster import Cluster, cluster_from
from eventstack.clients.kubernetes.deletion import retain_claims
from eventstack.model.differences import dig
from eventstack.model.handler import Diff, Handler, Props, has_unknowns
from eventstack.model.kind import Kind, Planned
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.kubernetes.workloads import RETENTION_POLICY
from eventstack.model.owner import Owner
from eventstack.model.plan import CLUSTER, OutputOf
from eventstack.model.properties import Properties
from eventstack.objects.claim import CLAIM
from eventstack.objects.holders import STATEFUL_SET, is_built_in

KIND = Kind("ClaimRetention")


class ClaimRetentionProperties(Properties):
    cluster: Props | None = None
    object: Sequence[str]
    """These are the parts of the StatefulSet's `ObjectId`."""
    stateful_set: str
    """This is the id of its resource, which is unknown while that is being replaced."""


@dataclass
class _Replacements:
    stateful_sets: dict[ObjectId, Manifest] = field(default_factory=dict)


def plan_claim_retentions(objects: Iterable[Planned]) -> Iterator[Planned]:
    for entry in objects:
        policy = dig(entry.inputs, "spec", RETENTION_POLICY, "whenDeleted")
        if policy == "Delete" and is_built_in(entry.inputs, STATEFUL_SET):
            inputs = {"cluster": CLUSTER, "object": list(identify(entry.inputs)), "statefulSet": OutputOf(entry.key)}
            yield Planned(KIND, entry.name, inputs, (entry.key,))


def without_retention_owner(cluster: Cluster, live: Manifest, owner: Owner, planned: Container[str] = ()) -> Manifest:
    """A policy of `Delete` makes a StatefulSet or its pod the owner of a claim. That is no rival if it is our own.

    `planned` has the keys of the objects that are about to be ours.
    """

    def is_own(reference: Manifest) -> bool:
        name = {STATEFUL_SET: reference["name"], "Pod": reference["name"].rpartition("-")[0]}.get(reference["kind"])
        if not name or "." in reference["apiVersion"]:
            return False
        identity = ObjectId("apps/v1", STATEFUL_SET, identify(live).namespace, name)
        return str(identity) in planned or is_ours(cluster.get(identity), owner)

    if live["kind"] != CLAIM or not (references := live["metadata"].get("ownerReferences")):
        return live
    return live | {
        "metadata": live["metadata"] | {"ownerReferences": [each for each in references if not is_own(each)]}
    }


class ClaimRetentionHandler(Handler[ClaimRetentionProperties]):
    properties = ClaimRetentionProperties

    def diff(self, olds: ClaimRetentionProperties, news: ClaimRetentionProperties) -> Diff:
        if (olds.cluster, olds.object) != (news.cluster, news.object):
            return Diff(changes=True)
        identity = ObjectId(*olds.object)
        if not has_unknowns(news.stateful_set) or (live := cluster_from(olds.cluster).get(identity)) is None:
            return Diff(changes=False)
        self.run.part(_Replacements).stateful_sets[identity] = live
        return Diff(changes=True, replaces=["statefulSet"])

    def create(self, props: ClaimRetentionProperties) -> tuple[str, Props]:
        return "retention", props

    def delete(self, props: ClaimRetentionProperties) -> None:
        if live := self.run.part(_Replacements).stateful_sets.get(ObjectId(*props.object)):
            retain_claims(cluster_from(props.cluster), live, "whenDeleted")
