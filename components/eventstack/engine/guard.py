"""Refuses the removal of something that holds data, already in the preview.

Pulumi calls no provider for a removed resource in a preview, so one resource stays registered, lists what holds
data, and compares the old list with the new. It depends on everything else, so `destroy` meets it first.
"""

import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pulumi

from eventstack.core.consent import Loss, grant, require_consent, warn_once
from eventstack.core.problems import EventstackError
from eventstack.engine.provider import Handler, Props
from eventstack.providers import GuardProvider

# The keys are in users' state. Each function takes a group's context and its removed items, and gives the losses.
_INSPECTORS = {
    "broker": "eventstack.broker.kinds.removal:losses",
    "keys": "eventstack.stack.kinds.generated.handler:losses",
}


class _Guard(pulumi.dynamic.Resource, module="eventstack", name="Guard"):
    pass


class LossGuard:
    """Pass one to several components as `guard=` and call `register` last, and it also notices a removed component."""

    def __init__(self, allow_loss: Iterable[str] = ()) -> None:
        configured = pulumi.Config("eventstack").get_object("allowLoss")
        self.allow_loss = frozenset((*allow_loss, *(configured if isinstance(configured, list) else ())))
        self.after: list[Sequence[pulumi.Resource]] = []
        self._groups: dict[str, Props] = {}

    def watch(self, owner: str, inspector: str, context: Any, items: Mapping[str, Any]) -> None:
        """`items` maps a stable id to what the inspector needs for it; `context` is what all of them need.

        Call it without items too, so that the last one's removal is inspected with the current context.
        """
        self._groups[f"{owner} {inspector}"] = {"inspector": inspector, "context": context, "items": dict(items)}

    def register(self, name: str = "eventstack", opts: pulumi.ResourceOptions | None = None) -> None:
        after = pulumi.ResourceOptions(depends_on=[resource for resources in self.after for resource in resources])
        props = {"groups": self._groups, "allowLoss": sorted(self.allow_loss)}
        _Guard(GuardProvider(), name, props, pulumi.ResourceOptions.merge(opts, after))


class GuardHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        grant(news["allowLoss"])
        require_consent(_losses(olds.get("groups", {}), news["groups"]))
        return news

    def create(self, props: Props) -> tuple[str, Props]:
        return "guard", props

    def delete(self, props: Props) -> None:
        grant(props["allowLoss"])
        require_consent(_losses(props["groups"], {}))


def _losses(old_groups: Props, new_groups: Props) -> list[Loss]:
    losses: list[Loss] = []
    for key, old in old_groups.items():
        new = new_groups.get(key, {"items": {}})
        if not (removed := {id_: item for id_, item in old["items"].items() if id_ not in new["items"]}):
            continue
        inspect = pkgutil.resolve_name(_INSPECTORS[old["inspector"]])
        if not pulumi.contains_unknowns(new.get("context")):
            # The current address and credentials, if there are any: the old ones may have been rotated.
            losses += inspect(new.get("context", old.get("context")), removed)
            continue
        try:
            losses += inspect(old.get("context"), removed)
        except EventstackError as error:
            warn_once(f"what the removals would lose is checked during `pulumi up`, because for now {error}")
    return losses
