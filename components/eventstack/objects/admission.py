"""Accepts what the API server made of a manifest, such as a request that a webhook raised.

Otherwise each preview would find the difference again. What admission changes stays in our name in `managedFields`,
while what a person changes goes into theirs, and is repaired.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from eventstack.model.kubernetes.fields import Fields, our_fields
from eventstack.model.kubernetes.manifests import Manifest, annotated, annotation
from eventstack.model.kubernetes.names import APPLIED
from eventstack.model.opaque import Opaque, opaque_parts, substitute


def spec_digests(manifest: Manifest) -> str:
    """Returns `<digest of the spec>-<digest of its resources>`, by which a later run knows what was sent."""
    spec = substitute(manifest.get("spec"), lambda _: None)
    parts = (json.dumps(part, sort_keys=True, default=str) for part in (spec, list(_resources_in(spec))))
    return "-".join(hashlib.sha256(part.encode()).hexdigest()[:12] for part in parts)


def as_admitted(manifest: Manifest, live: Manifest) -> Manifest:
    """Takes the live values where the same was sent before: in all of the spec, or else in its `resources` alone."""
    sent = spec_digests(manifest)
    spec, resources = sent.split("-")
    live_spec, _, live_resources = str(annotation(live, APPLIED)).partition("-")
    fields = our_fields(live).get("f:spec", {})
    if spec != live_spec:
        fields = _only_resources(fields) if resources == live_resources else {}
    admitted = {"spec": _admitted(manifest["spec"], live["spec"], fields)} if fields else {}
    return annotated(manifest, {APPLIED: sent}) | admitted


def is_as_wanted(wanted: Any, live: Any) -> bool:
    """Fields that the manifest lacks do not count, and nor do values that only a run knows."""
    if isinstance(wanted, Mapping) and isinstance(live, Mapping):
        return all(is_as_wanted(value, live.get(key)) for key, value in wanted.items())
    if isinstance(wanted, list | tuple) and isinstance(live, list):
        return len(wanted) == len(live) and all(map(is_as_wanted, wanted, live))
    return isinstance(wanted, Opaque) or wanted == live or (live is None and not wanted)


def _resources_in(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list):
        for item in tree:
            yield from _resources_in(item)
    elif isinstance(tree, dict):
        for key in sorted(tree, key=str):
            yield from [(tree.get("name"), tree[key])] if key == "resources" else _resources_in(tree[key])


def _only_resources(fields: Fields) -> Fields:
    kept = {key: below if key == "f:resources" else _only_resources(below) for key, below in fields.items()}
    return {key: below for key, below in kept.items() if below}


def _admitted(wanted: Any, live: Any, fields: Fields) -> Any:
    if not fields.keys() - {"."}:  # this is a single value, or one that an apply replaces whole
        return wanted if fields or any(opaque_parts(wanted)) else _shaped_like(wanted, live)
    if isinstance(wanted, Mapping) and isinstance(live, Mapping):
        kept = {key: value for key, value in wanted.items() if key in live or not _is_dropped(key, value, fields)}
        ours = (key for key in kept if key in live and f"f:{key}" in fields)
        return kept | {key: _admitted(kept[key], live[key], fields[f"f:{key}"]) for key in ours}
    if isinstance(wanted, list | tuple) and isinstance(live, list):
        items = [(json.loads(key[2:]), below) for key, below in fields.items() if key.startswith("k:")]
        return [_admitted_item(item, live, items) for item in wanted]
    return wanted


def _is_dropped(key: str, value: Any, fields: Fields) -> bool:
    return f"f:{key}" in fields and not any(opaque_parts(value))


def _admitted_item(wanted: Any, live: list[Any], items: list[tuple[Manifest, Fields]]) -> Any:
    for key, fields in items:
        if isinstance(wanted, Mapping) and key.items() <= {"protocol": "TCP", **wanted}.items():
            return _admitted(wanted, next((item for item in live if key.items() <= item.items()), None), fields)
    return wanted


def _shaped_like(wanted: Any, live: Any) -> Any:
    """Returns the live value without the defaults that the server filled in, which the provider overlooks too."""
    if isinstance(wanted, Mapping) and isinstance(live, Mapping):
        return {key: _shaped_like(value, live[key]) for key, value in wanted.items() if key in live}
    if isinstance(wanted, list | tuple) and isinstance(live, list):
        return list(map(_shaped_like, wanted, live)) if len(wanted) == len(live) else wanted
    return wanted if live is None else live
