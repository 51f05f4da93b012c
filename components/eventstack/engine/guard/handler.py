"""Compares the guard's old list with its new one."""

from dataclasses import replace

import pulumi

from eventstack.core.consent import Loss, require_consent, warn_once
from eventstack.core.problems import EventstackError
from eventstack.engine.provider import Handler, Props
from eventstack.kinds import handler_of


class GuardHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        require_consent(_losses(_components(olds), news["components"]))
        return news

    def create(self, props: Props) -> tuple[str, Props]:
        return "guard", props

    def delete(self, props: Props) -> None:
        require_consent(_losses(_components(props), {}))


def _losses(olds: Props, news: Props) -> list[Loss]:
    losses: dict[str, Loss] = {}
    for component, old in olds.items():
        new = news.get(component, {"context": {}, "items": {}})
        is_known = not pulumi.contains_unknowns(new["context"])
        # The current address and credentials, if there are any: the old ones may have been rotated.
        context = old["context"] | (new["context"] if is_known else {})
        for key, item in sorted(old["items"].items(), reverse=True):
            kind, _, name = key.partition(" ")
            try:
                found = handler_of(kind).held(name, context | item, new["items"].get(key))
            except EventstackError as error:
                if is_known:
                    raise
                warn_once(f"what the removals would lose is checked during `pulumi up`, because for now {error}")
                break
            # A stream's loss includes its consumers'.
            whole = [loss for loss in found if f"{component} {loss.part_of}" not in losses]
            losses |= {
                f"{component} {loss.name}": replace(loss, expendable=context.get("expendable", False)) for loss in whole
            }
    return list(losses.values())


def _components(props: Props) -> Props:
    """Also from state format 1, which had a group for each component's streams, and one for its keys and claims."""
    components: Props = dict(props.get("components", {}))
    for key, group in props.get("groups", {}).items():
        found = components.setdefault(key.rpartition(" ")[0].split("/", 2)[2], {"context": {}, "items": {}})
        found["context"] |= group.get("context", {})
        for name, item in group["items"].items():
            if group["inspector"] == "broker":
                stream, _, consumer = name[1:].partition("/")
                held = {"stream": stream, "keepOnDelete": "keepOnDelete" in item} | (
                    {"consumer": consumer} if consumer else {}
                )
                found["items"][f"{'Consumer' if consumer else 'Stream'} {name[1:]}"] = held
            elif "PersistentVolumeClaim" in item["effect"]:
                found["items"][f"PersistentVolumeClaim {name}"] = {}
            else:
                found["items"].setdefault("Generated generated", {"keys": {}})["keys"][name] = {"encrypts": True}
            if item.get("expendable") if isinstance(item, dict) else "expendable" in item:
                found["context"]["expendable"] = True
    return components
