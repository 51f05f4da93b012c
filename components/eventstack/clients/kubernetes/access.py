"""How a provider reaches the cluster and the credentials that its inputs refer to."""

from collections.abc import Mapping
from typing import Any

from eventstack.clients.kubernetes.cluster import Cluster, connect
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.kubernetes.used_keys import UsedKeys, from_base64
from eventstack.model.problems import EventstackError
from eventstack.model.sensitive import FromEnv, FromFile


def cluster_from(settings: Mapping[str, Any] | None) -> Cluster:
    """From the input that `CLUSTER` became."""
    return connect(ClusterSettings(**(settings or {})))


def cluster_address(settings: Mapping[str, Any] | None) -> str:
    return cluster_from(settings).server


def owner_in(context: Mapping[str, Any]) -> str:
    """The mark of a component's objects, from the inputs that `WHOSE` became."""
    return f"{context['owner']}/{context['component']}"


def reveal(value: Any, cluster: Mapping[str, Any] | None) -> Any:
    """The current value behind what `followable` gave for one value. Anything else is passed on."""
    if not isinstance(value, Mapping):
        return value
    if "env" in value:
        return FromEnv(env=value["env"]).read()
    if "file" in value:
        return FromFile(file=value["file"]).read()
    if "namespace" not in value:
        raise EventstackError(f"the reference to the Secret {value['secret']} needs a `namespace` here")
    holder = ObjectId("v1", "Secret", value["namespace"], value["secret"])
    stored = UsedKeys("Secret", holder.name, (value["key"],)).read(holder, cluster_from(cluster).get(holder))
    return from_base64(stored[value["key"]])
