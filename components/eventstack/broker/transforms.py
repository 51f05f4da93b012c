"""NATS' rules for the `dest` of a subject transform."""

import re
from collections.abc import Iterator

from eventstack.broker.fields import Config
from eventstack.model.problems import choose_from

_NUMBER = r" *[+-]?[0-9]+ *"
_STAR = rf"(?P<stars>{_NUMBER})"  # counts the `*`s of `src` from 1
_CUTS = ("left", "right", "splitFromLeft", "splitFromRight", "sliceFromLeft", "sliceFromRight")
_FUNCTIONS = {
    "wildcard": (_STAR, "1"),
    "partition": (rf"{_NUMBER}(?P<stars>(,{_NUMBER})*)", "10,1"),
    "random": (rf"{_NUMBER}(?P<stars>)", "10"),
    "split": (rf"{_STAR},\s*[^ ,]*", "1,-"),
    **dict.fromkeys(_CUTS, (rf"{_STAR},{_NUMBER}", "1,3")),
}
"""The pattern of each one's arguments, and an example."""
_SPELLINGS = {
    name: re.sub("^.|[A-Z]", lambda first: f"[{first[0].lower()}{first[0].upper()}]", name) for name in _FUNCTIONS
}


def transform_mistakes(transform: Config) -> Iterator[tuple[str, str]]:
    """Each with its fix. Only under `extra` can either key be missing."""
    if not (dest := transform.get("dest")):
        return
    source, tokens = (transform.get("src") or ">").split("."), dest.split(".")
    if not all(tokens) or ">" in tokens[:-1]:
        yield f"the `dest` {dest!r} is not a valid subject", "Join words with dots, and put `>` only at the end."
    elif "*" in tokens:
        yield "a `dest` cannot have a `*`", "Write `{{wildcard(1)}}` for what the first `*` of `src` matched."
    elif (source[-1] == ">") != (tokens[-1] == ">"):
        yield "only one of `src` and `dest` ends in `>`", "End both in it, or neither."
    for token in tokens:
        if mistake := _token_mistake(token, source):
            yield mistake


def _token_mistake(token: str, source: list[str]) -> tuple[str, str] | None:
    if re.fullmatch(r"\$[+-]?[0-9]+", token):
        name, arguments = "wildcard", token[1:]
    elif call := re.fullmatch(r"\{\{\s*(\w*)\s*(?:\((.*)\)|.+?)\s*\}\}", token):
        name = next((known for known, pattern in _SPELLINGS.items() if re.fullmatch(pattern, call[1])), "")
        if not name:
            return f"`{token}` is not a function of NATS", choose_from(call[1], _FUNCTIONS)
        arguments = call[2] or ""
    else:
        return (f"{token!r} in `dest` has a space", "Remove it.") if re.search(r"\s", token) else None
    pattern, example = _FUNCTIONS[name]
    if (parsed := re.fullmatch(pattern, arguments)) is None:
        return f"`{token}` has the wrong arguments", f"Write it like `{{{{{name}({example})}}}}`."
    wanted = max(map(int, re.findall(_NUMBER, parsed["stars"])), default=0)
    has_wildcard = "*" in source or source[-1] == ">"
    if wanted > source.count("*") if has_wildcard else name not in ("partition", "random"):
        return f"`{token}` refers to a `*` that `src` does not have", "Count the `*`s of `src` from 1."
    return None
