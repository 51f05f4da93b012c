"""TLS for every client, trusting what the Go programs on the other side trust."""

import ssl
import tempfile

from eventstack.model.problems import EventstackError


def client_context(
    ca: str | None, cert: str | None = None, key: str | None = None, *, bad_ca: str, bad_pair: str = ""
) -> ssl.SSLContext:
    """From PEM. Without `ca` it trusts the system's authorities. `bad_ca` and `bad_pair` word its two errors."""
    try:
        # The library takes only ASCII, and a bundle's comments or a BOM may be more.
        context = ssl.create_default_context(cadata=ca and ca.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise EventstackError(bad_ca) from None
    # From 3.13 Python wants key identifiers, which older private authorities lack. Before, it wants a root as anchor.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if cert and key:
        # The library loads a key only from a file. This one is private, and gone at once.
        with tempfile.NamedTemporaryFile() as file:
            file.write(f"{cert}\n{key}".encode("ascii", "ignore"))
            file.flush()
            try:
                context.load_cert_chain(file.name, password="")
            except ssl.SSLError:
                raise EventstackError(bad_pair) from None
    return context
