"""Refuses a loss before the run has changed anything."""

from pulumi import dynamic

from eventstack.engine.guard import lists
from eventstack.engine.guard.handler import refuse_missing_config
from eventstack.engine.guard.packing import as_given, unpacked
from eventstack.engine.guard.renames import under_present_titles, warn_of_unknown_names
from eventstack.engine.provider import Handler, Props
from eventstack.guard import consent
from eventstack.model import owner
from eventstack.model.adoption import HANDED_BACK, handed_back_error


class InventoryHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        given, olds, news = news, unpacked(olds), unpacked(news)
        before = lists.seen.inventories[news["guard"]] = under_present_titles(olds.get("components", {}))
        lists.seen.unasked -= {news["guard"], olds.get("guard")}  # a component's own is renamed with it
        warn_of_unknown_names(before, news)
        refuse_missing_config(before, news)
        _refuse_handed_back(olds.get(HANDED_BACK, {}), news["components"])
        components = lists.with_addresses(before, news["components"])
        lists.weigh(before, components, is_patient=True)
        consent.current.settle()
        components = as_given(components, given)
        return {key: news[key] for key in ("guard", "renames") if key in news} | {"components": components}

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return super().diff(unpacked(olds), unpacked(news))

    def create(self, props: Props) -> tuple[str, Props]:
        return "inventory", props

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """`destroy` checks nothing, but its refresh comes by here before anything is deleted."""
        owner.recall(props.get("renames", {}))
        components = lists.seen.inventories[props["guard"]] = unpacked(props)["components"]
        lists.seen.unasked.add(props["guard"])
        lists.learn_names(components)
        return dynamic.ReadResult(id_, props)


def _refuse_handed_back(held: Props, components: Props) -> None:
    """Or the next deploy would take it all again. The hold ends with the first run that no longer lists it."""
    for title, keys in under_present_titles(held).items():
        if title in components and not components[title]["items"].keys().isdisjoint(keys):
            raise handed_back_error(title)
