"""The plans that Pulumi's state records, for a program whose components are not in its config."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from eventstack.engine.observer import LiveComponent
from eventstack.kinds import kind_of
from eventstack.model.opaque import substitute
from eventstack.model.owner import environment_mark
from eventstack.model.plan import Inputs, Plan, Planned

CLUSTER_KEYS = ("kubeconfig", "context", "cluster")
_COMPONENT = "eventstack:index:"
_SECRET = ("4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270")


def recorded_components(resources: Sequence[Inputs], organization: str | None) -> Iterator[LiveComponent]:
    """`resources` are those of `pulumi stack export --show-secrets`."""
    current = {each["urn"]: each for each in revealed(resources) if not each.get("delete")}
    children = defaultdict(list)
    for resource in current.values():
        if resource["custom"]:
            children[resource.get("parent")].append(resource)
    for urn, resource in current.items():
        if resource["type"].startswith(_COMPONENT):
            stack, project, _, name = urn.removeprefix("urn:pulumi:").split("::", 3)
            entries = [entry_of(name, each) for each in children[urn]]
            plan = Plan(resource["type"].removeprefix(_COMPONENT), name, entries, resource.get("outputs", {}))
            settings = _cluster_settings(children[urn], current)
            yield LiveComponent(plan, environment_mark(organization, project, stack), settings.copy)


def entry_of(component: str, resource: Inputs) -> Planned:
    name = resource["urn"].split("::", 3)[3].removeprefix(f"{component}/")
    return Planned(kind_of(resource["type"]), name, resource.get("inputs", {}))


def _cluster_settings(children: Sequence[Inputs], resources: Mapping[str, Inputs]) -> Inputs:
    for child in children:
        if isinstance(settings := child.get("inputs", {}).get("cluster"), dict):
            return settings
    for child in children:
        if child["type"].startswith("kubernetes:"):
            provider = resources[child["provider"].rpartition("::")[0]].get("inputs", {})
            return {key: provider[key] for key in CLUSTER_KEYS if provider.get(key)}
    return {}


def revealed(tree: Any) -> Any:
    return substitute(
        tree,
        lambda secret: revealed(json.loads(secret["plaintext"])),
        is_secret,
    )


def is_secret(part: Any) -> bool:
    return isinstance(part, dict) and part.get(_SECRET[0]) == _SECRET[1]
