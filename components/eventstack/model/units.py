"""Durations and sizes in human units, converted exactly."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import PlainValidator

from eventstack.model.problems import InvalidError
from eventstack.model.spec import wrong_type

SECOND = 10**9
_LARGEST = 2**63 - 1
_NANOSECONDS = {
    "d": 86400 * SECOND,
    "h": 3600 * SECOND,
    "m": 60 * SECOND,
    "s": SECOND,
    "ms": 10**6,
    "us": 1000,
    "ns": 1,
}
_BYTES = {
    **{unit: 1024**power for power, unit in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi"), 1)},
    **{unit: 1000**power for power, unit in enumerate("kMGTP", 1)},
    "": 1,
}
_NUMBER = r"[0-9]{1,19}(?:\.[0-9]{1,9})?"
_DURATION_PART = r"([0-9]{1,99}(?:\.[0-9]{1,99})?)(ms|us|ns|d|h|m|s)"
_DURATION_FIX = "Write it like `30s`, `1h30m` or `7d`."
_SIZE_FIX = "Write it like `512Mi`, `10Gi` or `1G`, as a number of bytes, or as -1 for no limit."


def nanoseconds(duration: str) -> int:
    """Parses Go's syntax, and `d` for 24 hours."""
    if duration != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", duration):
        raise InvalidError("this is not a duration", _DURATION_FIX)
    total = int(sum(Decimal(number) * _NANOSECONDS[unit] for number, unit in re.findall(_DURATION_PART, duration)))
    if total > _LARGEST:
        raise InvalidError("this is longer than the limit of 292 years", "Shorten it.")
    return total


def go_duration(duration: str) -> str:
    """Returns the duration as written, unless it has days, which Go does not know."""
    total = nanoseconds(duration)
    return f"{total}ns" if "d" in duration else duration


def format_duration(total: int) -> str:
    unit = next(unit for unit, size in _NANOSECONDS.items() if unit != "d" and total % size == 0)
    return f"{total // _NANOSECONDS[unit]}{unit}" if total else "0"


def byte_count(size: str) -> int:
    """Parses Kubernetes' suffixes, and -1 for no limit."""
    if size == "-1":
        return -1
    match = re.fullmatch(f"({_NUMBER})([A-Za-z]*)", size)
    if not match or match[2] not in _BYTES:
        raise InvalidError("this is not a size", _SIZE_FIX)
    total = Decimal(match[1]) * _BYTES[match[2]]
    if 0 < total < 1 or total > _LARGEST:
        raise InvalidError("this size is out of range", _SIZE_FIX)
    return int(total)


def format_size(total: int) -> str:
    unit = next((unit for unit in ("Pi", "Ti", "Gi", "Mi", "Ki") if total > 0 and total % _BYTES[unit] == 0), "")
    return f"{total // _BYTES[unit]}{unit}"


def _duration(value: Any) -> str:
    if type(value) in (int, float):
        if value:
            raise InvalidError("a duration needs a unit", _DURATION_FIX)
        return "0"
    if not isinstance(value, str):
        raise wrong_type(value, "a duration", _DURATION_FIX)
    nanoseconds(value)
    return value


def _size(value: Any) -> str:
    if type(value) is not int and not isinstance(value, str):
        raise wrong_type(value, "a size", _SIZE_FIX)
    byte_count(str(value))
    return str(value)


Duration = Annotated[str, PlainValidator(_duration, json_schema_input_type=str | Literal[0])]
Size = Annotated[str, PlainValidator(_size, json_schema_input_type=str | int)]
