"""Warnings from providers, and the structured form in which `eventstack review` receives what a run reports."""

import json
import logging
import os
from contextlib import suppress
from typing import Any, NamedTuple

STRUCTURED_VARIABLE = "EVENTSTACK_STRUCTURED_DIAGNOSTICS"
"""A command sets this for the Pulumi run whose events it reads."""
_MARKER = '{"eventstack": '

log = logging.getLogger("eventstack")
"""In a provider process, each distinct message goes to Pulumi's engine once."""


class Record(NamedTuple):
    subject: str
    """What it reports, such as `loss`."""
    data: dict[str, Any]


def warn(text: str) -> None:
    log.warning("%s", text)


def wants_records() -> bool:
    return STRUCTURED_VARIABLE in os.environ


def message(text: str, record: Record) -> str:
    """Returns what to log: the text for a person, or the record if a command reads the run."""
    return json.dumps({"eventstack": record.subject, "data": record.data}) if wants_records() else text


def read_record(logged: str) -> Record | None:
    """Returns None for an ordinary message."""
    if logged.startswith(_MARKER):
        with suppress(ValueError, KeyError):  # Pulumi writes `[secret]` over any text that equals a secret.
            decoded = json.loads(logged)
            return Record(decoded["eventstack"], decoded["data"])
    return None
