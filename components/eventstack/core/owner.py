"""The text of an owner mark: `project/stack`, after `organization:` on a backend that has those."""

import re

_ORGANIZATION = re.compile("^[^/:]+:")
_PLACEHOLDER = "organization"  # what a file or bucket backend calls its only one


def environment_mark(organization: str | None, project: str, stack: str) -> str:
    return (
        f"{organization}:{project}/{stack}" if organization and organization != _PLACEHOLDER else f"{project}/{stack}"
    )


def without_organization(mark: str) -> str:
    return _ORGANIZATION.sub("", mark)


def is_same_owner(mark: str | None, owner: str) -> bool:
    """One without an organization may be from any: it is older than they are, or its state has changed backends."""
    return mark is not None and (mark in (owner, without_organization(owner)) or without_organization(mark) == owner)
