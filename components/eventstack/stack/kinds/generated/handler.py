"""The Generated resource: a stack's generated values, made once and kept in its state, encrypted.

They are made in `check`, so that a preview knows them, and adding one shows no false change to the others' users.
"""

import secrets
import string
import uuid
from dataclasses import replace

import pulumi
from pulumi import dynamic

from eventstack.core.consent import Loss, require_consent
from eventstack.core.differences import dig
from eventstack.engine.provider import Handler, Props
from eventstack.kube.access import cluster_from
from eventstack.kube.manifests import ObjectId
from eventstack.kube.ownership import is_ours
from eventstack.kube.uses import decode
from eventstack.stack.kinds.generated.kind import key_losses


class GeneratedHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        old_keys, old_values, keys = olds.get("keys", {}), olds.get("values", {}), news["keys"]
        values = {id_: old_values[id_] for id_ in old_values if keys.get(id_, {}).get("type") == old_keys[id_]["type"]}
        lost = key_losses({id_: old_keys[id_] for id_ in old_values}, keys)
        require_consent(replace(loss, expendable=news["ephemeral"]) for loss in lost)
        for id_, key in keys.items():
            if id_ not in values and key["inUse"]:
                values[id_] = (id_ not in old_values and _deployed_value(id_, news)) or generate(key["type"])
        return news | {"values": values}

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=olds["values"] != news["values"])

    def create(self, props: Props) -> tuple[str, Props]:
        return "generated", {"values": props["values"]}

    def held(self, name: str, was: Props, wanted: Props | None) -> list[Loss]:
        return key_losses(was["keys"], wanted["keys"] if wanted else {})


def _deployed_value(id_: str, props: Props) -> str | None:
    """What our own Secret holds already, so that a lost state does not put a new key in place of a working one."""
    name, _, key = id_.partition("/")
    if not key or pulumi.contains_unknowns(props.get("cluster", {})):
        return None
    live = cluster_from(props.get("cluster")).get(ObjectId("v1", "Secret", props["namespace"], name))
    return decode(dig(live, "data", key)) if is_ours(live, props["owner"]) else None


def generate(kind: str) -> str:
    if kind == "uuid":
        return str(uuid.uuid4())
    if kind == "password":
        return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(32))
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    return key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()
