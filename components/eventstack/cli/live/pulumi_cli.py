"""Asks the Pulumi CLI for what only it can decrypt."""

from pathlib import Path
from typing import Any

from eventstack.core.pulumi_cli import pulumi_json


def ask_pulumi(folder: Path, stack: str | None, purpose: str, *arguments: str) -> Any:
    return pulumi_json(folder, stack, purpose, *arguments, "--show-secrets")
