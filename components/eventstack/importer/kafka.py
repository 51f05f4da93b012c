"""Reads topics from Strimzi's objects, and topics and groups from a live Kafka, and writes them as config."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from eventstack.broker.kafka import strimzi
from eventstack.broker.kafka.spec import (
    POLICY,
    REGISTRY,
    RETENTION,
    RETENTION_BYTES,
    TopicSpec,
    in_config_terms,
    is_valid_name,
)
from eventstack.importer.inputs import InputObject, shape_errors
from eventstack.importer.output import Config, ImportLog, Vault
from eventstack.importer.pods import valid_keys
from eventstack.model.broker_url import parse_url
from eventstack.model.kubernetes.manifests import annotation, non_empty
from eventstack.model.problems import EventstackError, InvalidError, format_path

_SHAPE = {"spec": {"topicName": str, "partitions": int, "replicas": int, "config": dict}}
_PLAIN_PORT = 9092
_SET_BY_REASSIGNMENT = ("leader.replication.throttled.replicas", "follower.replication.throttled.replicas")
_OF_TOOLS = re.compile(r"__.*|_schemas|_confluent.*|strimzi\.cruisecontrol\..*")
"""Kafka itself, a schema registry and Cruise Control keep their own records in these topics."""


@dataclass
class ImportedCluster:
    connection: Config = field(repr=False)
    topics: dict[str, Config] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)

    @property
    def config(self) -> Config:
        topics = {}
        for name, topic in sorted(self.topics.items()):
            readers: Config = {key: {} for key, read in sorted(self.groups.items()) if name in read}
            topics[name] = topic | non_empty(consumers=readers)
        return non_empty(topics=topics)


def is_kafka_object(found: InputObject) -> bool:
    """Strimzi's other objects stay ordinary objects."""
    return found.kind == strimzi.KIND and str(found.manifest["apiVersion"]).startswith(f"{strimzi.GROUP}/")


def read_kafka(
    objects: Sequence[InputObject], live: Config | None, vault: Vault, log: ImportLog
) -> list[ImportedCluster]:
    """If the objects are of one cluster, `live` is taken to reach it, and its settings win over theirs."""
    by_host: dict[str | None, ImportedCluster] = {}
    for found in (each for each in objects if _is_wanted(each, log)):
        service = strimzi.bootstrap_service(found.manifest)
        cluster = by_host.setdefault(service and f"{service}.{found.namespace}.svc", ImportedCluster({}))
        name, spec = strimzi.topic_of(found.manifest), found.manifest.get("spec") or {}
        if name in cluster.topics:
            log.error(found.place, f"another KafkaTopic is about the topic `{name}` too", "`--skip` one of them.")
        settings = strimzi.settings_of(found.manifest)
        cluster.topics[name] = topic_config(spec.get("partitions"), spec.get("replicas"), settings)
    if live and len(by_host) > 1:
        raise EventstackError("the KafkaTopics are of several clusters, and `--kafka` names one. Import them apart.")
    if live:
        cluster = next(iter(by_host.values()), ImportedCluster({}))
        _read_live(cluster, live, log)
        has_password = "saslPassword" in parse_url(live["url"]).parameters
        cluster.connection = live | {"url": vault.keep("kafka url", live["url"])} if has_password else live
        return [cluster] if cluster.topics else []
    for host, cluster in by_host.items():
        if host:
            cluster.connection = {"url": f"kafka://{host}:{_PLAIN_PORT}"}
            log.note("input", f"a KafkaTopic names no listener, so check the port and the login of {host}.")
        else:
            cluster.connection = {"url": (reference := vault.keep("kafka url", None))}
            log.note("input", f"a KafkaTopic names no cluster. Set {min(reference.values())}, or write the `url`.")
    return list(by_host.values())


def _is_wanted(found: InputObject, log: ImportLog) -> bool:
    errors = list(shape_errors({key: value for key, value in found.manifest.items() if value is not None}, _SHAPE))
    for error in errors:
        log.error(f"{found.place}: {format_path(error.path)}", error.cause, error.fix)
    if errors:
        return False
    for key, value in (found.manifest.get("spec") or {}).get("config", {}).items():
        if isinstance(value, dict):
            log.error(f"{found.place}: spec.config.{key}", "a setting is a single value", "Correct it in the input.")
    if annotation(found.manifest, strimzi.MANAGED) == "false":
        log.note(found.place, "it is unmanaged, so the topic may have other settings. Import them with `--kafka`.")
    return _is_for_applications(strimzi.topic_of(found.manifest), found.place, log)


