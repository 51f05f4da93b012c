"""Keeps a Helm release as a chart. Helm's record of it has the version, the values and the list of its objects."""

import contextlib
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from eventstack.importer.inputs import (
    InputObject,
    ObjectKey,
    is_helm_record,
    key_of,
    objects_in,
    read_objects,
    shape_errors,
)
from eventstack.importer.output import Config, ImportLog, Vault
from eventstack.importer.secrets import secret_values
from eventstack.model.differences import dig, mappings_at
from eventstack.model.documents import Document, load_documents
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.passwords import PasswordDetector, replaced_at
from eventstack.model.problems import ConfigPath, EventstackError
from eventstack.model.sensitive import places_in
from eventstack.stack.spec.charts import OCI, escape_values

_CHART = {"metadata!": {"name!": str, "version!": str}}
_RECORD = {"name!": str, "namespace!": str, "version!": int, "manifest": str, "chart!": _CHART}
_SHORTEST_NUMBER = 1000
"""A smaller number under a name such as `token` is a setting."""


@dataclass(frozen=True)
class Release:
    name: str
    namespace: str
    source: str
    record: Manifest = field(repr=False)
    objects: dict[ObjectKey, InputObject] = field(repr=False)

    def has(self, found: InputObject) -> bool:
        """The claims of its StatefulSets count too, though Helm does not list them."""
        if own := self.objects.get(key_of(found.manifest)):
            return found.namespace in (None, own.namespace)
        stem = re.sub(r"-\d+$", "", found.name)
        return (found.kind, found.namespace) == ("PersistentVolumeClaim", self.namespace) and any(
            stem == f"{template['metadata']['name']}-{each.name}"
            for each in self.objects.values()
            for template in mappings_at(each.manifest, "spec", "volumeClaimTemplates")
        )


def read_releases(documents: Iterable[Document], sources: Mapping[str, str], log: ImportLog) -> list[Release]:
    """`sources` says where the chart of each release is, which Helm does not record."""
    if not sources:
        return []
    from eventstack.clients.helm import read_record  # It loads the Kubernetes client.

    newest: dict[tuple[str, str], tuple[tuple[bool, int], Manifest]] = {}
    for raw in objects_in(documents, ImportLog()):
        labels = dig(raw.data, "metadata", "labels")
        if is_helm_record(raw.data) and str(labels.get("name")) in sources:
            record = read_record(raw.data)
            if any(shape_errors(record, _RECORD)):
                raise EventstackError(f"{raw.place()}: this record of Helm is incomplete. Take it out of the input.")
            key, rank = (record["namespace"], record["name"]), (labels.get("status") == "deployed", record["version"])
            newest[key] = max(newest.get(key, (rank, record)), (rank, record), key=lambda each: each[0])
    for name in sorted(sources.keys() - {name for _, name in newest}):
        fix = f"Add the output of `kubectl get secret -n NAMESPACE -l owner=helm,name={name} -o yaml` to it."
        log.error(f"--chart {name}", "the input has no record of this release", fix)
    releases = []
    for (namespace, name), (_, record) in sorted(newest.items()):
        rendered = load_documents(io.BytesIO(record.get("manifest", "").encode()), name, as_kubectl=True)
        objects = {key_of(each.manifest): each for each in read_objects(rendered, namespace, ImportLog())}
        releases.append(Release(name, namespace, sources[name], record, objects))
    return releases


def chart_config(release: Release, detector: PasswordDetector, vault: Vault) -> Config:
    chart, source = dig(release.record, "chart", "metadata"), release.source
    if source.startswith(OCI):
        config = {"chart": source, "version": chart["version"]}
    elif "://" in source:
        config = {"chart": chart["name"], "repo": source, "version": chart["version"]}
    else:
        config = {"chart": source}
    values = escape_values(release.record.get("config") or {})
    for path, text in _passwords(values, release, detector).items():
        values = replaced_at(
            values, path, vault.keep(" ".join(map(str, (release.namespace, release.name, *path))), text)
        )
    return config | non_empty(values=values)


def _passwords(values: Config, release: Release, detector: PasswordDetector) -> dict[ConfigPath, str]:
    """A name such as `secret` or `key` may hold only a name, so it counts if its value is in one of the Secrets."""
    in_secrets: list[str] = []
    for each in release.objects.values():
        detector.learn_variables(each.manifest)
        with contextlib.suppress(ValueError):
            for key, text in secret_values(each.manifest).items() if each.kind == "Secret" else ():
                detector.learn(key, text, is_in_a_secret=True)
                in_secrets.append(text)
    found, passwords = dict(detector.find(values)), {}
    for path, value in places_in(values, _may_be_secret):
        name, text = next(part for part in reversed(path) if isinstance(part, str)), str(value)
        is_stored = detector.is_password_variable(name, text) and any(text in each for each in in_secrets)
        if path in found or is_stored or detector.is_password_field(name, text) or detector.spans(name, text):
            passwords[path] = text
    return passwords


def _may_be_secret(value: Any) -> bool:
    return value != "" if isinstance(value, str) else isinstance(value, int) and value >= _SHORTEST_NUMBER
