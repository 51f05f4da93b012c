"""Finds a secret in a URL that is written in clear. No message repeats any of its value."""

import re
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator

from eventstack.model.problems import Findings, InvalidError
from eventstack.model.sensitive import Text, places_in

_URL = re.compile(r"([a-zA-Z][-+.a-zA-Z0-9]{0,30})://(?:([^/?#\s]*)@)?([^\s\"'<>]*)")
_PARAMETER = re.compile(r"[?&;#]([^?&;#=]+)=([^&;#]*)")
_SECRET_NAME = re.compile(
    r"[-.\w]{0,40}(password|passwd|passphrase|pwd|secret|token|signature|credentials?"
    r"|(api|access|account|auth|client|private|secret|server)[-_]?key)|pass|sig|jwt",
    re.IGNORECASE,
)
_FILLED_IN_LATER = re.compile(r"\$\(\w+\)|\$\{.+\}|\$[A-Z_][A-Z0-9_]*|\{[{\w].*|%s|true|false|")
_LOGS_IN_BY_TOKEN = ("grpc", "http", "https", "nats", "tls", "ws", "wss")


def secret_in(text: str) -> str | None:
    """Names the first secret in any URL of the text, with words such as "a password"."""
    for scheme, user_info, rest in _URL.findall(text) if "://" in text else ():
        user, _, password = user_info.partition(":")
        if not _FILLED_IN_LATER.fullmatch(password):
            return "a password"
        if not password and scheme.lower() in _LOGS_IN_BY_TOKEN and not _FILLED_IN_LATER.fullmatch(user):
            return "a login"
        if found := _secret_parameter(rest):
            return found
    return _secret_parameter(text) if text.startswith("/") else None


def _secret_parameter(text: str) -> str | None:
    for name, value in _PARAMETER.findall(text):
        if _SECRET_NAME.fullmatch(unquote(name)) and not _FILLED_IN_LATER.fullmatch(value):
            return f"the secret parameter `{unquote(name)}`"
    return None


def refuse_secret(url: Any, *, fix: str = "Take it out.") -> Any:
    if isinstance(url, str) and (found := secret_in(url)):
        raise InvalidError(f"the URL holds {found}, which pod specs and the state would keep in clear", fix)
    return url


PublicUrl = Annotated[Text, AfterValidator(refuse_secret)]
"""Pods get such a URL as it is, so it may hold no secret."""


def warn_of_secrets(data: Any, findings: Findings) -> None:
    """It only warns, because a user's own variables and config files may hold a mere example."""
    for path, text in places_in(data, lambda part: isinstance(part, str) and secret_in(part) is not None):
        findings.at(*path).warn(
            f"a URL here holds {secret_in(text)}, which is kept in clear in the cluster and in the state",
            "Give the value as a reference, such as `{config: NAME}`, in a variable or under `secrets`.",
        )
