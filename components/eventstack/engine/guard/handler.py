"""Asks once more after everything is made and before anything is deleted, and as the first step of `destroy`."""

from pulumi import dynamic

from eventstack.core import consent
from eventstack.core.problems import EventstackError
from eventstack.core.wording import listed
from eventstack.engine.guard import lists
from eventstack.engine.guard.format_1 import components_of
from eventstack.engine.provider import Handler, Props


class GuardHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        before = _listed(olds, news["guard"])
        refuse_missing_config(before, news)
        components = lists.with_addresses(before, news["components"])
        if lists.seen.inventories.get(news["guard"]):
            # The inventory has seen to what stays, and by now that is as the new list has it.
            for title in before.keys() & components.keys():
                leaving = before[title]["items"].keys() - components[title]["items"].keys()
                before[title]["items"] = {key: before[title]["items"][key] for key in leaving}
        lists.weigh(before, components)
        consent.current.settle(is_last=True)
        return {"guard": news["guard"], "components": components}

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=olds != news or bool(lists.seen.removals))

    def create(self, props: Props) -> tuple[str, Props]:
        """What was just found empty goes now. Pulumi would get to it only after its readers' pods are gone."""
        lists.seen.remove()
        return "guard", props

    def delete(self, props: Props) -> None:
        guard = props.get("guard", "")
        lists.weigh_destruction(_listed(props, guard))
        lists.seen.unasked.discard(guard)


def refuse_missing_config(before: Props, news: Props) -> None:
    if before and news.get("isUnconfigured"):
        names = listed(sorted(title.partition("/")[2] for title in before))
        raise EventstackError(
            f"Pulumi gave the program no `eventstack:stacks`, `brokers`, `emqx` or `dapr`, so this run would remove "
            f"{names}. Run `eventstack check` to find out why. To remove them, write `eventstack:stacks: {{}}`."
        )


def _listed(props: Props, guard: str) -> Props:
    """Its own list is of the last run that ended well, and the inventory's of the last that began."""
    own, latest = (
        props.get("components") or components_of(props.get("groups", {})),
        lists.seen.inventories.get(guard, {}),
    )
    merged = {title: dict(component) for title, component in (own | latest).items()}
    for title in own.keys() & latest.keys():
        merged[title]["items"] = own[title]["items"] | latest[title]["items"]
    return merged
