"""The text of an owner mark: `project/stack`, after `organization:` on a backend that has those.

A component's mark goes on with its title. After a rename, the former marks count as the present one.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from eventstack.model.spec import satisfying

_ORGANIZATION = re.compile("^[^/:]+:")
_PLACEHOLDER = "organization"  # what a file or bucket backend calls its only one
_ENVIRONMENT = re.compile(r"(?:([-\w.]+)[:/])?([-\w.]+)/([-\w.]+)", re.ASCII)

FormerNames = Mapping[str, Sequence[str]]
"""By a present mark without its organization: an environment's former marks, or a component's former titles."""

_declared: dict[str, Sequence[str]] = {}
_recalled: dict[str, Sequence[str]] = {}


def one_or_more(item: Any) -> BeforeValidator:
    """For a `renamedFrom`, where a list tells of several renames."""
    return BeforeValidator(
        lambda value: value if isinstance(value, list | tuple) else [value], json_schema_input_type=item | list[item]
    )


EnvironmentName = Annotated[
    str,
    satisfying(
        _ENVIRONMENT.fullmatch,
        "a Pulumi project and stack",
        "Write it like `platform/staging`, or `acme/platform/staging` for another organization.",
    ),
]
FormerEnvironments = Annotated[tuple[EnvironmentName, ...], one_or_more(EnvironmentName)]


def environment_mark(organization: str | None, project: str, stack: str) -> str:
    return (
        f"{organization}:{project}/{stack}" if organization and organization != _PLACEHOLDER else f"{project}/{stack}"
    )


def former_environment(written: str, organization: str | None) -> str:
    """The mark of an `EnvironmentName`. One that names no organization was in the present one."""
    found = _ENVIRONMENT.fullmatch(written)
    assert found is not None
    return environment_mark(found[1] or organization, found[2], found[3])


def without_organization(mark: str) -> str:
    return _ORGANIZATION.sub("", mark)


def split_mark(mark: str) -> tuple[str, str]:
    """Its environment, and its component's title if it has one."""
    parts = mark.split("/", 2)
    return "/".join(parts[:2]), "".join(parts[2:])


def with_title(mark: str, title: str) -> str:
    """The mark of another component of the same environment."""
    return "/".join(filter(None, (split_mark(mark)[0], title)))


def declare(names: FormerNames) -> None:
    """What this run's config says. It wins over all that the state remembers."""
    _recalled.clear()
    _declared.update(names)


def recall(names: FormerNames) -> None:
    """What the last `up` declared, for a `destroy`, which reads no config and may follow a half-done rename."""
    _recalled.update(names)


def former_names(mark: str) -> Sequence[str]:
    key = without_organization(mark)
    return _declared.get(key) or _recalled.get(key, ())


def marks_of(owner: str) -> list[str]:
    """The present one first."""
    environment, title = split_mark(owner)
    titles = (title, *former_names(owner)) if title else ("",)
    return [with_title(each, name) for each in (environment, *former_names(environment)) for name in titles]


def present_title(title: str) -> str:
    """For a provider, whose process serves one environment."""
    renamed = (split_mark(mark)[1] for mark, names in (_recalled | _declared).items() if title in names)
    return next(renamed, "") or title


def is_same_owner(mark: str | None, owner: str) -> bool:
    """One without an organization may be from any: it is older than they are, or its state has changed backends."""
    return mark is not None and any(_is_same(mark, each) for each in marks_of(owner))


def _is_same(mark: str, other: str) -> bool:
    return mark in (other, without_organization(other)) or without_organization(mark) == other


def rename_hint(mark: str, owner: str) -> str:
    """A sentence for a refusal, after a space, where the other owner may be this one under an earlier name."""
    (environment, title), (ours, our_title) = split_mark(mark), split_mark(owner)
    if not is_same_owner(environment, ours):
        written = environment.replace(":", "/")
        return f" If this environment was called {written} before, set `eventstack:renamedFrom: {written}`."
    (kind, _, name), (our_kind, _, our_name) = title.partition("/"), our_title.partition("/")
    if kind == our_kind == "StackComponent":
        return f" If {our_name} was called {name} before, end its `renamedFrom` with `{name}`."
    return ""
