"""The Generated resource: a stack's generated values, made once and kept in its state, encrypted.

They are made in `check`, so that a preview knows them, and adding one shows no false change to the others' users.
"""

import secrets
import string
import uuid
from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi import dynamic

from eventstack.core.consent import Loss, require_consent
from eventstack.engine.provider import Handler, Props
from eventstack.kube.access import cluster_from
from eventstack.kube.cluster import secret_values
from eventstack.kube.manifests import ObjectId, annotation
from eventstack.kube.names import OWNER


def losses(_context: Any, removed: Mapping[str, Props]) -> list[Loss]:
    """For the guard."""
    return [Loss(name, item["effect"], expendable=item["expendable"]) for name, item in removed.items()]


def key_loss(id_: str) -> str:
    return f"removing the generated key {id_} leaves the data that it encrypts unreadable"


class GeneratedHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        old_keys, old_values, keys = olds.get("keys", {}), olds.get("values", {}), news["keys"]
        values = {id_: old_values[id_] for id_ in old_values if keys.get(id_, {}).get("type") == old_keys[id_]["type"]}
        lost = [id_ for id_ in old_values if id_ not in values and old_keys[id_].get("encrypts")]
        require_consent((Loss(id_, key_loss(id_), expendable=news["ephemeral"]) for id_ in lost), news["allowLoss"])
        for id_, key in keys.items():
            if id_ not in values and key["inUse"]:
                values[id_] = (id_ not in old_values and _deployed_value(id_, news)) or generate(key["type"])
        return news | {"values": values}

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=olds["values"] != news["values"])

    def create(self, props: Props) -> tuple[str, Props]:
        return "generated", {"values": props["values"]}


def _deployed_value(id_: str, props: Props) -> str | None:
    """What our own Secret holds already, so that a lost state does not put a new key in place of a working one."""
    name, _, key = id_.partition("/")
    if not key or pulumi.contains_unknowns(props.get("cluster", {})):
        return None
    live = cluster_from(props.get("cluster")).get(ObjectId("v1", "Secret", props["namespace"], name))
    return secret_values(live).get(key) if live and annotation(live, OWNER) == props["owner"] else None


def generate(kind: str) -> str:
    if kind == "uuid":
        return str(uuid.uuid4())
    if kind == "password":
        return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(32))
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    return key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()
