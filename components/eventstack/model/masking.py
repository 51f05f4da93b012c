"""Hides secrets in what a program wrote. Programs like to print their connection string when they fail."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from eventstack.model.passwords import is_password_name, password_spans
from eventstack.model.sensitive import as_bytes

MASK = "[secret]"
_SHORTEST = 4
_SHORTEST_TOKEN_AS_USER = 16
# Here a login without a password is a user's name. Anywhere else it is a token.
_DATABASES = ("postgres", "mysql")
_URL_START = re.compile(r"(?<![a-z0-9+.-])(?=[a-z][a-z0-9+.-]*://)", re.IGNORECASE)
_PARAMETER = re.compile(r"""(?:^|[?&;,\s])([\w.-]+)=(?:'([^']*)'|"([^"]*)"|([^&;\s]*))""")


def mask(text: str, secrets: Iterable[str]) -> str:
    """Hides each secret, each of its lines and each credential inside it, however they are escaped."""
    parts = {part for secret in secrets for line in secret.splitlines() for part in _parts(line.strip())}
    hidden = [False] * len(text)
    for part in (part for part in parts if len(part) >= _SHORTEST):
        for start, end in _places(text, part):
            hidden[start:end] = [True] * (end - start)
    return "".join(
        character if not hidden[index] else "" if index and hidden[index - 1] else MASK
        for index, character in enumerate(text)
    )


def _parts(line: str) -> Iterator[str]:
    yield line
    yield from (line[start:end] for start, end in password_spans(line))
    # A password may hold a comma, and a list's later entries may lack the scheme, so both readings count.
    for url in {*_URL_START.split(line), *re.split(r"[,;\s]", line)}:
        for credential in _credentials(url):
            yield from (credential, unquote(credential, errors="surrogateescape"))


def _credentials(url: str) -> Iterator[str]:
    scheme, _, rest = url.rpartition("://")
    # The last `@` may be in a parameter, and the first in the password.
    for login in {rest[: at.start()] for at in re.finditer("@", rest)}:
        user, _, password = login.partition(":")
        yield password
        if not scheme.startswith(_DATABASES) and (not password or len(user) >= _SHORTEST_TOKEN_AS_USER):
            yield user
    for name, *value in _PARAMETER.findall(url):
        if is_password_name(name) or name.lower().endswith("key"):
            yield "".join(value)


def _places(text: str, part: str) -> Iterator[tuple[int, int]]:
    # A key store has thousands of lines, and compiling a pattern for each would take long.
    if len(part) <= len(text) and all(word in text for word in re.findall("[A-Za-z0-9]+", part)):
        yield from (found.span() for found in re.finditer("".join(map(_spellings, part)), text))
    # Only the end of a log is kept, so it may begin in the middle of a secret.
    if (start := part.find(text[:_SHORTEST])) > 0 and len(text) >= _SHORTEST:
        rests = (part[at:] for at in range(start, len(part) - _SHORTEST + 1))
        yield 0, next((len(rest) for rest in rests if text.startswith(rest)), 0)


def _spellings(character: str) -> str:
    """Returns a pattern for the character as it is, or as a URL or a quoted string escapes it."""
    if character.isascii() and character.isalnum():
        return character
    encoded = "".join(f"%{byte:02x}" for byte in as_bytes(character))
    plus = r"|\+" if character == " " else ""
    return rf"(?:(?i:{encoded}|\\u{ord(character):04x})|\\?{re.escape(character)}{plus})"
