"""Follows one live object, so that a wait ends when the object changes and not at the next look."""

import json
from collections.abc import Iterator
from contextlib import closing, suppress
from urllib.parse import urlencode

from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.waiting import attempts

_WATCH_SECONDS = 1
_SILENCE_SECONDS = 5


def follow(cluster: Cluster, identity: ObjectId, seconds: float) -> Iterator[Manifest | None]:
    """The object, or None if it is gone: now, after each change and about once a second, until the time is up.

    A watch only adds to the polling. So one that is refused, cut off or held up by a proxy costs nothing but time.
    """
    may_watch = True
    for _ in attempts(seconds):
        yield (live := cluster.get(identity))
        if live and may_watch:
            try:
                yield from _changes(cluster, identity, live["metadata"]["resourceVersion"])
            except ClusterError:
                may_watch = False


def _changes(cluster: Cluster, identity: ObjectId, since: str) -> Iterator[Manifest]:
    from urllib3.exceptions import HTTPError

    query = {"watch": "true", "fieldSelector": f"metadata.name={identity.name}", "resourceVersion": since}
    target = f"{cluster.path(*identity._replace(name=''))}?{urlencode(query | {'timeoutSeconds': _WATCH_SECONDS})}"
    response = cluster.logged_in(
        lambda session: session.send("GET", target, {}, _SILENCE_SECONDS, preload_content=False)
    )
    with closing(response), suppress(HTTPError, ValueError):
        if response.status != 200:
            raise ClusterError(f"the API server refused to watch {identity}", response.status)
        for event in map(json.loads, response):
            if event["type"] != "MODIFIED":
                return  # the next look tells what became of it
            yield event["object"]
