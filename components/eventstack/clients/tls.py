"""Builds the TLS context of every client. It trusts the same certificates as kubectl and other Go programs do."""

import ssl
import tempfile
from pathlib import Path

from eventstack.model.problems import EventstackError


def client_context(
    ca: str | None, cert: str | None = None, key: str | None = None, *, bad_ca: str, bad_pair: str = ""
) -> ssl.SSLContext:
    """Takes PEM text. Without `ca` it trusts the system's authorities. `bad_ca` and `bad_pair` are error messages."""
    try:
        # `ssl` takes only ASCII, and a bundle may have a BOM or other characters in its comments.
        context = ssl.create_default_context(cadata=ca and ca.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise EventstackError(bad_ca) from None
    # Python 3.13 requires key identifiers, which older private authorities lack. Earlier ones trust only a root.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if cert and key:
        # `ssl` loads a key only from a file. Only this user can read the folder, and it is deleted at once.
        with tempfile.TemporaryDirectory() as folder:
            pair = Path(folder, "pair.pem")
            pair.write_bytes(f"{cert}\n{key}".encode("ascii", "ignore"))
            try:
                context.load_cert_chain(pair, password="")
            except ssl.SSLError:
                raise EventstackError(bad_pair) from None
    return context
