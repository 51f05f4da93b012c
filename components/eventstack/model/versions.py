"""Versions, ordered as Go's x/mod/semver orders them, because that is what the operators use."""

import re
from functools import cache

import semver

_SHORT_FORM = re.compile(r"v[0-9]+(\.[0-9]+)?")


@cache
def parse_version(tag: str) -> semver.Version | None:
    """Returns None for a tag that is no version. The `v` is required, and `v2` or `v2.1` takes no suffix."""
    tag = tag.partition("@")[0]
    if not tag.startswith("v"):
        return None
    try:
        return semver.Version.parse(tag[1:], optional_minor_and_patch=bool(_SHORT_FORM.fullmatch(tag)))
    except ValueError:
        return None


def at_least(tag: str, threshold: str) -> bool:
    """A tag that is not a version, such as `latest` or a commit, ranks above every threshold."""
    version, floor = parse_version(tag), parse_version(threshold)
    if floor is None:
        raise ValueError(f"the threshold {threshold!r} is not a version such as v1.2.0")
    return version is None or version >= floor
