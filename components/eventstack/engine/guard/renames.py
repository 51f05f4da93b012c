"""What a rename means for the guard's lists."""

from eventstack.engine.guard.inventory.kind import environments_in
from eventstack.engine.provider import Props
from eventstack.guard.consent import warn_once
from eventstack.model.owner import former_names, present_title, split_mark
from eventstack.model.wording import listed


def under_present_titles(components: Props) -> Props:
    """A former name beside the present one was another component's, which is being removed."""
    return {title if (now := present_title(title)) in components else now: each for title, each in components.items()}


def warn_of_unknown_names(before: Props, news: Props) -> None:
    """A misspelt name would start a stack afresh, and no loss tells of a database that is left behind."""
    gone = [_name(title) for title in before.keys() - news["components"].keys() if title.startswith("StackComponent/")]
    for mark, former in news.get("renames", {}).items() if gone else ():
        if (title := split_mark(mark)[1]) and title not in before:
            warn_once(
                f"{_name(title)} starts with no data, because no stack was called {listed(list(map(_name, former)))}. "
                f"This run removes {listed(sorted(gone))}: if that is the one, correct `renamedFrom`."
            )


def warn_if_done(olds: Props, news: Props) -> None:
    """`olds` is the list of the last run that ended well."""
    for owner in environments_in(olds) & environments_in(news):
        if former := former_names(owner):
            warn_once(
                f"`eventstack:renamedFrom` has done its work. Remove it, or this environment takes whatever "
                f"{listed(former)} makes under its names."
            )


def _name(title: str) -> str:
    return title.partition("/")[2]
