"""Reads and rewrites `managedFields`, where the API server records who wrote each field of an object."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from eventstack.model.kubernetes.manifests import Manifest

FIELD_MANAGER = "eventstack"
"""Pulumi's provider applies our objects under this name."""
LIST_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
}
"""These lists of a pod merge item by item, by the given key. An apply replaces any other list but `ports` whole."""

Fields = dict[str, Any]
"""The API server's tree of fields: `f:NAME` is a field, and `k:{…}` is the item of a list that has those values."""
FieldPath = tuple[str, ...]


def managed_fields_of(live: Manifest) -> list[Manifest]:
    return [{"manager": "", "fieldsV1": {}} | entry for entry in live["metadata"].get("managedFields") or ()]


def managers_of(live: Manifest, path: FieldPath) -> list[str]:
    return [entry["manager"] for entry in managed_fields_of(live) if _subtree(entry["fieldsV1"], path) is not None]


def our_fields(live: Manifest) -> Fields:
    return merge_fields(entry["fieldsV1"] for entry in managed_fields_of(live) if entry["manager"] == FIELD_MANAGER)


def our_apply_entry(api_version: str, trees: Iterable[Fields]) -> Manifest:
    """Returns the entry of `managedFields` which says that we applied all these fields."""
    header = {"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1"}
    return header | {"fieldsV1": merge_fields(trees)}


def item_key(**values: Any) -> str:
    return "k:" + json.dumps(values, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def fields_in(content: Mapping[str, Any], *, is_built_in: bool) -> Fields:
    """Lists every field of the content. We know which lists merge item by item only for a built-in kind."""

    def below(key: str, value: Any) -> Fields:
        if isinstance(value, Mapping):
            return {".": {}, **fields_in(value, is_built_in=is_built_in)} if value else {}
        if not (is_built_in and isinstance(value, list) and (key in LIST_KEYS or key == "ports")):
            return {}
        names = [LIST_KEYS[key]] if key in LIST_KEYS else ["port", "containerPort", "protocol"]
        return {item_key(**{name: item[name] for name in names if name in item}): below("", item) for item in value}

    return {f"f:{key}": below(key, value) for key, value in content.items()}


def sole_manager_patch(live: Manifest, paths: Iterable[FieldPath]) -> Manifest:
    """Returns the merge patch that makes us the only manager of these fields. It changes no value."""
    entries, ours = managed_fields_of(live), [our_fields(live)]
    for path in paths:
        tree = merge_fields(_subtree(entry["fieldsV1"], path) or {} for entry in entries)
        if tree:
            tree["."] = {}
        for part in reversed(path):
            tree = {part: tree}
        ours.append(tree)
        entries = [entry | {"fieldsV1": without_field(entry["fieldsV1"], path)} for entry in entries]
    others = [entry for entry in entries if entry["manager"] != FIELD_MANAGER and entry["fieldsV1"]]
    managed = [our_apply_entry(live["apiVersion"], ours), *others]
    return {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": managed}}


def without_field(fields: Fields, path: FieldPath) -> Fields:
    """Also drops a branch that this empties, because an empty branch means that the field itself is managed."""
    if path[0] not in fields:
        return fields
    rest = without_field(fields[path[0]], path[1:]) if path[1:] else {}
    is_kept = bool(rest) or (bool(path[1:]) and not fields[path[0]])
    return {key: rest if key == path[0] else below for key, below in fields.items() if key != path[0] or is_kept}


def merge_fields(trees: Iterable[Mapping[str, Any]]) -> Fields:
    all_trees = list(trees)
    keys = dict.fromkeys(key for tree in all_trees for key in tree)
    return {key: merge_fields(tree[key] for tree in all_trees if key in tree) for key in keys}


def _subtree(fields: Fields, path: FieldPath) -> Fields | None:
    for part in path:
        if part not in fields:
            return None
        fields = fields[part]
    return fields
