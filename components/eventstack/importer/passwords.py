"""Tells what looks like a password, by its name, its surroundings or its form."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from eventstack.model.kubernetes.used_keys import to_base64
from eventstack.model.urls import secret_in

_WORDS = (
    r"password|passwd|passphrase|pwd|token|(?<![a-z])pass|requirepass|masterauth|client[-_.]?secret"
    r"|(?:api|access|account|auth|private|secret|encryption|signing|licen[cs]e|master)[-_.]?key"
)
_FIELD = re.compile(rf"(?:{_WORDS})$", re.IGNORECASE)
_VARIABLE = re.compile(rf"{_WORDS}|secret|credential|authorization|[-_.](key|pw|salt|seed|jwt|auth)$", re.IGNORECASE)
_ABOUT_ONE = re.compile(
    r"[-_.](file|path|dir|name|namespace|ur[il]|endpoint|host|port|id|ttl|type|length|enabled|header|issuer|provider"
    r"|timeout|expiry|expiration|lifetime|seconds|method|mode|algorithm)$|(public|routing|partition)[-_.]key$",
    re.IGNORECASE,
)
_NO_VALUE = re.compile(
    r"(\d+(ms|s|m|h))+|true|false|yes|no|on|off|null|none|\$\(.*|\$\{.*|\$[A-Z_][A-Z0-9_]*|\{\{.*|[{\[|>]-?|\{\}|%s|/[a-z0-9._-]+/[\w./-]+|",
    re.IGNORECASE,
)
_QUOTED = r"""(?:"(?P<a>[^"\n]*)"|'(?P<b>[^'\n]*)'|(?P<c>[^\s"'][^\s"]*))"""
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"""(?:{_WORDS}|secret)["']?[ \t]*[:=][ \t]*{_QUOTED}""",
        rf"(?:--[\w.-]{{0,60}}?(?:{_WORDS}|secret)|^[ \t]*(?:requirepass|masterauth|password))[ \t]+(?!-){_QUOTED}",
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


@dataclass
class Passwords:
    public: frozenset[str]
    """The names under which the user knows that there is none."""
    _known: set[str] = field(default_factory=set, repr=False)

    def learn(self, name: str, value: str, *, is_in_a_secret: bool = False) -> None:
        """So that the value is also found where nothing else gives it away."""
        if self.is_named(name, value) or (is_in_a_secret and _RANDOM.fullmatch(value.strip())):
            self._known |= {value.strip(), to_base64(value)}

    def is_named(self, name: str, value: str) -> bool:
        """For the name of a variable, or of a key in a ConfigMap."""
        is_telling = _VARIABLE.search(name) and not _ABOUT_ONE.search(name) and name not in self.public
        return bool(is_telling and not _NO_VALUE.fullmatch(value.strip()))

    def is_in_field(self, name: str, value: str) -> bool:
        """For a field of an object or an option of a program, where `secret` and `key` mostly name one."""
        return bool(_FIELD.search(name)) and self.is_named(name, value)

    def spans(self, name: str, text: str) -> list[tuple[int, int]]:
        """The parts of the text to hide, in order and apart."""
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
            if match.lastgroup and not _NO_VALUE.fullmatch(match[match.lastgroup])
        ]
        yield from spans
        for url in _URL.finditer(text):
            if secret_in(url[0]) and not any(url.start() <= start < url.end() for start, _ in spans):
                yield url.span()
        for value in (value for value in self._known if value in text and not _ORDINARY_WORD.fullmatch(value)):
            yield from (match.span() for match in re.finditer(re.escape(value), text))
