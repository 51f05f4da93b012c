"""What NACK and Strimzi have in common: each manages an asset on a broker through one Kubernetes object.

Such an operator writes the object's settings over the asset's, and deletes the data with the object. So an adoption
pauses it for that object, `finish` removes the paused object, and `undo` ends the pause.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import ClassVar, Self

from eventstack.adoption.owners.base import Cleanup, FormerOwner, MarkedResource, Takeover
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.handler import Props
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation, identify
from eventstack.model.owner import Owner, is_same_owner
from eventstack.model.problems import EventstackError, listed

TAKEN_BY = "eventstack.dev/taken-over-by"
"""This annotation names the component that takes over what the object manages. Users set it to settle a doubt."""


def is_taken_by(record: Manifest, owner: Owner) -> bool:
    return is_same_owner(annotation(record, TAKEN_BY), owner)


def doubt_error(operator: str, records: Iterable[Manifest], owner: Owner) -> EventstackError:
    names = listed([str(identify(each)) for each in records])
    return EventstackError(
        f"{operator} has {names} for this name, and Eventstack cannot tell which is about this server and account. "
        f"Annotate that one with `{TAKEN_BY}={owner}`, or if none is, each with `{TAKEN_BY}=nobody`"
    )


class AssetOperator(FormerOwner):
    """An instance names one of the operator's objects. One without a name stands for all those of a takeover."""

    title: ClassVar[str]
    asset_kinds: ClassVar[tuple[str, ...]]
    """It manages the resources of these kinds of ours."""

    @classmethod
    def is_installed(cls, cluster: Cluster) -> bool:
        raise NotImplementedError

    @classmethod
    def objects_by_asset(cls, cluster: Cluster) -> dict[str, list[Manifest]]:
        """Groups its objects by the name of the plan's entry for what they manage, on whichever server that is."""
        raise NotImplementedError

    @classmethod
    def managers(
        cls, cluster: Cluster, namesakes: Sequence[Manifest], props: Props, owner: Owner, former: FormerOwner | None
    ) -> list[Manifest]:
        """Returns the objects that manage our asset, and raises if that cannot be told. Its mark records `former`."""
        raise NotImplementedError

    @classmethod
    def is_paused(cls, record: Manifest) -> bool:
        raise NotImplementedError

    @classmethod
    def pause(cls, cluster: Cluster, record: Manifest, owner: Owner) -> None:
        raise NotImplementedError

    @classmethod
    def has_noticed(cls, record: Manifest) -> bool:
        """Tells whether the operator has seen the pause. An object without a status has none that looks after it."""
        raise NotImplementedError

    @classmethod
    def from_object(cls, record: Manifest) -> Self:
        return cls(record["metadata"]["name"], record["metadata"]["namespace"], record["kind"], record["apiVersion"])

    def __str__(self) -> str:
        return f"{self.title}'s {self.kind} {self.namespace}/{self.name}"

    @property
    def summary_name(self) -> str:
        return self.title

    @classmethod
    def has_paused(cls, takeover: Takeover) -> bool:
        """A run may have ended between the pause and its first mark."""
        with suppress(ClusterError):  # A broker needs no cluster.
            return any(cls._taken_objects(takeover))
        return False

    @classmethod
    def involved_in(cls, takeover: Takeover) -> list[Self]:
        """The mark records an unknown owner if the adopting run could not list the operator's objects."""
        return [cls()] if any(each.former for each in cls._assets(takeover)) or cls.has_paused(takeover) else []

    def plan_cleanup(self, takeover: Takeover) -> Cleanup:
        try:
            objects = self.objects_by_asset(takeover.cluster)
        except ClusterError as error:
            if error.status not in (None, 403) or self._is_recorded(takeover):
                raise
            return Cleanup(warning=f"Any objects of {self.title} for these stay, as they cannot be listed: {error}")
        cleanup, owner = Cleanup(), takeover.component.owner
        for each in reversed(self._assets(takeover)):
            try:
                if each.former and (namesakes := objects.get(each.entry.name)):
                    cleanup.records += self.managers(takeover.cluster, namesakes, each.props, owner, each.former)
            except EventstackError as error:
                cleanup.obstacles.append(f"{each.title}: {error}")
        return cleanup

    def why_not_hand_back(self, takeover: Takeover, undone_owners: Collection[Owner]) -> Iterator[str]:
        """The operator's objects are not saved, and an interrupted `finish` may have removed some."""
        for resource in takeover.marked:
            if not isinstance(former := resource.former, type(self)):
                continue
            if takeover.cluster.get(ObjectId(former.api_version, former.kind, former.namespace, former.name)) is None:
                yield (
                    f"{former} is gone, so nothing would keep {resource.title}. "
                    "Run `finish`, or apply that object again."
                )

    def paused_objects(self, takeover: Takeover) -> Iterable[tuple[MarkedResource, Manifest]]:
        return self._taken_objects(takeover) if self._is_recorded(takeover) or self.has_paused(takeover) else ()

    def _is_recorded(self, takeover: Takeover) -> bool:
        return any(isinstance(each.former, type(self)) for each in takeover.marked)

    @classmethod
    def _assets(cls, takeover: Takeover) -> list[MarkedResource]:
        return [each for each in takeover.marked if each.entry.kind.name in cls.asset_kinds]

    @classmethod
    def _taken_objects(cls, takeover: Takeover) -> Iterator[tuple[MarkedResource, Manifest]]:
        objects = cls.objects_by_asset(takeover.cluster) if (assets := cls._assets(takeover)) else {}
        for resource in assets:
            for record in objects.get(resource.entry.name, ()):
                if is_taken_by(record, takeover.component.owner):
                    yield resource, record
