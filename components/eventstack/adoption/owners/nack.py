"""NACK manages each stream, consumer or bucket through a Kubernetes object, and deletes the data with that object."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from time import sleep
from typing import Any, Self

from eventstack.adoption.owners import nack_objects
from eventstack.adoption.owners.base import Cleanup, FormerOwner, MarkedResource, Takeover
from eventstack.adoption.owners.nack_objects import API_VERSION, is_taken_by, managers_among, objects_by_asset
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.clients.nats.access import jetstream_for
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError, listed

NOTICE_SECONDS = 60
"""Without `--control-loop`, NACK has no finalizer. It lists its objects every 30 s, and deletes the data of one that
has gone unless that had `preventDelete` in the list before."""


class Nack(FormerOwner):
    """An instance names one of NACK's objects. One without a name stands for all that are part of a takeover."""

    sort = "nack"

    @classmethod
    def from_object(cls, record: Manifest) -> Self:
        return cls(record["metadata"]["name"], record["metadata"]["namespace"], record["kind"], API_VERSION)

    def __str__(self) -> str:
        return f"NACK's {self.kind} {self.namespace}/{self.name}"

    @property
    def summary_name(self) -> str:
        return "NACK"

    @classmethod
    def has_paused(cls, takeover: Takeover) -> bool:
        """A run may have ended between the pause and its first mark."""
        with suppress(ClusterError):  # A broker needs no cluster.
            return any(cls._taken_objects(takeover))
        return False

    @classmethod
    def involved_in(cls, takeover: Takeover) -> list[Self]:
        """An earlier release recorded an unknown owner if it could not list NACK's objects."""
        return [cls()] if any(resource.former for resource in takeover.marked) or cls.has_paused(takeover) else []

    def plan_cleanup(self, takeover: Takeover) -> Cleanup:
        try:
            objects = objects_by_asset(takeover.cluster)
        except ClusterError as error:
            if error.status not in (None, 403) or any(isinstance(each.former, Nack) for each in takeover.marked):
                raise
            warning = f"If NACK keeps these streams, its objects stay, because they cannot be listed: {error}"
            return Cleanup(warning=warning)
        cleanup, owner = Cleanup(), takeover.component.owner
        for resource in (each for each in reversed(takeover.marked) if each.former and each.entry.name in objects):
            namesakes, server = objects[resource.entry.name], resource.props["server"]
            try:
                cleanup.records += managers_of_asset(takeover.cluster, namesakes, server, owner, resource.former)
            except EventstackError as error:
                cleanup.obstacles.append(f"{resource.title}: {error}")
        if seconds_to_wait(cleanup.records):
            cleanup.preparation = f"first waits up to {NOTICE_SECONDS} s, until NACK has seen `preventDelete`"
        return cleanup

    def before_cleanup(self, takeover: Takeover, cleanup: Cleanup) -> None:
        for record in cleanup.records:
            nack_objects.pause(takeover.cluster, record, takeover.component.owner)
        sleep(seconds_to_wait(cleanup.records))

    def describe_hand_back(self, takeover: Takeover) -> Iterator[str]:
        for record, fields, lossy in self._pause_ends(takeover):
            if lossy:
                yield (
                    f"{self.from_object(record)} keeps `preventUpdate`, because its {listed(lossy)} would be "
                    "written over the present setting. Make the object match, and then remove that field"
                )
            elif fields:
                yield f"{self.from_object(record)} is no longer stopped"

    def hand_back(self, takeover: Takeover) -> None:
        for record, fields, _ in self._pause_ends(takeover):
            nack_objects.end_pause(takeover.cluster, record, fields)

    def _pause_ends(self, takeover: Takeover) -> Iterator[tuple[Manifest, list[str], list[str]]]:
        """Yields each object with the fields to take off it, and with the settings that keep it from being woken."""
        is_recorded = any(isinstance(each.former, Nack) for each in takeover.marked)
        for resource, record in self._taken_objects(takeover) if is_recorded or self.has_paused(takeover) else ():
            props, fields = resource.props, nack_objects.paused_fields(record)
            live = jetstream_for(props["server"]).find(props["stream"], props.get("consumer"))
            lossy = [f"`{key}`" for key in nack_objects.lossy_settings(record, live)] if live else []
            if lossy and "preventUpdate" in fields:
                yield record, [each for each in fields if each != "preventUpdate"], lossy
            else:
                yield record, fields, []

    @staticmethod
    def _taken_objects(takeover: Takeover) -> Iterator[tuple[MarkedResource, Manifest]]:
        objects = objects_by_asset(takeover.cluster) if takeover.marked else {}
        for resource in takeover.marked:
            for record in objects.get(resource.entry.name, ()):
                if is_taken_by(record, takeover.component.owner):
                    yield resource, record

    def why_not_hand_back(self, takeover: Takeover, undone_owners: Collection[Owner]) -> Iterator[str]:
        """NACK's objects are not saved, and an interrupted `finish` may have removed some."""
        for resource in takeover.marked:
            former = resource.former
            if not isinstance(former, Nack):
                continue
            if takeover.cluster.get(ObjectId(former.api_version, former.kind, former.namespace, former.name)) is None:
                yield (
                    f"{former} is gone, so nothing would keep {resource.title}. "
                    "Run `finish`, or apply that object again."
                )


def managers_of_asset(
    cluster: Cluster, namesakes: Sequence[Manifest], server: Mapping[str, Any], owner: Owner, former: FormerOwner | None
) -> list[Manifest]:
    """`former` is what the asset's mark records. Once that object is gone, a namesake that is left is another's."""
    unnamed: nack_objects.Unnamed = "take"
    if isinstance(former, Nack):
        unnamed = "take" if former in [Nack.from_object(each) for each in namesakes] else "ignore"
    elif former:  # The run that adopted it may have been unable to look.
        unnamed = "ask"
    return managers_among(cluster, namesakes, server, owner, unnamed=unnamed)


def seconds_to_wait(records: Sequence[Manifest]) -> float:
    """After this time NACK is sure to have seen `preventDelete` on all these objects."""
    youngest = min(map(_prevent_delete_age, records), default=NOTICE_SECONDS)
    return min(NOTICE_SECONDS, max(0, NOTICE_SECONDS - youngest))


def _prevent_delete_age(record: Manifest) -> float:
    """The field is at least as old as the last write of the manager that set it."""
    times = [
        datetime.fromisoformat(entry["time"])
        for entry in record["metadata"].get("managedFields") or ()
        if "time" in entry and dig(entry, "fieldsV1", "f:spec", "f:preventDelete") is not None
    ]
    return (datetime.now(UTC) - max(times)).total_seconds() if times and dig(record, "spec", "preventDelete") else 0
