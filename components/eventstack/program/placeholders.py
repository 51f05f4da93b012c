"""`{environment}` and `{stack}`: where they are filled in, and where they stay the user's own text."""

import re
from collections.abc import Mapping
from typing import Any, get_origin

from eventstack.model.problems import ConfigPath, Findings
from eventstack.model.sensitive import places_in
from eventstack.model.spec import type_at
from eventstack.stack.spec.stack import StackSpec

_ANYWHERE = re.compile(r"\{(environment)\}")
# `${stack}` and `{{stack}}` belong to a shell or a template.
_IN_A_STACK = re.compile(r"(?<![${])\{(environment|stack)\}")

_BY_VARIABLE = "Set a variable to it in `env`, and write `$(NAME)` here. As `{text: …}`, a variable keeps the braces."
_BY_HAND = "Write the name itself, unless you mean the braces."
_OWN_TEXT = {
    "args": _BY_VARIABLE,
    "command": _BY_VARIABLE,
    "data": "Pass the name in `env`, or if you mean the braces, move the text to `files`.",
    **dict.fromkeys(("objects", "patches", "options", "catalogs"), _BY_HAND),
}
"""The keys whose content another program reads, each with the way out."""


def expand(data: Any, findings: Findings, environment: str, stack: str | None = None) -> Any:
    """Fills in keys and values alike. With `stack`, `data` is that stack's config."""
    text = repr(data)
    if "{environment}" not in text and "{stack}" not in text:
        return data
    pattern, names = _ANYWHERE if stack is None else _IN_A_STACK, {"environment": environment, "stack": stack or ""}

    def fill(value: Any, kind: Any, path: ConfigPath) -> Any:
        if isinstance(value, str):
            filled = pattern.sub(lambda found: names[found[1]], value)
            _warn_of_any(filled, findings.at(*path), "Only the keys of a stack have a `{stack}`.")
            return filled
        if isinstance(value, list):
            return [fill(item, Any, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, Mapping) or (stack and kind is Any and value.keys() == {"text"}):
            return value
        entries = {}
        for key, item in value.items():
            if (name := fill(key, Any, (*path, key))) in entries:
                findings.at(*path, key).error(f"another key is `{name}` too", "Rename one.")
            if stack and _is_own_text(kind, path, key):
                _warn_of_any(item, findings.at(*path, key), _OWN_TEXT[key])
                entries[name] = item
            else:
                entries[name] = fill(item, type_at(kind, key), (*path, key))
        return entries

    return fill(data, StackSpec if stack else Any, ())


def as_written(data: Any, path: ConfigPath, environment: str, stack: str | None = None) -> ConfigPath:
    """As much of the path as the data has, with each key as it was before it was filled in."""
    if not (path and isinstance(data, Mapping)):
        return ()
    filled = (key for key in data if "{" in str(key) and expand(key, Findings(), environment, stack) == path[0])
    key = path[0] if path[0] in data else next(filled, None)
    return () if key is None else (key, *as_written(data[key], path[1:], environment, stack))


def _is_own_text(kind: Any, path: ConfigPath, key: str) -> bool:
    is_users_name = get_origin(kind) is dict or path[-1:] == ("env",)
    return key in _OWN_TEXT and not is_users_name and (key != "data" or path[-2:-1] == ("configs",))


def _warn_of_any(value: Any, findings: Findings, fix: str) -> None:
    for path, text in places_in(value, lambda part: isinstance(part, str)):
        if found := _IN_A_STACK.search(text):
            findings.at(*path).warn(f"`{found[0]}` is not filled in here, and stays as written", fix)
