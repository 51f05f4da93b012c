"""Generated keys that go with their module to another stack."""

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.model.differences import dig
from eventstack.model.handler import RunMemory
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.plan import Inputs


def staying(run: RunMemory, keys: Inputs, props: Inputs) -> Inputs:
    """Without those that another stack takes from their Secret, or has taken. One that only the state has is lost."""
    here = (run.renames.present_title(props["component"]), props.get("namespace"))
    gone = {
        each["id"]
        for each in run.carried_keys
        if (each["component"], each["namespace"]) == here
        and dig(keys, each["id"], "type") == each["type"]
        and any(_has(props, namespace, each["id"]) for namespace in (each["namespace"], each["to"]))
    }
    return {id_: key for id_, key in keys.items() if id_ not in gone}


def _has(props: Inputs, namespace: str, id_: str) -> bool:
    name, _, key = id_.partition("/")
    return bool(dig(cluster_from(props.get("cluster")).get(ObjectId("v1", "Secret", namespace, name)), "data", key))
