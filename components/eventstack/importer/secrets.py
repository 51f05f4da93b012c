"""Moves the values of Secrets, and whatever looks like a password, out of the objects and into the vault."""

import base64
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from eventstack.importer.inputs import InputObject
from eventstack.importer.normalize import containers_in, template_of, type_of
from eventstack.importer.output import ImportLog, Vault
from eventstack.model.differences import SECRET, Hidden, dig
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.kubernetes.used_keys import to_base64, value_sources
from eventstack.model.opaque import substitute
from eventstack.model.problems import ConfigPath, format_path
from eventstack.model.sensitive import as_text, places_in
from eventstack.model.urls import secret_in

VARIABLE_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")

_SECRET_FIELDS = {"configMap": "secret", "configMapRef": "secretRef", "configMapKeyRef": "secretKeyRef"}
_HARMLESS_FIELDS = {"secretKey", "encryptedData"}
"""These fields of ExternalSecrets and SealedSecrets hold no value in clear."""
_OPTION = re.compile(r"--[a-z.-]+")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")

_KEYWORDS = (
    r"password|passwd|passphrase|pwd|token|(?<![a-z])pass|requirepass|masterauth|client[-_.]?secret"
    r"|(?:api|access|account|auth|private|secret|encryption|signing|licen[cs]e|master)[-_.]?key"
)
_PASSWORD_FIELD = re.compile(rf"(?:{_KEYWORDS})$", re.IGNORECASE)
_PASSWORD_VARIABLE = re.compile(
    rf"{_KEYWORDS}|secret|credential|authorization|[-_.](key|pw|salt|seed|jwt|auth)$", re.IGNORECASE
)
_HARMLESS_NAME = re.compile(
    r"[-_.](file|path|dir|name|namespace|ur[il]|endpoint|host|port|id|ttl|type|length|enabled|header|issuer|provider"
    r"|timeout|expiry|expiration|lifetime|seconds|method|mode|algorithm)$|(public|routing|partition)[-_.]key$",
    re.IGNORECASE,
)
_HARMLESS_VALUE = re.compile(
    r"(\d+(ms|s|m|h))+|true|false|yes|no|on|off|null|none|\$\(.*|\$\{.*|\$[A-Z_][A-Z0-9_]*|\{\{.*|[{\[|>]-?|\{\}|%s|/[a-z0-9._-]+/[\w./-]+|",
    re.IGNORECASE,
)
_QUOTED = r"""(?:"(?P<a>[^"\n]*)"|'(?P<b>[^'\n]*)'|(?P<c>[^\s"'][^\s"]*))"""
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"""(?:{_KEYWORDS}|secret)["']?[ \t]*[:=][ \t]*{_QUOTED}""",
        rf"(?:--[\w.-]{{0,60}}?(?:{_KEYWORDS}|secret)|^[ \t]*(?:requirepass|masterauth|password))[ \t]+(?!-){_QUOTED}",
        r"://[^/\s:@]*:(?P<a>[^\s/]*)@",
        r"\b(?:bearer|authorization\W{1,4}basic) +(?P<a>[\w.~+/=-]{8,})",
        r"(?P<a>-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*-----|\Z))",
        r"(?-i:\b(?P<a>(?:AKIA|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|[sr]k_live_)[\w-]{12,}|SU[A-Z2-7]{56}))",
        r"(?-i:\b(?P<a>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+))",
        r"hooks\.slack\.com/services/(?P<a>[\w/]+)",
    )
]
_URL = re.compile(r"[a-z][a-z0-9+.-]{0,30}://[^\s\"']+")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{16,}")
_ORDINARY_WORD = re.compile(r"[a-z-]{0,15}|.{0,5}")


def with_references(tree: Any) -> Any:
    """Replaces each extracted value by its reference."""
    return substitute(tree, lambda hidden: dict([hidden.identity]), lambda part: isinstance(part, Hidden))


