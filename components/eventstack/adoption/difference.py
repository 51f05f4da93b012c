"""How an object will differ from the live one once it is taken over, in a form that is safe to print."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from eventstack.model.differences import FieldChange, FieldPath, Hidden, differences, dig, key_part
from eventstack.model.kubernetes import names
from eventstack.model.kubernetes.defaults import POD_DEFAULTS, SPEC_DEFAULTS, strip_defaults
from eventstack.model.kubernetes.manifests import Manifest, identify
from eventstack.model.loss import Loss
from eventstack.model.opaque import Opaque
from eventstack.model.wording import listed

HIDDEN = Hidden("[hidden]")
_OUR_MARKS = ("eventstack.dev/", "pulumi.com/", "kubectl.kubernetes.io/last-applied-configuration")
# Another writer may have put a password in any other text: a variable, an argument, a header, an annotation.
_FREE_TEXT = {".annotations", ".args", ".command", ".data", ".binaryData", ".value"}
_PLAIN_UNDER = {".labels", ".selector", ".matchLabels", ".nodeSelector", ".resources", ".securityContext", ".strategy"}
_PLAIN = {
    *(".name", ".key", ".kind", ".type", ".image", ".imagePullPolicy", ".serviceAccountName", ".serviceAccount"),
    *(".port", ".targetPort", ".protocol", ".host", ".mountPath", ".secretName", ".claimName", ".schedule"),
}
_EXPOSURE = ("ClusterIP", "NodePort", "LoadBalancer")


def comparable(manifest: Manifest) -> Manifest:
    """Without what only the server or our own bookkeeping writes."""
    labels, annotations = (manifest["metadata"].get(key) or {} for key in ("labels", "annotations"))
    metadata = {
        "labels": {key: value for key, value in labels.items() if key not in names.MANAGED_BY and not _is_ours(key)},
        "annotations": {key: value for key, value in annotations.items() if not _is_ours(key)},
    }
    return {key: value for key, value in manifest.items() if key != "status"} | {"metadata": metadata}


def _is_ours(key: str) -> bool:
    return key.startswith(_OUR_MARKS)


def shown_differences(before: Manifest, after: Manifest) -> list[FieldChange]:
    """Without a dry run, `after` lacks the defaults that the server will fill in again. Those do not go."""
    after = {key: before[key] for key in ("apiVersion", "kind")} | after
    real = list(differences(_without_defaults(before), _without_defaults(after)))
    found = (field for field in differences(before, after) if field.new is not None or field.overlaps(real))
    return [replace(field, old=_safe(field.old, field.path)) for field in found]


def _without_defaults(manifest: Manifest) -> Manifest:
    spec = copy.deepcopy(manifest.get("spec"))
    for pod in filter(None, (dig(spec, *path, "template", "spec") for path in ((), ("jobTemplate", "spec")))):
        pod.pop("serviceAccount", None)  # the server's copy of `serviceAccountName`
        strip_defaults(pod, POD_DEFAULTS)
    strip_defaults(spec, SPEC_DEFAULTS.get(f"{manifest['apiVersion']} {manifest['kind']}"))
    return manifest | {"spec": spec}


def _safe(value: Any, path: FieldPath) -> Any:
    if isinstance(value, dict):
        return {key: _safe(item, (*path, key_part(key))) for key, item in value.items()}
    if isinstance(value, list):
        return [_safe(item, path) for item in value]
    if value is None or isinstance(value, Hidden) or path[-1] == " (order)":
        return value
    is_plain = not isinstance(value, str) or path[-1] in _PLAIN or not _PLAIN_UNDER.isdisjoint(path)
    return value if is_plain and _FREE_TEXT.isdisjoint(path) else HIDDEN


def secret_data(data: Manifest, live: Manifest, value_of: Callable[[Any], str | None]) -> tuple[Manifest, Manifest]:
    """The live keys and ours, with each value hidden. `value_of` gives None for one that stays or is not known yet."""
    theirs = live.get("data") or {}
    ours = {key: value_of(value) if key in theirs else "" for key, value in data.items()}
    before, after = (
        {key: Hidden("[secret]", theirs[key] if value is None else value) for key, value in side.items()}
        for side in (theirs, ours)
    )
    return before, after


def hidden(part: Opaque) -> Hidden:
    return Hidden("[secret]" if part.is_secret else "[known during up]")


def losses(live: Manifest, before: Manifest, after: Manifest) -> Iterator[Loss]:
    """What nobody could bring back from the config."""
    identity = identify(live)
    name = f"{identity.namespace}/{identity.name}"
    if identity.kind == "Secret":
        for verb, is_gone in (("overwrites", False), ("removes", True)):
            ours = after["data"]
            keys = [
                key for key, value in before["data"].items() if ours.get(key) != value and (key not in ours) == is_gone
            ]
            if keys:
                advice = "To keep a Secret's key, declare it with `generate`, or with the value that it has."
                yield Loss(name, f"{verb} {listed([f'`{key}`' for key in keys])} in {identity}", advice=advice)
    elif identity.kind == "Service":
        old, new = (dig(each, "spec", "type") or "ClusterIP" for each in (before, after))
        if old in _EXPOSURE and new not in _EXPOSURE[_EXPOSURE.index(old) :] and old != "ClusterIP":
            advice = f"To keep a Service's address, give it the type {old} in the config."
            yield Loss(name, f"gives up the {old} address of {identity}", advice=advice)