def _is_for_applications(topic: str, place: str, log: ImportLog) -> bool:
    if _OF_TOOLS.fullmatch(topic):
        log.note(place, "left out: it belongs to Kafka or one of its tools.")
        return False
    return topic != REGISTRY


def _read_live(cluster: ImportedCluster, server: Config, log: ImportLog) -> None:
    # The client is slow to load, and most imports do not need it.
    from eventstack.broker.kafka.marks import Marks
    from eventstack.broker.kafka.positions import marks_on
    from eventstack.clients.access import DeniedError
    from eventstack.clients.kafka.access import close_connections, kafka_for
    from eventstack.clients.kafka.topics import Topic

    try:
        parse_url(server["url"])
    except InvalidError as error:
        raise EventstackError(f"--kafka: {error}") from None
    try:
        kafka = kafka_for(server)
        try:
            (marks := Marks(kafka)).refresh()
        except DeniedError:
            log.note(kafka.name, f"without Read on {REGISTRY}, what Eventstack manages already is not left out.")

        def is_free(kind: str, name: str, key: str, topic: Topic) -> bool:
            place = f"{kafka.name}: {kind}/{name}"
            if owners := [mark.owner for mark in marks_on(marks, key, topic)]:
                log.note(place, f"left out: it belongs to {owners[0]}.")
            return not (owners or log.is_skipped(place, (kind, f"{kind}/{name}")))

        topics = kafka.topics.describe()
        listed = [each for each in topics.values() if not each.is_internal]
        listed = [each for each in listed if _is_for_applications(each.name, f"{kafka.name}: Topic/{each.name}", log)]
        free = [each for each in listed if is_free("Topic", each.name, each.name, each)]
        for topic in listed:
            cluster.topics.pop(topic.name, None)
        settings = kafka.topics.settings(each.name for each in free)
        for topic in (each for each in free if each.name in settings):
            own = {key: each.value for key, each in settings[topic.name].items() if each.is_own}
            values = {key: value for key, value in own.items() if value is not None and key not in _SET_BY_REASSIGNMENT}
            # A partition that is being moved has more replicas for a while.
            cluster.topics[topic.name] = topic_config(len(topic.replicas), min(map(len, topic.replicas)), values)

        if not kafka.groups.sees_all():
            log.note(kafka.name, "without Describe on the cluster, this login may not see every group.")
        groups = kafka.groups.describe()
        for name in (name for name, each in groups.items() if each.type == "share"):
            log.note(f"{kafka.name}: Group/{name}", "left out: a share group has no offsets to prepare.")
        for name, offsets in kafka.groups.offsets(
            name for name, each in groups.items() if each.type != "share"
        ).items():
            # A group that starts at the end commits nothing until it has read a record.
            assigned = (partition for member in groups[name].members or () for partition in member.partitions)
            read = sorted({each.topic for each in (*offsets, *assigned)} & cluster.topics.keys() & topics.keys())
            if not (read := [each for each in read if is_free("Group", name, f"{each}/{name}", topics[each])]):
                continue
            if is_valid_name(name):
                cluster.groups[name] = read
            else:
                cause = "its name has other characters than letters, digits, `.`, `_` and `-`"
                log.unsupported(f"{kafka.name}: Group/{name}", cause, f"Group/{name}")
    finally:
        close_connections()


def topic_config(partitions: int | None, replicas: int | None, settings: Mapping[str, str]) -> Config:
    """Uses a named key wherever that gives exactly these settings, and `extra` for the rest."""
    limits = {key: in_config_terms(key, settings[key]) for key in (RETENTION, RETENTION_BYTES) if key in settings}
    named: Config = valid_keys(TopicSpec, dict(limits.values()))
    extra = {key: value for key, value in sorted(settings.items()) if key not in limits or limits[key][0] not in named}
    if POLICY in extra:
        compact = {"compact": "compact" in extra[POLICY]}
        rest = {key: value for key, value in extra.items() if key != POLICY}
        if valid_keys(TopicSpec, trial := named | compact | {"extra": rest}) == trial:
            is_exact = TopicSpec.model_validate(trial).settings == settings
            named, extra = (named | compact, rest) if is_exact else (named, extra)
    return non_empty(partitions=partitions, replicas=replicas) | named | non_empty(extra=extra)