@dataclass
class PasswordDetector:
    """Tells what looks like a password, by its name, its surroundings or its form."""

    public: frozenset[str]
    """The user has said that these names hold no password."""
    _known: set[str] = field(default_factory=set, repr=False)

    def learn(self, name: str, value: str, *, is_in_a_secret: bool = False) -> None:
        """Remembers a password, so that it is also found where nothing else gives it away."""
        if self.is_password_variable(name, value) or (is_in_a_secret and _RANDOM.fullmatch(value.strip())):
            self._known |= {value.strip(), to_base64(value)}

    def is_password_variable(self, name: str, value: str) -> bool:
        """Judges by the name of a variable, or of a key in a ConfigMap."""
        is_suspect = _PASSWORD_VARIABLE.search(name) and not _HARMLESS_NAME.search(name) and name not in self.public
        return bool(is_suspect and not _HARMLESS_VALUE.fullmatch(value.strip()))

    def is_password_field(self, name: str, value: str) -> bool:
        """Judges by an object's field or a program's option, where `secret` and `key` mostly hold only a name."""
        return bool(_PASSWORD_FIELD.search(name)) and self.is_password_variable(name, value)

    def spans(self, name: str, text: str) -> list[tuple[int, int]]:
        """Returns the parts of the text to hide, in order and without overlaps."""
        merged: list[tuple[int, int]] = []
        for start, end in sorted(self._spans(text)) if name not in self.public else ():
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        return merged

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        spans = [
            match.span(match.lastgroup)
            for pattern in _PATTERNS
            for match in pattern.finditer(text)
            if match.lastgroup and not _HARMLESS_VALUE.fullmatch(match[match.lastgroup])
        ]
        yield from spans
        for url in _URL.finditer(text):
            if secret_in(url[0]) and not any(url.start() <= start < url.end() for start, _ in spans):
                yield url.span()
        for value in self._known:
            if value in text and not _ORDINARY_WORD.fullmatch(value):
                yield from (match.span() for match in re.finditer(re.escape(value), text))


@dataclass(frozen=True)
class SecretExtractor:
    detector: PasswordDetector
    vault: Vault
    log: ImportLog
    _titles: dict[tuple[str, str], str] = field(default_factory=dict, repr=False)

    def extract(self, objects: list[InputObject]) -> list[InputObject]:
        """Puts a `Hidden` in the place of each secret, and returns the objects that can be imported."""
        kept = [each for each in objects if type_of(each.manifest) != "v1 Secret" or self._decode(each)]
        for each in kept:
            self._learn(each)
        for each in kept:
            if type_of(each.manifest) == "v1 ConfigMap":
                self._convert_config_map(each, [other for other in kept if other.namespace == each.namespace])
        for each in kept:
            if type_of(each.manifest) == "v1 Secret":
                values = each.manifest["stringData"]
                values |= {key: self._hide(each, key, value) for key, value in values.items() if value}
            for container in containers_in(each.manifest):
                _ContainerExtractor(container, self.detector, partial(self._hide, each)).extract()
            self.refuse_passwords(each.place, each.manifest)
        return kept

    def refuse_passwords(self, place: str, tree: Manifest) -> None:
        for path, name in self._find_passwords(tree):
            self.log.error(
                f"{place}: {format_path(path)}",
                "this looks like a password, and no reference can stand here",
                f"Take it out of the input. If it is none, add `--public '{name}'`.",
            )

    def _find_passwords(self, tree: Manifest) -> Iterator[tuple[ConfigPath, str]]:
        for path, text in places_in(tree, lambda part: isinstance(part, str)):
            name = next(part for part in reversed(path) if isinstance(part, str))
            parent: Any = tree
            for part in path[:-1]:
                parent = parent[part]
            is_pair = path[-1] == "value" and isinstance(parent.get("name"), str)
            name = parent["name"] if is_pair else name
            is_password = self.detector.is_password_variable if is_pair else self.detector.is_password_field
            is_harmless = _HARMLESS_FIELDS.intersection(path) or (is_pair and "$(" in text)
            if (is_password(name, text) and not is_harmless) or self.detector.spans(name, text):
                yield path, name

    def _hide(self, found: InputObject, name: str, value: str) -> Hidden:
        """Workloads that have the same value under the same name share its reference."""
        title = self._titles.setdefault((name, value), f"{found.name} {name}")
        (reference,) = self.vault.keep(title, value).items()
        return Hidden(SECRET.label, reference)

    def _decode(self, found: InputObject) -> bool:
        """Moves a Secret's `data` to `stringData`, and tells whether the Secret can be imported."""
        secret = found.manifest
        try:
            values = {
                key: as_text(base64.b64decode("".join(value.split()), validate=True))
                for key, value in secret.pop("data", {}).items()
            }
        except ValueError:
            self.log.error(found.place, "its `data` is not base64", "Correct it, or write it under `stringData`.")
            return False
        secret["stringData"] = values = values | secret.get("stringData", {})
        if binary := [key for key, value in values.items() if _NOT_TEXT.search(value)]:
            self.log.note(
                found.place,
                f"left out, since no variable can hold the bytes of `{binary[0]}`. Pods go on reading the one in the "
                "cluster. To deploy it too, add it to `objects` with `{file: PATH}` under `stringData`.",
            )
        elif not found.is_live:
            self.log.note(
                found.place,
                "these values may not be the cluster's. If a chart draws them at random, import the live Secret.",
            )
        return not binary

    def _learn(self, found: InputObject) -> None:
        for key, value in found.manifest["stringData"].items() if type_of(found.manifest) == "v1 Secret" else ():
            self.detector.learn(key, value, is_in_a_secret=True)
        for container in containers_in(found.manifest):
            for entry in container.get("env", ()):
                if "$" not in entry.get("value", "$"):
                    self.detector.learn(entry["name"], entry["value"])

    def _convert_config_map(self, found: InputObject, neighbours: list[InputObject]) -> None:
        """A ConfigMap cannot hold a reference, so one with a password becomes a Secret, and its readers follow."""
        data, detector = found.manifest.get("data", {}), self.detector
        keys = [
            key
            for key, text in data.items()
            if detector.spans(key, text) or ("\n" not in text.strip() and detector.is_password_variable(key, text))
        ]
        if not keys:
            return
        readers = [source for each in neighbours for source in _config_map_sources(each, found.name)]
        is_taken = any((each.kind, each.name) == ("Secret", found.name) for each in neighbours)
        if not readers or found.manifest.get("binaryData"):
            for key in keys:
                self.log.error(
                    f"{found.place}: {format_path(('data', key))}",
                    "this looks like it holds a password, and a ConfigMap takes no reference",
                    f"Add `--skip 'ConfigMap/{found.name}'`, or if it holds none, `--public '{key}'`.",
                )
                del data[key]
            return
        former, name = found.name, f"{found.name}-config" if is_taken else found.name
        for source in readers:
            _point_at_secret(source, name)
        found.manifest |= {"kind": "Secret", "stringData": found.manifest.pop("data")}
        found.manifest["metadata"]["name"] = name
        self.log.note(
            found.place,
            f"`{keys[0]}` looks like it holds a password, so pods now read the Secret {name}. Delete the ConfigMap "
            f"{former} after `up`. If it holds none, add `--public '{keys[0]}'`.",
        )


