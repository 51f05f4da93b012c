"""Implements `database.role: own`: a role that owns the module's database, and the logins that act as that role.

A login is named after its password and never changes, so a new one works beside the old until all pods have it.
"""

import base64
import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass

from eventstack.model.kubernetes.names import fit_name
from eventstack.model.opaque import Value, derive
from eventstack.stack.definition import Module, Stack
from eventstack.stack.generated import generated_value

_STEM_LIMIT = 63 - len("-0123abcd")
_SCRAM_ROUNDS = 4096


@dataclass(frozen=True)
class OwnRole:
    stem: str
    password_id: str

    @property
    def owner(self) -> str:
        return f"{self.stem}-owner"

    @property
    def password(self) -> Value:
        return generated_value(self.password_id, "password")

    @property
    def login(self) -> Value:
        """It counts as a secret, so that a container gets it together with its password whenever it starts."""
        name: Value = derive(_login, self.stem, self.password)
        return name

    @property
    def login_in_clear(self) -> Value:
        name: Value = derive(_login, self.stem, self.password, conceals=True)
        return name

    def variables(self, grace_seconds: int) -> Mapping[str, Value]:
        verifier = derive(_verifier, self.password)
        return {"ROLE": self.owner, "LOGIN": self.login, "VERIFIER": verifier, "GRACE": str(grace_seconds)}


def own_role(stack: Stack, module: Module) -> OwnRole | None:
    if (database := module.spec.database) is None or database.role != "own":
        return None
    name = stack.database_name(module)
    # The id names no Secret, since none holds the password alone. So a lost state gives a new login, and a module
    # whose data is another stack's gets one of its own here.
    holder = module.data_name if module.data_stack == stack.name else f"{module.data_name}.in.{stack.name}"
    return OwnRole(
        name if len(name) <= _STEM_LIMIT else fit_name(name, limit=_STEM_LIMIT), f"login.{holder}.{database.rotation}"
    )


def _login(stem: str, password: str) -> str:
    return f"{stem}-{hashlib.sha256(f'login {password}'.encode()).hexdigest()[:8]}"


def _verifier(password: str) -> str:
    """Follows RFC 5802. The password is random and used once, so the salt may follow from it."""
    salt = hashlib.sha256(f"salt {password}".encode()).digest()[:16]
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, _SCRAM_ROUNDS)
    stored = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (base64.b64encode(part).decode() for part in (salt, stored, hmac.digest(salted, b"Server Key", "sha256")))
    return "SCRAM-SHA-256${}:{}${}:{}".format(_SCRAM_ROUNDS, *parts)
