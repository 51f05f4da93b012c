"""Plans a stack's generated values."""

from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple

from eventstack.core.changes import Change
from eventstack.core.consent import Loss
from eventstack.core.kind import Kind
from eventstack.core.opaque import Given
from eventstack.core.plan import CLUSTER, OWNER, Inputs, OutputOf, Planned


class GeneratedKey(NamedTuple):
    type: str
    encrypts: bool = False
    in_use: bool = True
    """If false it is kept, but not made."""


def key_losses(old_keys: Inputs, keys: Inputs) -> list[Loss]:
    """Of the keys that encrypt kept data, and are removed or made anew."""
    return [
        Loss(id_, f"removing the generated key {id_} leaves the data that it encrypts unreadable")
        for id_, old in sorted(old_keys.items())
        if old.get("encrypts") and (id_ not in keys or old.get("type") not in (None, keys[id_]["type"]))
    ]


class GeneratedKind(Kind):
    takes_consent = True
    options: ClassVar = {"additional_secret_outputs": ["values"]}

    def possible_losses(self, change: Change) -> Iterable[Loss]:
        return key_losses(*((inputs or {}).get("keys", {}) for inputs in (change.live, change.wanted)))


KIND = GeneratedKind("Generated")


def generated_value(id_: str, type_: str) -> OutputOf:
    """`id_` is `<Secret>/<key>`."""
    return OutputOf("Generated generated", "values", id_, is_secret=True, made_from=type_)


SALT = generated_value("salt", "password")
"""Keys the hashes of secrets."""


def plan_generated(namespace: str, generated: Mapping[str, GeneratedKey], ephemeral: bool) -> Planned:
    keys = {
        id_: {"type": key.type, "encrypts": key.encrypts, "inUse": key.in_use}
        for id_, key in {"salt": GeneratedKey("password"), **generated}.items()
    }
    # The provider fills `values` in. Mocks call no provider, and give inputs back as they are.
    values = Given(dict.fromkeys(keys, "mocked"), secret=True)
    inputs = {"cluster": CLUSTER, "owner": OWNER, "namespace": namespace, "keys": keys, "values": values}
    return Planned(KIND, "generated", inputs | {"ephemeral": ephemeral}, holds={"keys": keys})
