"""Implements NATS' rules for names and subjects."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from eventstack.model.problems import InvalidError

_MAX_NAME_BYTES = 255
_MAX_SUBJECT_BYTES = 1024  # The server drops a client whose protocol line passes 4 KiB.


def overlap(one: str, other: str) -> bool:
    """Tells whether some subject matches both."""
    first, second = one.split("."), other.split(".")
    for left, right in zip(first, second, strict=False):
        if ">" in (left, right):
            return True
        if left != right and "*" not in (left, right):
            return False
    return len(first) == len(second)


def covers(wide: str, narrow: str) -> bool:
    """Tells whether every subject that matches `narrow` matches `wide`."""
    first, second = wide.split("."), narrow.split(".")
    for left, right in zip(first, second, strict=False):
        if left == ">":
            return True
        if right == ">" or left not in ("*", right):
            return False
    return len(first) == len(second)


def matches_filters(filters: Iterable[str], subject: str) -> bool:
    """A consumer without filters takes everything."""
    return any(covers(wide, subject) for wide in tuple(filters) or (">",))


def filters_overlap(one: Sequence[str], other: Sequence[str]) -> bool:
    return any(overlap(left, right) for left in one or (">",) for right in other or (">",))


def common_wildcard(subjects: Sequence[str]) -> str:
    """Returns the narrowest subject that covers them all."""
    split = [subject.split(".") for subject in subjects]
    tokens: list[str] = []
    for column in zip(*split, strict=False):
        if ">" in column:
            return ".".join([*tokens, ">"])
        tokens.append(column[0] if len(set(column)) == 1 else "*")
    return ".".join(tokens if len(set(map(len, split))) == 1 else [*tokens[:-1], ">"])


def union(subjects: Sequence[str], further: Iterable[str]) -> list[str]:
    """Returns subjects that cover both lists. NATS takes no two that overlap, so those become one wildcard."""
    joined = list(subjects)
    for subject in further:
        if not any(covers(each, subject) for each in joined):
            wide = subject
            while overlapping := [each for each in joined if overlap(each, wide)]:
                joined = [each for each in joined if each not in overlapping]
                wide = common_wildcard([wide, *overlapping])
            joined.append(wide)
    return joined


def uncovered(subjects: Iterable[str], by: Sequence[str]) -> list[str]:
    return [subject for subject in subjects if not any(covers(wide, subject) for wide in by)]


class Overlap(NamedTuple):
    holder: str
    subject: str


class SubjectIndex:
    """Finds overlaps among the subjects of many holders, such as streams, without comparing every pair."""

    def __init__(self) -> None:
        self._children: dict[str, SubjectIndex] = defaultdict(SubjectIndex)
        self._entries: dict[str, str] = {}

    def add(self, holder: str, subject: str) -> Overlap | None:
        """Adds the subject, and returns another holder's subject that overlaps it."""
        tokens = subject.split(".")
        entries = (entry for node in self._overlapping(tokens) for entry in node._entries.items())
        found = next((Overlap(*entry) for entry in entries if entry[0] != holder), None)
        node = self
        for token in tokens:
            node = node._children[token]
        node._entries[holder] = subject
        return found

    def holders_of(self, subject: str) -> set[str]:
        """Returns the holders that have a subject which overlaps this one."""
        return {holder for node in self._overlapping(subject.split(".")) for holder in node._entries}

    def _overlapping(self, tokens: list[str]) -> Iterator["SubjectIndex"]:
        nodes = [self]
        for token in tokens:
            yield from _children(nodes, (">",))
            nodes = _children(nodes, None if token in ("*", ">") else (token, "*"))
        while nodes:
            yield from nodes
            nodes = _children(nodes, None) if tokens[-1] == ">" else []


def _children(nodes: list[SubjectIndex], tokens: tuple[str, ...] | None) -> list[SubjectIndex]:
    """Returns the children under these tokens, or all of them."""
    return [node._children[key] for node in nodes for key in tokens or node._children if key in node._children]


def check_name(name: str) -> str:
    if not re.fullmatch(r"[^\s.*>/\\]+", name) or not name.isprintable() or len(name.encode()) > _MAX_NAME_BYTES:
        raise InvalidError(
            f"{name[:80]!r} is not a valid name in NATS",
            f"Use up to {_MAX_NAME_BYTES} bytes, with no space and none of . * > / \\",
        )
    return name


def check_subject(subject: str) -> str:
    tokens = subject.split(".")
    if len(subject.encode(errors="replace")) > _MAX_SUBJECT_BYTES:
        raise InvalidError(f"the subject is longer than the limit of {_MAX_SUBJECT_BYTES} bytes", "Shorten it.")
    if not all(tokens) or " " in subject or not subject.isprintable() or ">" in tokens[:-1]:
        raise InvalidError(
            f"{subject!r} is not a valid subject", "Join words with dots, with no space, and put `>` only at the end."
        )
    return subject


def _literal_subject(subject: str) -> str:
    if {"*", ">"} & set(check_subject(subject).split(".")):
        raise InvalidError("this subject cannot have a wildcard", "Replace `*` or `>` with a word.")
    return subject


def _whole_wildcards(subject: str) -> str:
    if any(len(token) > 1 and set(token) & {"*", ">"} for token in check_subject(subject).split(".")):
        raise InvalidError(
            f"in `{subject}` a wildcard is part of a word, where NATS takes it for a letter", "Put it between dots."
        )
    return subject


def _no_placeholders(text: str) -> str:
    if found := re.search(r"\{\w+\}", text):
        raise InvalidError(
            f"`{found[0]}` is not filled in",
            "Only `{stack}` and `{environment}` are, and only in Pulumi's config. In Python, write the name itself.",
        )
    return text


NoPlaceholders = AfterValidator(_no_placeholders)
Name = Annotated[str, AfterValidator(check_name)]
Subject = Annotated[str, AfterValidator(check_subject)]
ModuleSubject = Annotated[str, AfterValidator(_whole_wildcards), NoPlaceholders]
LiteralSubject = Annotated[str, AfterValidator(_literal_subject)]
