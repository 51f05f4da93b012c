"""How to reach and log in to NATS, as nats-py's options, and what its failures mean."""

import base64
import re
import ssl
from dataclasses import dataclass
from typing import Any

from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.clients.tls import client_context
from eventstack.model.broker_url import Address
from eventstack.model.problems import EventstackError
from eventstack.model.sensitive import as_bytes

CONNECT_SECONDS = 4

_CREDS_BLOCK = re.compile(r"---BEGIN[^\n]*\n\s*([\w.=-]+)\s+-{3,}END")


@dataclass(frozen=True, repr=False)
class Tls:
    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    server_name: str | None = None
    handshake_first: bool = False


@dataclass(frozen=True, repr=False)
class Login:
    addresses: tuple[Address, ...]
    username: str | None = None
    password: str | None = None
    token: str | None = None
    nkey: str | None = None
    creds: str | None = None
    tls: Tls | None = None
    inbox_prefix: str | None = None
    cluster: ClusterSettings | None = None
    """Through which `*.svc` addresses are reached. Without one they are dialled."""

    def options(self, host: str) -> dict[str, Any]:
        options: dict[str, Any] = {
            "name": "eventstack",
            "user": self.username,
            "password": self.password,
            "token": self.token,
            "inbox_prefix": self.inbox_prefix or "_INBOX",
            "tls_hostname": (self.tls and self.tls.server_name) or host,
            # nats-py's own retries take two minutes over a closed port, and hide the cause.
            "allow_reconnect": False,
            "max_reconnect_attempts": 1,
            "reconnect_time_wait": 0,
            "connect_timeout": CONNECT_SECONDS,
        }
        if self.tls:
            options |= {"tls": _ssl_context(self.tls), "tls_handshake_first": self.tls.handshake_first}
        if self.nkey:
            _key_pair(self.nkey, "`nkey` is not an nkey seed. Give the line that starts with `SU`.")
            options["nkeys_seed_str"] = self.nkey
        if self.creds:
            options |= _creds_options(self.creds)
        return options


def _key_pair(seed: str, mistake: str) -> Any:
    import nkeys

    try:
        return nkeys.from_seed(bytearray(as_bytes(seed.strip())))
    except (nkeys.NkeysError, ValueError, IndexError):
        raise EventstackError(mistake) from None


def _creds_options(creds: str) -> dict[str, Any]:
    mistake = "`creds` is not a NATS credentials file. Give the whole file, with its JWT and its seed."
    if len(blocks := _CREDS_BLOCK.findall(creds)) != 2:
        raise EventstackError(mistake)
    key_pair = _key_pair(blocks[1], mistake)
    return {
        "user_jwt_cb": blocks[0].encode,
        "signature_cb": lambda nonce: base64.b64encode(key_pair.sign(nonce.encode())),
    }


def _ssl_context(tls: Tls) -> ssl.SSLContext:
    return client_context(
        tls.ca,
        tls.cert,
        tls.key,
        bad_ca="`tls.ca` holds no certificate in PEM. Check what it refers to.",
        bad_pair="`tls.cert` and `tls.key` are not a pair in PEM, or the key is encrypted. Check what they refer to.",
    )


def explain(error: BaseException, greeting: dict[str, Any]) -> str:
    """Why a connection failed, and the fix. `greeting` is the server's INFO, if it got that far."""
    from nats.errors import SecureConnWantedError

    text = str(error).lower()
    causes = (
        ("authorization violation" in text, "it refused the credentials. Check the password, token, nkey or creds."),
        ("authentication" in text, "the credentials have expired or were revoked. Renew them."),
        ("maximum" in text and "connections" in text, "it has no connection to spare. Raise `max_connections`."),
        (isinstance(error, SecureConnWantedError), "it offers no TLS. Turn that on there, or remove `tls`."),
        (
            isinstance(error, ssl.SSLCertVerificationError),
            f"its certificate is not trusted ({getattr(error, 'verify_message', '')}). "
            "Check `tls.ca` and `tls.serverName`.",
        ),
        (greeting.get("tls_verify"), "it did not accept the client's certificate. Check `tls.cert` and `tls.key`."),
        (isinstance(error, ssl.SSLError), f"TLS failed ({getattr(error, 'reason', '')}). Check `tls`."),
        (
            greeting and isinstance(error, ConnectionError),
            "it hung up after its greeting, as it does with no connection to spare. Check `max_connections`.",
        ),
        (isinstance(error, ConnectionRefusedError), "the connection was refused. Check the address and the server."),
        (
            isinstance(error, TimeoutError) or "empty response" in text,
            "nothing there answered as NATS does. Check the address, the network and `tls.handshakeFirst`.",
        ),
    )
    fallback = f"{getattr(error, 'strerror', None) or error}. Check the address and the network."
    return next((cause for applies, cause in causes if applies), fallback)
