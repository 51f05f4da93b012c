"""The result of an import, and how it is printed."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

Config = dict[str, Any]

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


class _Dumper(yaml.SafeDumper):
    """Writes a short mapping or list of plain values on one line."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _fits_a_line(data: Any) -> bool:
    values = data.values() if isinstance(data, dict) else data
    line = json.dumps(data)
    return len(line) <= _ONE_LINE and "\\n" not in line and not any(isinstance(value, dict) for value in values)


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    # Pulumi reads more spellings as numbers than PyYAML would quote, such as 1e3 and 0o7.
    may_be_a_number = re.fullmatch(r"[-+.0-9][-+._0-9a-fA-FxXoO]*", text)
    style = '"' if may_be_a_number else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(
    dict, lambda self, data: self.represent_mapping("tag:yaml.org,2002:map", data, _fits_a_line(data))
)
_Dumper.add_representer(
    list, lambda self, data: self.represent_sequence("tag:yaml.org,2002:seq", data, _fits_a_line(data))
)
