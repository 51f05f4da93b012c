"""Who wrote which field of a live object, as its `managedFields` tell."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.waiting import retry

if TYPE_CHECKING:
    from eventstack.clients.kubernetes.cluster import Cluster

MANAGER = "eventstack"
"""The name that Pulumi's provider applies our objects under."""
LIST_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
}
"""The lists of a pod that merge item by item. An apply replaces any other list whole, except for `ports`."""
_CONFLICT_SECONDS = 30

Fields = dict[str, Any]
"""A tree in the API server's form: `f:NAME` is a field, and `k:{…}` the item of a list that has those values."""
FieldPath = tuple[str, ...]


def our_fields(live: Manifest) -> Fields:
    return union(entry["fieldsV1"] for entry in entries_of(live) if entry["manager"] == MANAGER)


def our_entry(api_version: str, trees: Iterable[Fields]) -> Manifest:
    """For `managedFields`, with all these fields."""
    header = {"manager": MANAGER, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1"}
    return header | {"fieldsV1": union(trees)}


def writers(live: Manifest, path: FieldPath) -> list[str]:
    return [entry["manager"] for entry in entries_of(live) if _below(entry["fieldsV1"], path) is not None]


def item_key(**values: Any) -> str:
    return "k:" + json.dumps(values, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def take(cluster: "Cluster", identity: ObjectId, paths: Sequence[FieldPath]) -> None:
    """Makes these fields ours alone, so that our next apply removes those that it does not name. No value changes."""

    def once() -> None:
        if live := cluster.get(identity):
            cluster.patch(identity, _taking(live, paths))

    despite_conflicts(once)


def despite_conflicts(read_and_write: Callable[[], None]) -> None:
    retry(read_and_write, lambda error: getattr(error, "status", None) == 409, _CONFLICT_SECONDS)


def fields_in(content: Mapping[str, Any], *, is_built_in: bool) -> Fields:
    """Every field that it has. Only of a built-in kind is it known which lists merge."""

    def below(key: str, value: Any) -> Fields:
        if isinstance(value, Mapping):
            return {".": {}, **fields_in(value, is_built_in=is_built_in)} if value else {}
        if not (is_built_in and isinstance(value, list) and (key in LIST_KEYS or key == "ports")):
            return {}
        names = [LIST_KEYS[key]] if key in LIST_KEYS else ["port", "containerPort", "protocol"]
        return {item_key(**{name: item[name] for name in names if name in item}): below("", item) for item in value}

    return {f"f:{key}": below(key, value) for key, value in content.items()}


def _taking(live: Manifest, paths: Iterable[FieldPath]) -> Manifest:
    entries, taken = entries_of(live), [our_fields(live)]
    for path in paths:
        below = union(_below(entry["fieldsV1"], path) or {} for entry in entries)
        taken.append(reduce(lambda tree, part: {part: tree}, reversed(path), below and below | {".": {}}))
        entries = [entry | {"fieldsV1": without(entry["fieldsV1"], path)} for entry in entries]
    others = [entry for entry in entries if entry["manager"] != MANAGER and entry["fieldsV1"]]
    managed = [our_entry(live["apiVersion"], taken), *others]
    return {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": managed}}


def entries_of(live: Manifest) -> list[Manifest]:
    return [{"manager": "", "fieldsV1": {}} | entry for entry in live["metadata"].get("managedFields") or ()]


def _below(fields: Fields | None, path: FieldPath) -> Fields | None:
    return reduce(lambda tree, part: tree.get(part) if tree else None, path, fields)


def without(fields: Fields, path: FieldPath) -> Fields:
    """An emptied branch goes too, since an empty one means that the field itself is theirs."""
    if path[0] not in fields:
        return fields
    rest = without(fields[path[0]], path[1:]) if path[1:] else {}
    is_kept = bool(rest) or (bool(path[1:]) and not fields[path[0]])
    return {key: rest if key == path[0] else below for key, below in fields.items() if key != path[0] or is_kept}


def union(trees: Iterable[Mapping[str, Any]]) -> Fields:
    all_trees = list(trees)
    keys = dict.fromkeys(key for tree in all_trees for key in tree)
    return {key: union(tree[key] for tree in all_trees if key in tree) for key in keys}
