"""A small client for the API server, on plain dicts. It knows nothing of Pulumi."""

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from eventstack.clients.kubernetes.kubeconfig import ClusterError, ClusterSettings, Entry, chosen_entries
from eventstack.clients.kubernetes.session import Session
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.used_keys import from_base64
from eventstack.model.waiting import retry

T = TypeVar("T")

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
# Before the first answer a failure most likely means a wrong address. After it, a restart is waited out.
_FIRST_CONTACT_SECONDS = 2
_RESTART_SECONDS = 60
_PASSING = (None, 429, 500, 502, 503, 504)

_FIXES = {
    401: " Log in to the cluster again. With a new `kubernetes:kubeconfig`, run `pulumi refresh --run-program` first.",
    403: " Grant this permission to the deploying user.",
}

_configured: list[str] = []
_clusters: dict[ClusterSettings, "Cluster"] = {}
_connecting = threading.Lock()


def offer_kubeconfig(kubeconfig: object) -> None:
    """The config's kubeconfig, which is newer than the copy in a resource's state if it has been rotated."""
    _configured[:] = [kubeconfig] if isinstance(kubeconfig, str) else [json.dumps(kubeconfig)] if kubeconfig else []


def connect(settings: ClusterSettings) -> "Cluster":
    with _connecting:
        if settings not in _clusters:
            _clusters[settings] = Cluster(settings)
        return _clusters[settings]


class Cluster:
    """A failed request raises ClusterError; only a real not-found gives None or an empty list."""

    def __init__(self, settings: ClusterSettings) -> None:
        # Chosen once, so that a `kubectl config use-context` cannot move a run to another cluster.
        self._entry, self._user = chosen_entries(settings)
        self._settings, self._session = settings, Session(self._entry, self._user)
        self.server = self._session.server
        self._logging_in = threading.Lock()
        self._resources: dict[str, dict[str, Any]] = {}
        self._has_answered = False

    def logged_in(self, action: Callable[[Session], T]) -> T:
        """Repeats an action that was refused with 401: with renewed credentials, and then with the config's."""
        session = self._session
        if session.has_expired:
            session = self._renew(session, self._user)
        for next_user in (lambda: self._user, self._configured_user):
            try:
                return action(session)
            except ClusterError as error:
                if error.status != 401 or (user := next_user()) is None:
                    raise
            session = self._renew(session, user)
        return action(session)

    def _renew(self, stale: Session, user: Entry) -> Session:
        """Threads that fail together run the plugin once."""
        with self._logging_in:
            if self._session is stale or user != self._user:
                self._session, self._user = Session(self._entry, user), user
            return self._session

    def _configured_user(self) -> Entry | None:
        """Its credentials go only to the server that they are meant for."""
        if self._settings.kubeconfig and _configured:
            with suppress(ClusterError):
                entry, user = chosen_entries(replace(self._settings, kubeconfig=_configured[0]))
                return user if entry["server"] == self._entry["server"] else None
        return None

    def get(self, identity: ObjectId) -> Manifest | None:
        if (path := self.path(*identity)) is None:
            return None
        found: Manifest | None = self._unless_missing("GET", path)
        return found

    def select(
        self, api_version: str, kind: str, namespace: str | None, labels: str = "", *, metadata_only: bool = False
    ) -> list[Manifest]:
        """The objects that match a label selector. A kind that the cluster does not have has none."""
        if (path := self.path(api_version, kind, namespace)) is None:
            return []
        items: list[Manifest] = []
        query = {"labelSelector": labels, "limit": "500"}
        while True:
            page = self.request("GET", path, query, accept=_METADATA_ONLY if metadata_only else "application/json")
            items += ({**item, "apiVersion": api_version, "kind": kind} for item in page["items"] or ())
            if not page["metadata"].get("continue"):
                return items
            query["continue"] = page["metadata"]["continue"]

    def secret(self, namespace: str, name: str) -> dict[str, str] | None:
        found = self.get(ObjectId("v1", "Secret", namespace, name))
        return None if found is None else {key: from_base64(value) for key, value in (found.get("data") or {}).items()}

    def create(self, manifest: Manifest) -> Manifest:
        identity = identify(manifest)
        created: Manifest = self.request("POST", self._served(identity._replace(name="")), body=manifest)
        return created

    def patch(self, identity: ObjectId, patch: Manifest, subresource: str = "") -> None:
        """A JSON merge patch."""
        self.request("PATCH", self._served(identity) + (subresource and f"/{subresource}"), body=patch)

    def delete(self, identity: ObjectId, propagation: str = "Background", uid: str | None = None) -> None:
        """With a `uid`, an object of that name that has another is left alone."""
        options = {"propagationPolicy": propagation, "preconditions": {"uid": uid}}
        try:
            self.request("DELETE", self._served(identity), body=options)
        except ClusterError as error:
            if error.status != 404 and not (uid and error.status == 409):
                raise

    def resources(self, api_version: str) -> dict[str, Any]:
        """What the server says of each kind in a group's version."""
        if api_version not in self._resources:
            if (listing := self._unless_missing("GET", _root(api_version))) is None:
                return {}
            kinds = {entry["kind"]: entry for entry in listing["resources"] if "/" not in entry["name"]}
            self._resources[api_version] = kinds
        return self._resources[api_version]

    def path(self, api_version: str, kind: str, namespace: str | None, name: str = "") -> str | None:
        """None for a kind that the cluster does not have."""
        if (resource := self.resources(api_version).get(kind)) is None:
            return None
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and resource["namespaced"] else ""
        return f"{_root(api_version)}{scope}/{resource['name']}" + (name and f"/{quote(name, safe='')}")

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        *,
        body: object = None,
        accept: str = "application/json",
        once: bool = False,
    ) -> Any:
        """The answer's JSON, or its text if it is not JSON. With `once`, no outage is waited out."""
        statuses: list[int | None] = []

        def is_passing(error: Exception) -> bool:
            statuses.append(error.status if isinstance(error, ClusterError) else 0)
            # A server that has just started refuses everyone until it has loaded its roles.
            return statuses[-1] in _PASSING or (statuses[-1] == 403 and None in statuses)

        seconds = 0 if once else _RESTART_SECONDS if self._has_answered else _FIRST_CONTACT_SECONDS
        return self.logged_in(
            lambda session: retry(lambda: self._send(session, method, path, query, body, accept), is_passing, seconds)
        )

    def _send(
        self, session: Session, method: str, path: str, query: Mapping[str, str] | None, body: object, accept: str
    ) -> Any:
        target = f"{path}?{urlencode({'fieldManager': 'eventstack-steps', **(query or {})})}"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"accept": accept, "content-type": kind}
        response = session.send(method, target, headers, 60 if self._has_answered else 15, json=body)
        self._has_answered = True
        is_json = response.headers.get("content-type", "").startswith("application/json")
        answer = json.loads(response.data) if is_json else response.data.decode(errors="replace")
        if response.status >= 400:
            reason = answer.get("message") if is_json else answer.strip()
            raise ClusterError(
                f"the API server refused {method} {path} ({response.status}): {reason}."
                + _FIXES.get(response.status, ""),
                response.status,
            )
        return answer

    def _unless_missing(self, method: str, path: str, query: Mapping[str, str] | None = None) -> Any:
        try:
            return self.request(method, path, query)
        except ClusterError as error:
            if error.status == 404:
                return None
            raise

    def _served(self, identity: ObjectId) -> str:
        if (path := self.path(*identity)) is None:
            raise ClusterError(f"the cluster has no kind {identity.kind} in {identity.api_version}. Install its CRD.")
        return path


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
