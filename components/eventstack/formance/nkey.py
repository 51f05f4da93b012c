"""Which of Formance's programs can log in to NATS by nkey. It came with v3.6.0 of the library that they share."""

from eventstack.formance.neighbours import origin_of
from eventstack.model.versions import at_least
from eventstack.stack.definition import Module

_SINCE = {"ledger": "v2.3.14", "payments": "v3.2.1"}
# The gateway's audit has a client of its own. The other two publish with an older library as of v2.6.0 and v2.5.3.
_NO_KNOWN_VERSION = ("gateway", "orchestration", "webhooks")


def check_nkey(module: Module) -> None:
    origin, other_login = origin_of(module.declared), "give the broker a `password` or a `token` instead"
    if origin in _NO_KNOWN_VERSION:
        cause = f"no known version of {origin} can log in to NATS by `nkey`"
        module.findings.warn(cause, f"If NATS refuses it, {other_login}.")
    elif origin in _SINCE and not at_least(module.version, _SINCE[origin]):
        cause = f"{origin} {module.version} cannot log in to NATS by `nkey`"
        module.findings.warn(cause, f"Use {_SINCE[origin]} or later, or {other_login}.")
