"""The operator's objects in, an environment's config out."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from eventstack.core.documents import Document
from eventstack.core.problems import did_you_mean
from eventstack.formance.operator.kinds import Dependent
from eventstack.formance.operator.leftovers import report_leftovers
from eventstack.formance.operator.objects import Resource, read_resources
from eventstack.formance.operator.report import Report
from eventstack.formance.operator.settings import Setting, Settings
from eventstack.formance.operator.source import Config, Source, Vault
from eventstack.formance.operator.stack import stack_config

_NEVER_DEFAULTS = ("modules", "consumers", "objects", "patches", "disabled", "host")
_ONE_LINE = 84


@dataclass(frozen=True)
class Imported:
    config: Config
    """What stands under `config:`."""
    secrets: dict[str, str] = field(repr=False)
    notes: list[str]

    @property
    def text(self) -> str:
        return yaml.dump({"config": self.config}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


def convert(
    documents: Iterable[Document],
    *,
    skips: Iterable[str] = (),
    references: Literal["env", "config"] = "env",
    secret_namespace: str | None = None,
) -> Imported:
    """Raises an EventstackError that lists all that cannot be imported."""
    report, vault = Report(frozenset(skips)), Vault(references)
    resources = read_resources(documents, report)
    stacks = {each.name: each for each in sorted(resources, key=lambda each: each.name) if each.kind == "Stack"}
    by_stack: dict[str | None, list[Resource]] = defaultdict(list)
    for each in resources:
        by_stack[each.spec.stack if isinstance(each.spec, Dependent) else None].append(each)
    if not stacks:
        report.raise_errors()
        report.error("input", "there is no Stack", "Give the Stack with its Settings, Versions and modules.")
    for name in sorted(filter(None, by_stack.keys() - stacks.keys())) if stacks else ():
        if not report.is_skipped(f"the objects of the stack {name}", [f"Stack/{name}"]):
            guess = did_you_mean(name, stacks)
            cause = f"its Stack `{name}` is not in the input" + (f" ({guess})" if guess else "")
            report.gap(by_stack[name][0].place, cause, f"Stack/{name}")
    settings = [Setting(each) for each in resources if each.kind == "Settings"]
    common = [each for each in by_stack[None] if each.kind not in ("Stack", "Settings")]
    configs = {}
    for name, stack in stacks.items():
        own = Settings(name, settings, report)
        configs[name] = stack_config(Source(stack, by_stack[name] + common, own, vault, report, secret_namespace))
    report_leftovers(settings, stacks, report)
    report.raise_errors()
    report.note_idle_skips()
    secrets = {name: value for name, value in vault.values.items() if value is not None}
    return Imported(_with_defaults(configs), secrets, list(report.notes))


def _with_defaults(stacks: dict[str, Config]) -> Config:
    first, *others = stacks.values()
    defaults = {
        key: value
        for key, value in first.items()
        if others and key not in _NEVER_DEFAULTS and all(other.get(key) == value for other in others)
    }
    own = {name: {key: value for key, value in each.items() if key not in defaults} for name, each in stacks.items()}
    return ({"eventstack:defaults": defaults} if defaults else {}) | {"eventstack:stacks": own}


class _Dumper(yaml.SafeDumper):
    """Writes a short mapping or list of plain values on one line."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _fits_a_line(data: Any) -> bool:
    values = data.values() if isinstance(data, dict) else data
    return len(json.dumps(data)) <= _ONE_LINE and not any(isinstance(value, dict) for value in values)


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    # Pulumi reads more spellings as numbers than PyYAML would quote, such as 1e3 and 0o7.
    may_be_a_number = re.fullmatch(r"[-+.0-9][-+._0-9a-fA-FxXoO]*", text)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if may_be_a_number else None)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(
    dict, lambda self, data: self.represent_mapping("tag:yaml.org,2002:map", data, _fits_a_line(data))
)
_Dumper.add_representer(
    list, lambda self, data: self.represent_sequence("tag:yaml.org,2002:seq", data, _fits_a_line(data))
)
