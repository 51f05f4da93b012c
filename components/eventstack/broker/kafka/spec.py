"""Defines the config of a topic, and turns it into Kafka's own settings."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, StrictBool, model_validator
from pydantic.alias_generators import to_camel

from eventstack.broker.nats.settings import Adopt
from eventstack.broker.nats.subjects import NoPlaceholders
from eventstack.model.problems import InvalidError
from eventstack.model.spec import Spec, satisfying, wrong_type
from eventstack.model.units import Size, byte_count, format_duration, format_size, nanoseconds

REGISTRY = "eventstack-owners"
"""This compacted topic holds the owner marks."""
RETENTION, RETENTION_BYTES, POLICY = "retention.ms", "retention.bytes", "cleanup.policy"
NAME_FIX = "Use up to 249 letters, digits, `.`, `_` and `-`."
UNMANAGED_FIX = "To only set the pods' variables, set `manage: false` on the broker."

_FOREVER = "forever"
_NANOSECONDS_PER_MS = 10**6
_KEYS = {RETENTION: "retention", RETENTION_BYTES: "retentionBytes", POLICY: "compact"}
_ADOPT = "`true` takes over one that has no owner; `project/stack` takes it from that Pulumi stack."


def is_valid_name(name: str) -> bool:
    return bool(re.fullmatch(r"[-a-zA-Z0-9._]{1,249}", name)) and name not in (".", "..")


def collision_key(topic: str) -> str:
    """Kafka takes no two topics whose names differ only in `.` and `_`."""
    return topic.replace(".", "_")


def _retention(value: Any) -> str:
    fix = f"Write it like `7d`, or `{_FOREVER}`."
    if not isinstance(value, str):
        raise wrong_type(value, "a duration with a unit", fix)
    if value != _FOREVER and nanoseconds(value) < _NANOSECONDS_PER_MS:
        raise InvalidError("Kafka would drop every record at once", fix)
    return value


def _setting(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise wrong_type(value, "text", "Write a single value.")
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str) and abs(value) > 2**53:
        raise InvalidError("Pulumi rounds a number that is this large", "Put it in quotes.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _setting_names(settings: dict[str, str]) -> dict[str, str]:
    for key in settings:
        if not re.fullmatch(r"[a-zA-Z][-\w.]*", key, re.ASCII):
            raise InvalidError(f"{key[:80]!r} is not the name of a setting", "Write it like `segment.ms`.")
    return settings


TopicName = Annotated[str, NoPlaceholders, satisfying(is_valid_name, "a topic's name", NAME_FIX)]
GroupName = Annotated[str, NoPlaceholders, satisfying(is_valid_name, "a consumer's name", NAME_FIX)]
_Retention = Annotated[str, PlainValidator(_retention, json_schema_input_type=str)]
_Setting = Annotated[str, PlainValidator(_setting, json_schema_input_type=str | float | bool)]


class GroupSpec(Spec):
    deliver_policy: Literal["all", "new"] | None = Field(default=None, description="Where a new group starts.")
    adopt: Adopt = Field(default=False, description=_ADOPT)


class TopicSpec(Spec):
    partitions: Annotated[int, Field(strict=True, ge=1, le=10_000)] | None = Field(
        default=None, description="By default 1 for a new topic. Fewer than it has replaces it."
    )
    replicas: Annotated[int, Field(strict=True, ge=1, le=32_767)] | None = Field(
        default=None, description="Copies of each partition. By default the cluster's setting."
    )
    retention: _Retention | None = Field(
        default=None, description="How long a record is kept, such as `7d` or `forever`. By default the cluster's."
    )
    retention_bytes: Size | None = Field(default=None, description="The most that each partition holds.")
    compact: StrictBool | None = Field(
        default=None, description="Keeps the last record of each key, for ever unless a retention is set too."
    )
    extra: Annotated[dict[str, _Setting], AfterValidator(_setting_names)] = Field(
        default={}, description="Further settings, with Kafka's own names and units."
    )
    keep_on_delete: StrictBool = Field(default=False, description="Leaves the topic on Kafka when it is removed.")
    adopt: Adopt = Field(default=False, description=_ADOPT)
    external: StrictBool = Field(default=False, description="Someone else owns it. Only its readers are managed.")
    consumers: dict[GroupName, GroupSpec] = Field(default={}, description="Groups of programs that run elsewhere.")

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if self.external and (keys := sorted(self.model_fields_set - {"external", "consumers"})):
            cause = f"an external topic is not ours to set `{to_camel(keys[0])}` on"
            raise InvalidError(cause, "Remove that, or `external`.")
        if twice := sorted(self.extra.keys() & self._named_settings().keys()):
            raise InvalidError(f"`{_KEYS[twice[0]]}` and `extra` both set `{twice[0]}`", "Keep one.")
        return self

    @property
    def settings(self) -> dict[str, str]:
        """Returns what is declared, under Kafka's names."""
        return dict(sorted((self._named_settings() | self.extra).items()))

    def _named_settings(self) -> dict[str, str]:
        settings = {}
        if self.retention is not None:
            is_endless = self.retention == _FOREVER
            settings[RETENTION] = str(-1 if is_endless else nanoseconds(self.retention) // _NANOSECONDS_PER_MS)
        if self.retention_bytes is not None:
            settings[RETENTION_BYTES] = str(byte_count(self.retention_bytes))
        if self.compact:
            # Beside a size alone, the cluster's default age would drop records too.
            has_limit = any(value != "-1" for value in settings.values())
            if has_limit and RETENTION not in self.extra:
                settings.setdefault(RETENTION, "-1")
            settings[POLICY] = "compact,delete" if has_limit else "compact"
        elif self.compact is not None:
            settings[POLICY] = "delete"
        return settings


def in_config_terms(key: str, value: str) -> tuple[str, str]:
    """Returns one of Kafka's settings with the name and the unit that users know."""
    if key not in (RETENTION, RETENTION_BYTES) or not re.fullmatch(r"-1|[0-9]+", value):
        return key, value
    if key == RETENTION_BYTES:
        return _KEYS[key], format_size(int(value))
    days, rest = divmod(int(value), 86_400_000)
    if days > 0 and not rest:
        return _KEYS[key], f"{days}d"
    return _KEYS[key], _FOREVER if value == "-1" else format_duration(int(value) * _NANOSECONDS_PER_MS)
