"""The operator's rules for Settings: which one wins, how its value is written, and which keys can be imported."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_camel

from eventstack.importer.formance.objects import OperatorObject
from eventstack.importer.output import ImportLog

_KEY_PART = re.compile(r'((?:"[^"]*"|[^."])*)(?:\.|$)')
_PAIR = re.compile(r'([^=,"]+)=(?:"([^"]*)"|([^,"][^,]*|))(?:,\s*|\Z)')


_CONTAINER_KEYS = ("env-vars", "run-as", "resource-requirements.limits", "resource-requirements.requests")
_KEYS_BY_PREFIX = {
    "auth": ("*.check-scopes", "issuers"),
    "aws": ("service-account",),
    "broker": ("dsn",),
    "caddy": ("image",),
    "deployments.*": (
        *(f"{kind}.*.{name}" for kind in ("containers", "init-containers") for name in _CONTAINER_KEYS),
        "pod-disruption-budget",
        "replicas",
        "semconv-metrics-names",
        "spec.template.annotations",
        "spec.template.spec.termination-grace-period-seconds",
        "topology-spread-constraints",
    ),
    "gateway.caddyfile": ("grace-period", "shutdown-delay", "trusted-proxies", "trusted-proxies-strict"),
    "gateway.config": ("idle-timeout",),
    "gateway.dns.*": ("annotations", "dns-names", "enabled", "provider-specific", "record-type", "targets"),
    "gateway.ingress": ("annotations", "class", "hosts", "labels", "tls.enabled"),
    "jobs": (
        *(f"*.{kind}.*.{name}" for kind in ("containers", "init-containers") for name in ("env-vars", "run-as")),
        "*.spec.template.annotations",
        "nodeSelector",
    ),
    "ledger": (
        *(f"experimental-{name}" for name in ("exporters", "features", "numscript", "numscript-flags")),
        *(f"api.{name}" for name in ("bulk-max-size", "default-page-size", "max-page-size")),
        *(f"worker.{name}" for name in ("async-block-hasher", "bucket-cleanup", "pipelines")),
        "disable-ledger-scope-optimization",
        "schema-enforcement-mode",
    ),
    "logging": ("json",),
    "modules.*": ("database.connection-pool", "grace-period"),
    "namespace": ("annotations", "labels"),
    "networkpolicies": ("enabled",),
    "opentelemetry.*": ("dsn", "resource-attributes"),
    "orchestration": ("max-parallel-activities",),
    "payments": (
        "encryption-key",
        *(f"worker.temporal-max-concurrent-{kind}-task-pollers" for kind in ("activity", "workflow")),
        *(f"worker.temporal-max-{name}" for name in ("local-activity-slots", "slots-per-poller")),
    ),
    "postgres": ("*.uri",),
    "registries.*": ("endpoint", "images.*.rewrite"),
    "services.*": ("annotations", "traffic-distribution"),
    "temporal": ("dsn", "tls.crt", "tls.key"),
    "transactionplane": ("worker-enabled",),
}
IMPORTED_KEYS = tuple(f"{prefix}.{rest}" for prefix, names in _KEYS_BY_PREFIX.items() for rest in names)

_DESTRUCTIVE = {
    "clear-database": "a database is dropped only with a stack that says `ephemeral: true`",
    "payments.clear-temporal": "Temporal's workflows are never wiped",
}
_SEARCH = "it is for search, which Formance has retired"
_UNSUPPORTED = {
    **_DESTRUCTIVE,
    "elasticsearch.dsn": _SEARCH,
    "search.batching": _SEARCH,
    "ledger.deployment-strategy": "the ledger's version decides its layout",
    "ledger.v3.preview-version": "ledger v3 cannot be deployed",
}


def split_key(key: str) -> tuple[str, ...]:
    """Splits at each dot that is not in double quotes."""
    return tuple(match[1].replace('"', "") for match in _KEY_PART.finditer(key) if match[0])


def split_pairs(text: str) -> dict[str, str] | None:
    """Reads `a=1,b="2,3"`, and returns None for text of another form."""
    pairs, position, text = {}, 0, text.strip()
    while position < len(text):
        if (match := _PAIR.match(text, position)) is None:
            return None
        pairs[match[1].strip()] = (match[2] or match[3] or "").strip()
        position = match.end()
    return pairs


@dataclass
class Setting:
    resource: OperatorObject
    is_used: bool = False
    parts: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.parts = split_key(self.key)

    @property
    def key(self) -> str:
        return str(self.resource.spec.key)

    @property
    def value(self) -> str:
        return str(self.resource.spec.value)

    @property
    def place(self) -> str:
        return f"{self.resource.place} ({self.key})"

    @property
    def is_for_all_stacks(self) -> bool:
        return bool(self.resource.spec.stacks == ("*",))

    @property
    def rank(self) -> tuple[bool, list[bool]]:
        """The lowest wins: one that names stacks before one for all, then the one whose first `*` comes later."""
        return self.is_for_all_stacks, [part == "*" for part in self.parts]

    def applies_to(self, stack: str) -> bool:
        return stack in self.resource.spec.stacks or "*" in self.resource.spec.stacks

    def matches(self, path: Sequence[str]) -> bool:
        """A `*` on either side stands for any one part."""
        pairs = zip(self.parts, path, strict=True)
        return len(path) == len(self.parts) and all(own == other or "*" in (own, other) for own, other in pairs)


class StackSettings:
    """Looks up the Settings of one stack, by keys as the operator's documentation writes them."""

    def __init__(self, stack: str, settings: Iterable[Setting], log: ImportLog) -> None:
        applying = (setting for setting in settings if setting.applies_to(stack))
        self._ranked = sorted(applying, key=lambda setting: (setting.rank, setting.resource.name))
        self._log = log

    def find(self, key: str) -> Setting | None:
        """Also returns None if the winner is empty, which is how a stack turns off what a wildcard sets."""
        path = split_key(key)
        matching = [setting for setting in self._ranked if setting.matches(path)]
        if not matching:
            return None
        winner = matching[0]
        winner.is_used = True
        for other in matching[1:]:
            if other.rank == winner.rank and other.value != winner.value:
                self._log.error(
                    winner.place,
                    f"{other.resource.name} gives this key another value, and the operator may use either",
                    f"Add `--skip {other.resource.name}` or `--skip {winner.resource.name}`.",
                )
        return winner if winner.value else None

    def refuse(self, setting: Setting, cause: str) -> None:
        self._log.unsupported(setting.place, cause, setting.resource.name)

    def text(self, key: str) -> str | None:
        return setting.value if (setting := self.find(key)) else None

    def flag(self, key: str) -> bool | None:
        """Returns None in place of false, which is every flag's default and is left out of the config."""
        if (setting := self.find(key)) and setting.value not in ("true", "false"):
            self._log.note(setting.place, "taken as false, because the operator knows only `true`.")
        return (setting is not None and setting.value == "true") or None

    def number(self, key: str) -> int | None:
        if (setting := self.find(key)) is None:
            return None
        number = _as_number(setting.value)
        if isinstance(number, int):
            return number
        self.refuse(setting, "the value is not a whole number")
        return None

    def items(self, key: str) -> list[str]:
        return [item.strip() for item in (self.text(key) or "").split(",") if item.strip()]

    def pairs(self, key: str) -> dict[str, str]:
        if (setting := self.find(key)) is None:
            return {}
        if (pairs := split_pairs(setting.value)) is None:
            self.refuse(setting, 'the value is not of the form `key=value,other="a,b"`')
        return pairs or {}

    def fields(self, key: str, *known: str) -> dict[str, Any]:
        """Returns the known pairs, with keys in camelCase and numbers as numbers."""
        spelling = {name.lower(): to_camel(name.replace("-", "_")) if "-" in name else name for name in known}
        pairs = self.pairs(key)
        for name in pairs:
            if name.lower() not in spelling and (setting := self.find(key)):
                self._log.unsupported(setting.place, f"its entry `{name}` has no equivalent", f"{setting.key}?{name}")
        return {spelling[k.lower()]: _as_number(value) for k, value in pairs.items() if value and k.lower() in spelling}


def _as_number(text: str) -> int | str:
    return int(text) if re.fullmatch(r"[-+]?[0-9]{1,18}", text) else text


def log_unused_settings(settings: Iterable[Setting], stacks: Collection[str], log: ImportLog) -> None:
    for setting in settings:
        if setting.is_used:
            continue
        if not any(map(setting.applies_to, stacks)):
            log.note(setting.place, "left out: it is for no stack in the input.")
        elif any(setting.matches(split_key(key)) for key in IMPORTED_KEYS):
            log.note(setting.place, "left out: another setting wins, or nothing that is deployed reads it.")
        elif setting.key not in _DESTRUCTIVE or setting.value == "true":
            reason = f": {_UNSUPPORTED[setting.key]}" if setting.key in _UNSUPPORTED else ""
            log.unsupported(setting.place, f"this setting has no equivalent{reason}", setting.key)