class _ContainerExtractor:
    """Extracts from one container. A password inside a text becomes a variable, which Kubernetes puts back there."""

    def __init__(self, container: Manifest, detector: PasswordDetector, hide: Callable[[str, str], Hidden]) -> None:
        self._container, self._detector, self._hide = container, detector, hide
        self._defined = {entry["name"] for entry in container.get("env", ())}
        names = (f"SECRET_{number}" for number in itertools.count(1))
        self._free_names = (name for name in names if name not in self._defined)
        self._added: list[Manifest] = []

    def extract(self) -> None:
        for entry in self._container.get("env", ()):
            if "value" in entry:
                entry["value"] = self._variable(entry["name"], entry["value"])
        previous = ""
        for key in ("command", "args"):
            for index, text in enumerate(self._container.get(key, ())):
                self._container[key][index] = self._argument(key, previous, text)
                previous = text
        if self._added:
            self._container["env"] = self._added + self._container.get("env", [])

    def _variable(self, name: str, text: str) -> str | Hidden:
        spans = self._detector.spans(name, text)
        if any(map(self._expands, VARIABLE_REFERENCE.findall(text))):
            return self._replace_spans(name, text, spans)
        return (
            self._hide(name, text.replace("$$", "$"))
            if spans or self._detector.is_password_variable(name, text)
            else text
        )

    def _argument(self, key: str, previous: str, text: str) -> str:
        option = previous if previous.startswith("-") and "=" not in previous else text.partition("=")[0]
        is_password = (
            option == previous and not text.startswith("-") and self._detector.is_password_field(previous, text)
        )
        spans = [(0, len(text))] if is_password else self._detector.spans(option, text)
        return self._replace_spans(option if _OPTION.fullmatch(option) else key, text, spans)

    def _expands(self, variable: str | None) -> bool:
        return bool(variable and (variable in self._defined or ("envFrom" in self._container and variable.isupper())))

    def _replace_spans(self, name: str, text: str, spans: list[tuple[int, int]]) -> str:
        """Leaves the `$(VAR)` inside a span where they are, since they would not expand in a Secret."""
        for start, end in reversed(spans):
            references = [
                each.span() for each in VARIABLE_REFERENCE.finditer(text, start, end) if self._expands(each[1])
            ]
            edges = [start, *itertools.chain(*references), end]
            for first, last in reversed(list(zip(edges[::2], edges[1::2], strict=True))):
                if part := text[first:last].replace("$$", "$"):
                    variable = next(self._free_names)
                    self._added.append({"name": variable, "value": self._hide(name, part)})
                    text = f"{text[:first]}$({variable}){text[last:]}"
        return text


def _config_map_sources(found: InputObject, name: str) -> Iterator[Manifest]:
    template = template_of(found.manifest)
    for source in value_sources(template["spec"]) if template else ():
        if any(dig(source, key, "name") == name for key in _SECRET_FIELDS):
            yield source


def _point_at_secret(source: Manifest, name: str) -> None:
    key = next(key for key in _SECRET_FIELDS if key in source)
    reference = source.pop(key)
    del reference["name"]
    is_volume = key == "configMap" and "name" in source
    source[_SECRET_FIELDS[key]] = {"secretName" if is_volume else "name": name, **reference}
