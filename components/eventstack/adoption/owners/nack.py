"""NACK manages each stream, consumer or bucket through a Kubernetes object, and deletes the data with that object."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from time import sleep

from eventstack.adoption.owners import nack_objects
from eventstack.adoption.owners.asset_operator import AssetOperator
from eventstack.adoption.owners.base import Cleanup, FormerOwner, Takeover
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.nats.access import jetstream_for
from eventstack.model.differences import dig
from eventstack.model.handler import Props
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.owner import Owner
from eventstack.model.problems import listed

NOTICE_SECONDS = 60
"""Without `--control-loop`, NACK has no finalizer. It lists its objects every 30 s, and deletes the data of one that
has gone unless that had `preventDelete` in the list before."""


class Nack(AssetOperator):
    sort = "nack"
    title = "NACK"
    asset_kinds = ("Stream", "Consumer", "Bucket", "DeadLetterCopy")

    objects_by_asset = staticmethod(nack_objects.objects_by_asset)
    is_paused = staticmethod(nack_objects.is_paused)
    pause = staticmethod(nack_objects.pause)

    @classmethod
    def is_installed(cls, cluster: Cluster) -> bool:
        return bool(cluster.resources(nack_objects.API_VERSION))

    @classmethod
    def managers(
        cls, cluster: Cluster, namesakes: Sequence[Manifest], props: Props, owner: Owner, former: FormerOwner | None
    ) -> list[Manifest]:
        """Once the recorded object is gone, a namesake that is left is another's."""
        unnamed: nack_objects.Unnamed = "take"
        if isinstance(former, Nack):
            unnamed = "take" if former in [Nack.from_object(each) for each in namesakes] else "ignore"
        elif former:  # The run that adopted it may have been unable to look.
            unnamed = "ask"
        return nack_objects.managers_among(cluster, namesakes, props["server"], owner, unnamed=unnamed)

    @classmethod
    def has_noticed(cls, record: Manifest) -> bool:
        status = record.get("status")
        return not status or (status.get("observedGeneration") or 0) >= record["metadata"]["generation"]

    def plan_cleanup(self, takeover: Takeover) -> Cleanup:
        cleanup = super().plan_cleanup(takeover)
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
        for resource, record in self.paused_objects(takeover):
            props, fields = resource.props, nack_objects.paused_fields(record)
            live = jetstream_for(props["server"]).find(props["stream"], props.get("consumer"))
            lossy = [f"`{key}`" for key in nack_objects.lossy_settings(record, live)] if live else []
            if lossy and "preventUpdate" in fields:
                yield record, [each for each in fields if each != "preventUpdate"], lossy
            else:
                yield record, fields, []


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
