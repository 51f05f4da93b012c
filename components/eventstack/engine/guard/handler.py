"""Asks once more after everything is made and before anything is deleted, and as the first step of `destroy`."""

from pulumi import dynamic

from eventstack.engine.guard import lists
from eventstack.engine.guard.format_1 import components_of
from eventstack.engine.guard.packing import as_given, unpacked
from eventstack.engine.guard.renames import under_present_titles, warn_if_done
from eventstack.engine.provider import Handler, Props
from eventstack.guard import consent
from eventstack.model.problems import EventstackError
from eventstack.model.wording import listed


class GuardHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        given, olds, news = news, unpacked(olds), unpacked(news)
        before, elsewhere = _listed(olds, news["guard"])
        refuse_missing_config(before, news)
        components = lists.with_addresses(before, news["components"])
        if lists.seen.inventories.get(news["guard"]):
            # The inventory has seen to what stays, and by now that is as the new list has it.
            before = _leaving(before, components)
        lists.weigh(before, components)
        warn_if_done(olds.get("components", {}), components)
        if elsewhere:
            lists.weigh(_leaving(elsewhere, components), components)
        consent.current.settle(is_last=True)
        return {"guard": news["guard"], "components": as_given(components, given)}

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=unpacked(olds) != unpacked(news) or bool(lists.seen.removals))

    def create(self, props: Props) -> tuple[str, Props]:
        """What was just found empty goes now. Pulumi would get to it only after its readers' pods are gone."""
        lists.seen.remove()
        return "guard", props

    def delete(self, props: Props) -> None:
        guard = props.get("guard", "")
        lists.weigh_destruction(*_listed(unpacked(props), guard))
        lists.seen.unasked.discard(guard)


def refuse_missing_config(before: Props, news: Props) -> None:
    if before and news.get("isUnconfigured"):
        names = listed(sorted(title.partition("/")[2] for title in before))
        raise EventstackError(
            f"Pulumi gave the program no `eventstack:stacks`, `brokers`, `emqx` or `dapr`, so this run would remove "
            f"{names}. Run `eventstack check` to find out why. To remove them, write `eventstack:stacks: {{}}`."
        )


def _listed(props: Props, guard: str) -> tuple[Props, Props]:
    """Its own list is of the last run that ended well, and the inventory's of the last that began.

    What only its own has is listed apart if a run in between changed the address, since it never was at the new one.
    """
    own = under_present_titles(props.get("components") or components_of(props.get("groups", {})))
    latest = lists.seen.inventories.get(guard, {})
    merged, elsewhere = own | latest, Props()
    for title in own.keys() & latest.keys():
        addresses = latest[title].get("addresses", {})
        if any(addresses.get(kind, then) != then for kind, then in own[title].get("addresses", {}).items()):
            elsewhere |= _leaving({title: own[title]}, latest)
        else:
            merged[title] = latest[title] | {"items": own[title]["items"] | latest[title]["items"]}
    return merged, elsewhere


def _leaving(olds: Props, news: Props) -> Props:
    """The old list, less the items that the new one has."""
    staying = {title: component["items"] for title, component in news.items()}
    return {
        title: old | {"items": {key: item for key, item in old["items"].items() if key not in staying.get(title, ())}}
        for title, old in olds.items()
    }
