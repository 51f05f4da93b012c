"""Reads what Helm printed, and compares two renders of a chart, to learn what is random and what a value leads to."""

import binascii
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from eventstack.model.differences import dig
from eventstack.model.documents import load_documents
from eventstack.model.kubernetes.manifests import Manifest, annotated
from eventstack.model.kubernetes.used_keys import from_base64
from eventstack.model.problems import ConfigPath, EventstackError
from eventstack.stack.manifests import objects_in

HOOK = "helm.sh/hook"
_EVENTS = {"pre-install", "pre-upgrade", "post-install", "post-upgrade"}
_SOURCE = re.compile(r"^---\n# Source: (.*)\n", re.MULTILINE)
_TEXT_MAPS = ("labels", "annotations", "data", "stringData")


class Origin(NamedTuple):
    """Tells an object across the renders of one run, even if its name is random."""

    file: str
    kind: str
    ordinal: int

    @property
    def is_in_crds_folder(self) -> bool:
        return re.fullmatch(r"[^/]+(/charts/[^/]+)*/crds/.*", self.file) is not None


class Place(NamedTuple):
    origin: Origin
    address: ConfigPath
    """It goes by the name of a list's item where there is one, so it outlasts a change to the rest of the list."""


class Leaf(NamedTuple):
    path: ConfigPath
    value: Any


Sample = dict[Origin, Manifest]
"""These are the objects of one render. A Secret's `data` is plain text here, and includes its `stringData`."""


def read_sample(output: str) -> Sample:
    _, *parts = _SOURCE.split(output)
    sample, counts = Sample(), Counter[tuple[str, str]]()
    for file, text in zip(parts[::2], parts[1::2], strict=True):
        for manifest in _objects_of(file, text):
            kind = str(manifest.get("kind"))
            counts[file, kind] += 1
            sample[Origin(file, kind, counts[file, kind])] = manifest
    return sample


@lru_cache(maxsize=1024)  # Most objects are the same in each render, and CRDs are large.
def _objects_of(file: str, text: str) -> list[Manifest]:
    documents = load_documents(io.BytesIO(text.encode()), f"the output of {file}", as_kubectl=True)
    objects = [_without_nulls(data) for each in documents for _, data in objects_in(each.data) if data != {}]
    if not all(isinstance(each, dict) and isinstance(each.get("metadata"), dict) for each in objects):
        raise EventstackError(f"{file} makes a document that is no Kubernetes object. Correct the chart")
    try:
        return [with_plain_data({key: value for key, value in each.items() if key != "status"}) for each in objects]
    except (binascii.Error, ValueError, TypeError, AttributeError):
        raise EventstackError(f"{file} makes a Secret whose `data` is not base64. Check its values") from None


def _without_nulls(tree: Any, key: str = "") -> Any:
    """A template leaves a null where it has nothing to say. In a map of texts, Kubernetes takes that for empty text."""
    if isinstance(tree, dict):
        kept = {name: value for name, value in tree.items() if value is not None or key in _TEXT_MAPS}
        return {str(name): "" if value is None else _without_nulls(value, name) for name, value in kept.items()}
    return [_without_nulls(item) for item in tree] if isinstance(tree, list) else tree


def hook_events(manifest: Manifest) -> set[str]:
    """Leaves out the events at which no hook runs here."""
    return {each.strip() for each in str(dig(manifest, "metadata", "annotations", HOOK)).split(",")} & _EVENTS


def with_upgrade_hooks(install: Sample, upgrade: Sample) -> Sample:
    """A hook may ask `.Release.IsUpgrade`. Where the two renders differ in a Job, each runs at its own events."""

    def only_at(event: str, manifest: Manifest) -> Manifest:
        events = sorted(each for each in hook_events(manifest) if each.endswith(event))
        return annotated(manifest, {HOOK: ",".join(events) or "never"})

    def is_run(manifest: Manifest) -> bool:
        return manifest.get("kind") in ("Job", "Pod") and bool(hook_events(manifest))

    merged = {
        origin: only_at("install", each) if is_run(each) and each not in upgrade.values() else each
        for origin, each in install.items()
    }
    names = [
        (origin.kind, each["metadata"].get("name"))
        for origin, each in merged.items()
        if hook_events(each) or not is_run(install[origin])
    ]
    for origin, manifest in upgrade.items():
        name = manifest["metadata"].get("name")
        if is_run(manifest) and manifest not in install.values():
            own_name = {"name": f"{str(name)[:55]}-upgrade"} if (origin.kind, name) in names else {}
            manifest = only_at("upgrade", manifest | {"metadata": manifest["metadata"] | own_name})
        elif not hook_events(manifest) or (origin.kind, name) in names:
            continue
        merged[origin._replace(file=f"{origin.file} in an upgrade")] = manifest
    return merged


def is_secret(manifest: Manifest) -> bool:
    return (manifest.get("apiVersion"), manifest.get("kind")) == ("v1", "Secret")


def with_plain_data(manifest: Manifest) -> Manifest:
    if not is_secret(manifest):
        return manifest
    data = {key: from_base64(value) for key, value in (manifest.get("data") or {}).items()}
    rest = {key: value for key, value in manifest.items() if key != "stringData"}
    return rest | {"data": data | (manifest.get("stringData") or {})}


def is_secret_data(place: Place) -> bool:
    return place.origin.kind == "Secret" and place.address[0] == "data"


def leaves_of(manifest: Manifest | None) -> dict[ConfigPath, Leaf]:
    """Returns each single value of an object by its address."""

    def walk(tree: Any, path: ConfigPath, address: ConfigPath) -> Iterator[tuple[ConfigPath, Leaf]]:
        if isinstance(tree, dict):
            for key, value in tree.items():
                yield from walk(value, (*path, key), (*address, key))
        elif isinstance(tree, list):
            names = [str(dig(item, "name") or "") for item in tree]
            counts = Counter(names)
            for index, (name, item) in enumerate(zip(names, tree, strict=True)):
                yield from walk(item, (*path, index), (*address, name if name and counts[name] == 1 else index))
        else:
            yield address, Leaf(path, tree)

    return dict(walk(manifest or {}, (), ()))


def differing(sample: Sample, other: Sample) -> dict[Place, Leaf]:
    """Returns the values that the other render lacks. One that has only moved within a list does not count."""

    def position(leaf: Leaf) -> tuple[Any, ...]:
        return *(part for part in leaf.path if isinstance(part, str)), leaf.value

    found: dict[Place, Leaf] = {}
    for origin, manifest in sample.items():
        if manifest != other.get(origin):
            theirs = set(map(position, leaves_of(other.get(origin)).values()))
            ours = leaves_of(manifest).items()
            found |= {Place(origin, address): leaf for address, leaf in ours if position(leaf) not in theirs}
    return found


def texts_at(place: Place, samples: list[Sample]) -> list[str]:
    """Returns what each render has there. The first one has something."""
    first = leaves_of(samples[0][place.origin])[place.address]
    texts = []
    for sample in samples:
        leaves = leaves_of(sample.get(place.origin))
        leaf = leaves.get(place.address) or next((each for each in leaves.values() if each.path == first.path), first)
        texts.append(str(leaf.value))
    return texts
