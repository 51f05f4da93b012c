"""Config that says less than it seems to: Pulumi ignores or rewrites it, or it leaves out what it names."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from eventstack.model.problems import ConfigPath, Findings, did_you_mean
from eventstack.program.config import DEPLOYING, PREFIX, SECTION_KEYS, Environment, is_unconfigured
from eventstack.program.nulls import idle_nulls
from eventstack.program.project import Config, key_text

_NAMESPACE = PREFIX.removesuffix(":")
_FILE_KEYS = ("config", "encryptedkey", "encryptionsalt", "environment", "secretsprovider")
_SECTIONS = {key.lower(): key for key in SECTION_KEYS}
_REWRITTEN = {
    "a timestamp": re.compile(
        r"\d{4}-\d\d?-\d\d?([Tt]\d\d?:\d\d?:\d\d?(\.\d+)?(Z|[-+]\d\d:\d\d)| \d\d?:\d\d?:[\d.]+)?"
    ),
    "a number": re.compile(r"[-+]?0([oO][0-7_]+|[bB][01_]+|X[0-9a-fA-F_]+)"),
}


class _Written(NamedTuple):
    path: ConfigPath
    key: yaml.Node | None
    value: yaml.Node
    overrides: bool = False
    """It takes the place of an entry that `<<` brought in."""


def find_omissions(
    environment: Environment, others: Mapping[str, Any], files: Config | None, findings: Findings
) -> None:
    """For `check` and the program alike. `others` has the keys that are not Eventstack's."""
    for key, value in others.items():
        _check_namespace(key, value, environment.config, findings.at(key))
    written = {each.path: each for each in _all_written(files)} if files else {}
    for path, is_collection in idle_nulls(environment):
        _report_null(written.get(path), is_collection and not _is_all(path, environment), findings.at(*path))
    for each in written.values():
        if cause := _change_of_key(each.key):
            findings.at(*each.path).error(cause, "Put it in quotes.")
    if files is None:
        return
    for key in map(str, files.document.data if files.document else ()):
        if key.lower().partition(":")[0] == _NAMESPACE:
            fix = "Indent it under `config:`." if ":" in key else f"Write keys like `{PREFIX}stacks`, under `config:`."
            findings.at(key).error("Pulumi ignores a key outside `config`", fix)
    if files.hidden.get(key := f"{PREFIX}defaults"):
        findings.at(key).warn(
            "this takes the place of the defaults in Pulumi.yaml, so none of those applies",
            f"To add to them, rename this key to `{PREFIX}environmentDefaults`.",
        )


def find_pitfalls(files: Config, findings: Findings) -> None:
    """For `check` alone, since a project may mean these as they are."""
    data = files.document.data if files.document else {}
    for key in (str(key) for key in data if key not in _FILE_KEYS):
        _check_outside_config(key, findings.at(key))
    for path, _, node, _ in _all_written(files):
        # `optStartTime` takes a time in the form that Pulumi gives it.
        if (kind := _rewritten_as(node)) and path[-1] != "optStartTime":
            findings.at(*path).error(f"Pulumi reads this as {kind}, and changes its text", "Put it in quotes.")
    is_empty = all(value is None for value in data.values())
    if is_empty and is_unconfigured(files.values):
        findings.error(
            "the file is empty", f"Restore it. To deploy nothing, write `{PREFIX}stacks: {{}}` under `config`."
        )
    elif is_empty:
        findings.warn("the file is empty, so only Pulumi.yaml applies", "If that is meant, write `config: {}`.")
    elif is_unconfigured(files.values) and not files.imports_environments:
        findings.warn(f"there is no `{PREFIX}stacks` under `config`, so this environment deploys nothing")


def _check_outside_config(key: str, findings: Findings) -> None:
    if ":" in key:
        findings.error("Pulumi ignores a key outside `config`", "Indent it under `config:`.")
    elif section := _SECTIONS.get(key.lower()):
        findings.error("Pulumi ignores a key outside `config`", f"Write it as `{PREFIX}{section}`, under `config:`.")
    elif guess := did_you_mean(key, _FILE_KEYS):
        findings.error("Pulumi ignores this key", guess)


def _check_namespace(key: str, value: Any, ours: Mapping[str, Any], findings: Findings) -> None:
    namespace, _, name = key.lower().rpartition(":")
    cause = "Eventstack does not read this key"
    if name == _NAMESPACE and isinstance(value, Mapping):
        nested = value["value"] if isinstance(value.get("value"), Mapping) else value  # as in Pulumi.yaml
        for inner in filter(None, (_SECTIONS.get(str(each).lower()) for each in nested)):
            findings.error(f"{cause}, nor the `{inner}` under it", f"Write `{PREFIX}{inner}` as one key.")
    elif namespace == _NAMESPACE:
        findings.error(f"{cause}: letter case counts", f"Did you mean `{PREFIX}{_SECTIONS.get(name, name)}`?")
    elif (section := _SECTIONS.get(re.sub(rf"^{_NAMESPACE}[-_./]", "", name))) and PREFIX + section not in ours:
        # A project's own name may begin with ours, and a key of this name may well be for its own code.
        is_typo = name != section.lower() or difflib.get_close_matches(namespace, [_NAMESPACE], cutoff=0.85)
        report = findings.error if is_typo or (section in DEPLOYING and is_unconfigured(ours)) else findings.warn
        report(cause, f"Did you mean `{PREFIX}{section}`?")


def _is_all(path: ConfigPath, environment: Environment) -> bool:
    """Whether this is the section that was to say what the environment holds."""
    return len(path) == 1 and str(path[0]).removeprefix(PREFIX) in DEPLOYING and is_unconfigured(environment.config)


def _report_null(written: _Written | None, is_harmless: bool, findings: Findings) -> None:
    fix = "Give it a value, such as `{}` for the defaults, or delete it."
    if written and written.overrides:
        return
    if written is None or written.value.value:
        findings.warn("this `null` has nothing to remove, so the key counts as left out", fix)
    else:
        report = findings.warn if is_harmless else findings.error
        report("this key has no value, so it counts as left out", fix)


def _change_of_key(key: yaml.Node | None) -> str | None:
    if not isinstance(key, yaml.ScalarNode):
        return None
    read = key.value if key.tag.endswith(":str") else key_text(yaml.constructor.SafeConstructor().construct_object(key))
    if read != key.value:
        return f"Pulumi changes this key to `{read}`"
    kind = _rewritten_as(key)
    return kind and f"Pulumi reads this key as {kind}, and changes its text"


def _rewritten_as(node: yaml.Node) -> str | None:
    if not isinstance(node, yaml.ScalarNode) or node.style:
        return None
    return next((kind for kind, pattern in _REWRITTEN.items() if pattern.fullmatch(node.value)), None)


def _all_written(files: Config) -> Iterator[_Written]:
    for key in files.values:
        document, path = files.origins[key]
        node = document.node
        for part in path:
            node = {name.value: value for name, value in node.value}[part]
        yield from _descend(_Written((key,), None, node))


def _descend(written: _Written) -> Iterator[_Written]:
    yield written
    if isinstance(written.value, yaml.MappingNode):
        seen = set()
        for key, value in written.value.value:
            yield from _descend(_Written((*written.path, str(key.value)), key, value, str(key.value) in seen))
            seen.add(str(key.value))
    elif isinstance(written.value, yaml.SequenceNode):
        for index, item in enumerate(written.value.value):
            yield from _descend(_Written((*written.path, index), None, item))
