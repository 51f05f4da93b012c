"""Makes a Helm release's records harmless.

Helm 3's `uninstall` deletes whatever the record lists and runs its hooks, and looks at no mark on a live object. So the
manifest and the hooks are moved to a key of the record that Helm does not read.
"""

import base64
import gzip
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import yaml

from eventstack.adoption.former import Former
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.problems import EventstackError

if TYPE_CHECKING:
    from eventstack.clients.kubernetes.cluster import Cluster

_ASIDE = "setAsideByEventstack"
_HARMLESS = {"manifest": "", "hooks": []}


def records(cluster: "Cluster", release: Former) -> list[Manifest]:
    """One for each revision, oldest first, from either of the two drivers that keep them in the cluster."""
    labels = f"owner=helm,name={release.name}"
    found = cluster.select("v1", "Secret", release.namespace, labels) or cluster.select(
        "v1", "ConfigMap", release.namespace, labels
    )
    return sorted(found, key=lambda each: int(each["metadata"]["labels"]["version"]))


def live_objects(cluster: "Cluster", release: Former) -> Iterator[Manifest]:
    """Those that its newest revision lists, whoever has them now."""
    for record in records(cluster, release)[-1:]:
        documents = filter(None, yaml.load_all(manifest_of(record), yaml.CSafeLoader))
        lists = (each.get("items") or () if "name" not in each.get("metadata", {}) else [each] for each in documents)
        for identity in (identify(each) for listed in lists for each in listed):
            if live := cluster.get(identity._replace(namespace=identity.namespace or release.namespace)):
                yield live


def manifest_of(record: Manifest) -> str:
    """As Helm rendered it."""
    content = _content(record)
    return str(content.get(_ASIDE, content).get("manifest") or "")


def disarm(cluster: "Cluster", release: Former) -> None:
    def set_aside(content: Manifest) -> Manifest:
        return {_ASIDE: {key: content.get(key, empty) for key, empty in _HARMLESS.items()}, **content, **_HARMLESS}

    _rewrite(cluster, release, set_aside)


def rearm(cluster: "Cluster", release: Former) -> None:
    def put_back(content: Manifest) -> Manifest:
        return {key: value for key, value in (content | content.get(_ASIDE, {})).items() if key != _ASIDE}

    _rewrite(cluster, release, put_back)


def _rewrite(cluster: "Cluster", release: Former, change: Callable[[Manifest], Manifest]) -> None:
    for record in records(cluster, release):
        if (changed := change(content := _content(record))) != content:
            stored = base64.b64encode(gzip.compress(json.dumps(changed).encode()))
            stored = base64.b64encode(stored) if record["kind"] == "Secret" else stored
            version = {"resourceVersion": record["metadata"]["resourceVersion"]}
            cluster.patch(identify(record), {"metadata": version, "data": {"release": stored.decode()}})


def _content(record: Manifest) -> Manifest:
    try:
        stored = base64.b64decode(record["data"]["release"])
        content: Manifest = json.loads(
            gzip.decompress(base64.b64decode(stored) if record["kind"] == "Secret" else stored)
        )
    except (KeyError, ValueError, OSError, EOFError):
        raise EventstackError(
            f"{identify(record)} is labelled as a record of Helm, but cannot be read as one. Repair or delete it"
        ) from None
    return content
