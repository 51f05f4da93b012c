"""A Helm release keeps a record of each revision in the cluster.

Helm 3's `uninstall` deletes whatever the record lists and runs its hooks, and looks at no mark on a live object. So an
adoption moves the manifest and the hooks to a key of the record that Helm does not read.
"""

import base64
import gzip
import json
from collections.abc import Callable, Collection, Iterator
from typing import ClassVar, Self

import yaml

from eventstack.adoption.owners.base import Cleanup, FormerOwner, Takeover
from eventstack.clients.helm import read_record
from eventstack.clients.kubernetes.cluster import Cluster, retry_on_conflict
from eventstack.clients.kubernetes.kubeconfig import ClusterError
from eventstack.model.kubernetes.manifests import Manifest, annotation, identify
from eventstack.model.kubernetes.ownership import is_ours, owner_of
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError

KEEP_IN_HELM = {"helm.sh/resource-policy": "keep"}
_RELEASE, _NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
_SET_ASIDE = "setAsideByEventstack"
_EMPTY = {"manifest": "", "hooks": []}


class HelmRelease(FormerOwner):
    sort = "helm"
    tracking_marks: ClassVar = {"annotations": (_RELEASE, _NAMESPACE)}
    redeploys = True
    keeps_protection = False

    @classmethod
    def detect(cls, live: Manifest) -> Self | None:
        name, namespace = annotation(live, _RELEASE), annotation(live, _NAMESPACE)
        return cls(name, namespace or live["metadata"].get("namespace", "")) if name else None

    def __str__(self) -> str:
        return f"the Helm release {self.name}"

    @property
    def protection(self) -> dict[str, str]:
        return KEEP_IN_HELM

    def why_not_stop(self, cluster: Cluster) -> tuple[str, str] | None:
        if self._records(cluster):
            return None
        return (
            f"no record of {self} for the namespace {self.namespace} is found, so its uninstall could still delete "
            "what is taken over",
            f"If the release is gone, or keeps its records out of reach, remove the annotation `{_RELEASE}` from its "
            "objects, and never uninstall it.",
        )

    def stop(self, cluster: Cluster) -> None:
        retry_on_conflict(lambda: self._rewrite_records(cluster, _set_aside))

    @classmethod
    def involved_in(cls, takeover: Takeover) -> Iterator[Self]:
        return filter(None, (cls.detect(original.manifest) for original in takeover.originals))

    def plan_cleanup(self, takeover: Takeover) -> Cleanup:
        # The newest record goes last, so a second attempt still has its list of objects.
        cleanup = Cleanup(self._records(takeover.cluster))
        for live in self._live_objects(takeover.cluster):
            if self.detect(live) == self:
                cleanup.unadopted[identify(live)] = (
                    f"{identify(live)} still belongs to {self}. Add it to the config and run `pulumi up`, delete it, "
                    f"or remove its annotation `{_RELEASE}` to leave it to nobody."
                )
        return cleanup

    def why_not_hand_back(self, takeover: Takeover, undone_owners: Collection[Owner]) -> Iterator[str]:
        """Once the release has its manifest back, `helm uninstall` deletes all that it lists."""
        for live in self._live_objects(takeover.cluster):
            if owner_of(live) and not any(is_ours(live, owner) for owner in undone_owners):
                yield (
                    f"{self} would get {identify(live)} back too, which {owner_of(live)} has taken over. "
                    "Undo both in one command, or finish both."
                )

    def describe_hand_back(self, takeover: Takeover) -> Iterator[str]:
        yield f"gives {self} its records back"

    def hand_back(self, takeover: Takeover) -> None:
        retry_on_conflict(lambda: self._rewrite_records(takeover.cluster, _put_back))

    def _records(self, cluster: Cluster) -> list[Manifest]:
        """Returns them oldest first. Helm keeps them in Secrets or in ConfigMaps, depending on its driver.

        Flux keeps them in the namespace of its HelmRelease, or in any other that this names.
        """

        def records_in(namespace: str | None) -> list[Manifest]:
            labels = f"owner=helm,name={self.name}"
            found = (each for kind in ("Secret", "ConfigMap") for each in cluster.select("v1", kind, namespace, labels))
            return [each for each in found if self._is_its_record(each)]

        try:
            found = records_in(None)
        except ClusterError as error:
            if error.status != 403 or not (found := records_in(self.namespace)):
                raise
        return sorted(found, key=lambda record: int(record["metadata"]["labels"]["version"]))

    def _is_its_record(self, record: Manifest) -> bool:
        try:
            return bool(read_record(record).get("namespace") == self.namespace)
        except EventstackError:
            if record["metadata"]["namespace"] == self.namespace:
                raise
            return False

    def _live_objects(self, cluster: Cluster) -> Iterator[Manifest]:
        """Yields the objects that the newest revision lists, whoever owns them."""
        records = self._records(cluster)
        content = read_record(records[-1]) if records else {}
        rendered = content.get(_SET_ASIDE, content).get("manifest") or ""
        for document in filter(None, yaml.load_all(rendered, yaml.CSafeLoader)):
            is_list = "name" not in document.get("metadata", {})
            for identity in map(identify, (document.get("items") or ()) if is_list else [document]):
                if live := cluster.get(identity._replace(namespace=identity.namespace or self.namespace)):
                    yield live

    def _rewrite_records(self, cluster: Cluster, change: Callable[[Manifest], Manifest]) -> None:
        for record in self._records(cluster):
            content = read_record(record)
            if (changed := change(content)) != content:
                stored = base64.b64encode(gzip.compress(json.dumps(changed).encode()))
                stored = base64.b64encode(stored) if record["kind"] == "Secret" else stored
                version = {"resourceVersion": record["metadata"]["resourceVersion"]}
                cluster.patch(identify(record), {"metadata": version, "data": {"release": stored.decode()}})


def _set_aside(content: Manifest) -> Manifest:
    """A second call keeps what the first has set aside."""
    return {_SET_ASIDE: {key: content.get(key, empty) for key, empty in _EMPTY.items()}, **content, **_EMPTY}


def _put_back(content: Manifest) -> Manifest:
    return {key: value for key, value in (content | content.get(_SET_ASIDE, {})).items() if key != _SET_ASIDE}
