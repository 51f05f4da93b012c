"""Reads Strimzi's KafkaTopic objects as its topic operator does, for `import` and for an adoption."""

from typing import Any

from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest

GROUP, KIND = "kafka.strimzi.io", "KafkaTopic"
CLUSTER_LABEL = "strimzi.io/cluster"
MANAGED = "strimzi.io/managed"


def topic_of(record: Manifest) -> str:
    return str(dig(record, "spec", "topicName") or record["metadata"]["name"])


def settings_of(record: Manifest) -> dict[str, str]:
    return {str(key): _text(value) for key, value in (dig(record, "spec", "config") or {}).items() if value is not None}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    if isinstance(value, float) and value.is_integer():  # Helm writes 604800000 as 6.048e+08.
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def bootstrap_service(record: Manifest) -> str | None:
    """Names the Service that Strimzi makes for the object's Kafka cluster."""
    cluster = dig(record, "metadata", "labels", CLUSTER_LABEL)
    return f"{cluster}-kafka-bootstrap" if cluster else None
