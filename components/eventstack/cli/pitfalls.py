"""Mistakes that only the file shows: Pulumi ignores or rewrites them before the program sees the config."""

import difflib
import re
from collections.abc import Iterator

import yaml

from eventstack.cli.project import PREFIX, Config
from eventstack.core.documents import Document
from eventstack.core.problems import ConfigPath, Findings, did_you_mean

_FILE_KEYS = ("config", "encryptedkey", "encryptionsalt", "environment", "secretsprovider")
_SECTIONS = ("allowLoss", "brokers", "dapr", "defaults", "emqx", "secrets", "stacks")
_REWRITTEN = {
    "a timestamp": re.compile(
        r"\d{4}-\d\d?-\d\d?([Tt]\d\d?:\d\d?:\d\d?(\.\d+)?(Z|[-+]\d\d:\d\d)| \d\d?:\d\d?:[\d.]+)?"
    ),
    "a number": re.compile(r"[-+]?0([oO][0-7_]+|[bB][01_]+|X[0-9a-fA-F_]+)"),
}


def find_pitfalls(config: Config, document: Document | None, findings: Findings) -> None:
    if document:
        for key in (str(key) for key in document.data if key not in _FILE_KEYS):
            _check_outside_config(key, findings.at(key))
        for key in map(str, document.data.get("config") or ()):
            _check_namespace(key, config, findings.at(key))
    for key in config.values:
        origin = config.origins[key]
        for path, text in _plain_scalars(_node_at(origin.document.node, origin.path), (key,), set()):
            if path[-1] == "optStartTime":
                continue  # it takes a time in the form that Pulumi gives it
            for kind in (kind for kind, pattern in _REWRITTEN.items() if pattern.fullmatch(text)):
                findings.at(*path).error(f"Pulumi reads this as {kind}, and changes its text", "Put it in quotes.")


def _check_outside_config(key: str, findings: Findings) -> None:
    if ":" in key:
        findings.error("Pulumi ignores a key outside `config`", "Indent it under `config:`.")
    elif key in _SECTIONS:
        findings.error("Pulumi ignores a key outside `config`", f"Write it as `{PREFIX}{key}`, under `config:`.")
    elif guess := did_you_mean(key, _FILE_KEYS):
        findings.error("Pulumi ignores this key", guess)


def _check_namespace(key: str, config: Config, findings: Findings) -> None:
    namespace, _, name = key.rpartition(":")
    if name not in _SECTIONS or PREFIX + name in config.values:
        return
    is_typo = bool(difflib.get_close_matches(f"{namespace.lower()}:", [PREFIX], cutoff=0.8))
    # Beside Eventstack's keys, one of this name may well be for the project's own code.
    report = findings.error if is_typo or not config.values else findings.warn
    report("Eventstack does not read this key", f"Did you mean `{PREFIX}{name}`?")


def _node_at(node: yaml.Node, path: ConfigPath) -> yaml.Node | None:
    if not path:
        return node
    entries = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((_node_at(value, path[1:]) for key, value in entries if key.value == path[0]), None)


def _plain_scalars(node: yaml.Node | None, path: ConfigPath, seen: set[int]) -> Iterator[tuple[ConfigPath, str]]:
    if node is None or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _plain_scalars(value, (*path, str(key.value)), seen)
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _plain_scalars(item, (*path, index), seen)
    elif isinstance(node, yaml.ScalarNode) and not node.style:
        yield path, node.value
