"""Pulumi hands a program its whole config in one environment variable, which Linux limits."""

import json
import re
import sys
from typing import Any

from eventstack.model.documents import Document
from eventstack.model.problems import Findings
from eventstack.program.config import PREFIX
from eventstack.program.project import Config, Project

LIMIT = 128 * 1024
_NEAR = 0.9
_SEAL = 16  # the bytes that encryption adds
_ESCAPED_BY_GO = re.compile("[<>&\u2028\u2029]")


def check_size(project: Project, document: Document | None, config: Config, findings: Findings) -> None:
    values = _other_values(project, document) | config.values
    texts = {key: _as_text(_decrypted(value)) for key, value in values.items()}
    size = len(f"PULUMI_CONFIG={_as_go_writes(texts)}\0".encode(errors="replace"))
    if size < LIMIT * _NEAR:
        return
    place = findings.at(max(texts, key=lambda key: len(texts[key])))
    report = place.error if size > LIMIT and sys.platform == "linux" else place.warn
    report(
        f"the config takes {size:,} bytes as Pulumi hands it over, this key the most, "
        f'and over {LIMIT:,} Pulumi on Linux fails with "argument list too long"',
        f"Move what stacks share to `{PREFIX}defaults`, or split the environment.",
    )


def _other_values(project: Project, document: Document | None) -> dict[str, Any]:
    """Those of providers, and of the project's own code."""
    declared, own = ((each and each.data.get("config")) or {} for each in (project.document, document))
    defaults = {
        key: item.get("default", item.get("value")) if isinstance(item, dict) else item
        for key, item in declared.items()
    }
    full = {key if ":" in str(key) else f"{project.name}:{key}": item for key, item in (defaults | own).items()}
    return {key: item for key, item in full.items() if not key.startswith(PREFIX)}


def _decrypted(value: Any) -> Any:
    """A secret stands as text of its length."""
    if isinstance(value, list):
        return [_decrypted(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"secure"}:
        return "x" * (len(str(value["secure"]).rpartition(":")[2].rstrip("=")) * 3 // 4 - _SEAL)
    return {str(key): _decrypted(item) for key, item in value.items()}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else _as_go_writes(value)


def _as_go_writes(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
    return _ESCAPED_BY_GO.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
