"""Strimzi's topic operator manages each topic through a KafkaTopic, and deletes the topic with that object.

With `strimzi.io/managed: "false"` it does neither. Its `pause-reconciliation` would not keep it from deleting.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from eventstack.adoption.owners.asset_operator import TAKEN_BY, AssetOperator, doubt_error, is_taken_by
from eventstack.adoption.owners.base import Cleanup, FormerOwner, Takeover
from eventstack.broker.kafka.settings import is_same_value
from eventstack.broker.kafka.spec import POLICY, RETENTION, RETENTION_BYTES
from eventstack.broker.kafka.strimzi import GROUP, KIND, MANAGED, bootstrap_service, settings_of, topic_of
from eventstack.clients.kubernetes.cluster import Cluster, read_reference
from eventstack.model.broker_url import parse_url
from eventstack.model.differences import dig
from eventstack.model.handler import Props
from eventstack.model.kubernetes.manifests import Manifest, annotation, identify
from eventstack.model.kubernetes.names import service_address
from eventstack.model.owner import Owner
from eventstack.model.problems import listed

if TYPE_CHECKING:
    from eventstack.clients.kafka.topics import Setting, Topics

_KEEPING_SETTINGS = (RETENTION, RETENTION_BYTES, POLICY)


class Strimzi(AssetOperator):
    sort = "strimzi"
    title = "Strimzi"
    asset_kinds = ("Topic",)

    @classmethod
    def is_installed(cls, cluster: Cluster) -> bool:
        return _api_version(cluster) is not None

    @classmethod
    def objects_by_asset(cls, cluster: Cluster) -> dict[str, list[Manifest]]:
        found = defaultdict(list)
        for record in cluster.select(version, KIND, None) if (version := _api_version(cluster)) else ():
            found[topic_of(record)].append(record)
        return dict(found)

    @classmethod
    def managers(
        cls, cluster: Cluster, namesakes: Sequence[Manifest], props: Props, owner: Owner, former: FormerOwner | None
    ) -> list[Manifest]:
        """The topic's id tells which Kafka an object is about. Where Strimzi has not noted it, the address may."""
        server, name = props["server"], props["topic"]
        live = _topics(server).describe([name]).get(name)
        addresses = parse_url(read_reference(server["url"], server.get("cluster"))).addresses
        services = {service_address(host) for host, _ in addresses}
        found, unsure = [each for each in namesakes if is_taken_by(each, owner)], []
        for record in (each for each in namesakes if not annotation(each, TAKEN_BY) and not cls.is_paused(each)):
            if live and live.id and (topic_id := dig(record, "status", "topicId")):
                found += [record] if topic_id == live.id else []
            elif (bootstrap_service(record), identify(record).namespace) in services:
                found.append(record)
            else:
                unsure.append(record)
        if unsure and not found:
            raise doubt_error(cls.title, unsure, owner)
        return found

    @classmethod
    def is_paused(cls, record: Manifest) -> bool:
        return bool(annotation(record, MANAGED) == "false")

    @classmethod
    def pause(cls, cluster: Cluster, record: Manifest, owner: Owner) -> None:
        cluster.patch(identify(record), {"metadata": {"annotations": {MANAGED: "false", TAKEN_BY: owner}}})

    @classmethod
    def has_noticed(cls, record: Manifest) -> bool:
        """An annotation leaves the generation as it is, but Strimzi takes the name out of an unmanaged one's status."""
        return not dig(record, "status", "topicName")

    def plan_cleanup(self, takeover: Takeover) -> Cleanup:
        cleanup = super().plan_cleanup(takeover)
        for record in cleanup.records:
            if not self.is_paused(record):
                cleanup.obstacles.append(f"{self.from_object(record)} is managed again. Run `pulumi up` with `adopt`.")
            elif not self.has_noticed(record):
                cleanup.obstacles.append(
                    f"{self.from_object(record)} is not confirmed as unmanaged, so removing it may delete the topic. "
                    "Start the topic operator, or upgrade it if it is the bidirectional one from before Strimzi 0.41."
                )
        return cleanup

    def describe_hand_back(self, takeover: Takeover) -> Iterator[str]:
        for record, lossy in self._pause_ends(takeover):
            if lossy:
                yield (
                    f"{self.from_object(record)} stays unmanaged, because Strimzi would change the topic's "
                    f"{listed(lossy)}. Make the object match, and then remove its annotation `{MANAGED}`"
                )
            else:
                yield f"{self.from_object(record)} is managed again, so the topic gets that object's settings"

    def hand_back(self, takeover: Takeover) -> None:
        for record, lossy in self._pause_ends(takeover):
            marks = dict.fromkeys([TAKEN_BY] if lossy else [TAKEN_BY, MANAGED])
            takeover.cluster.patch(identify(record), {"metadata": {"annotations": marks}})

    def _pause_ends(self, takeover: Takeover) -> Iterator[tuple[Manifest, list[str]]]:
        """Yields each object with the settings by which it may drop records. Strimzi removes any that it lacks."""
        for resource, record in self.paused_objects(takeover):
            topics, name = _topics(resource.props["server"]), topic_of(record)
            theirs, live = settings_of(record), topics.settings([name]).get(name, {})
            lossy = [f"`{key}`" for key in _KEEPING_SETTINGS if key in live and _may_drop(theirs.get(key), live[key])]
            # A running group would have no offsets on new partitions.
            topic = topics.describe([name]).get(name)
            grows = topic and (dig(record, "spec", "partitions") or 0) > len(topic.replicas)
            yield record, lossy + (["partitions"] if grows else [])


def _topics(server: Props) -> "Topics":
    from eventstack.clients.kafka.access import kafka_for  # Every run imports this file, and few need Kafka.

    return kafka_for(server).topics


def _may_drop(theirs: str | None, live: "Setting") -> bool:
    return live.is_own if theirs is None else theirs != "-1" and not is_same_value(theirs, live.value)


def _api_version(cluster: Cluster) -> str | None:
    """Releases of Strimzi serve different versions, and the group has kinds that are not in each."""
    return next((each for each in cluster.versions_of(f"{GROUP}/v1") if KIND in cluster.resources(each)), None)
