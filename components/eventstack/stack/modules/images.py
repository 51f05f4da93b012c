"""Parses image names, applies mirrors and chooses pull policies."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from eventstack.model.opaque import Value, concat
from eventstack.model.versions import parse_version

_FIXED_TAG = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+|[0-9a-f]{7}|@sha256:")


class Image(NamedTuple):
    repository: str
    tag: str
    digest: Value

    @property
    def reference(self) -> Value:
        name = f"{self.repository}:{self.tag}" if self.tag else self.repository
        return concat(name, "@", self.digest) if self.digest else name

    @property
    def pull_policy(self) -> str:
        return "IfNotPresent" if self.digest or parse_version(self.tag) is not None else "Always"


def split_image(image: str) -> Image:
    name, _, digest = image.partition("@")
    repository, colon, tag = name.rpartition(":")
    # A colon before the last slash belongs to the registry's port.
    return Image(repository, tag, digest) if colon and "/" not in tag else Image(name, "", digest)


def may_move(tag: str) -> bool:
    """A tag can move unless it holds a full version, a commit or a digest."""
    return not _FIXED_TAG.search(tag)


def full_repository(repository: str) -> str:
    """Adds the registry and the `library/` that Docker lets one leave out."""
    first, slash, rest = repository.partition("/")
    if not (slash and ("." in first or ":" in first or first == "localhost")):
        first, rest = "docker.io", repository
    return f"{first}/library/{rest}" if first == "docker.io" and "/" not in rest else f"{first}/{rest}"


def mirrored(image: Image, mirrors: Mapping[str, str]) -> Image:
    full = full_repository(image.repository)
    matches = [prefix for prefix in mirrors if f"{full}/".startswith(f"{prefix}/")]
    if not matches:
        return image
    longest = max(matches, key=len)
    return image._replace(repository=mirrors[longest] + full.removeprefix(longest))
