"""Tells which topics a stack may have."""

from typing import Any

from eventstack.stack.names import as_names, possible_topics
from eventstack.stack.spec.stack import StackSpec


def topics_of(name: str, spec: StackSpec, names: Any) -> tuple[str, list[str]] | None:
    return possible_topics(as_names(name, spec, names), spec)
