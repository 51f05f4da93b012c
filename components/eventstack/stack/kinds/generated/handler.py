"""The Generated resource: a stack's generated values, made once and kept in its state, encrypted.

They are made in `check`, so that a preview knows the old ones, and adding one shows no false change to their users.
A new one is unknown there: `up` would draw another, and so break a saved plan.
"""

import secrets
import string
import uuid
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import pulumi
from pulumi import dynamic

from eventstack.clients.kubernetes.cluster import cluster_from, component_owner_mark
from eventstack.clients.kubernetes.deletion import delete_all
from eventstack.engine.provider import Handler, Holding, Props
from eventstack.guard import consent
from eventstack.guard.consent import Loss, require_consent, warn_once
from eventstack.model.differences import dig
from eventstack.model.kubernetes.fields import our_fields
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.kubernetes.names import MODULE_LABEL
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.kubernetes.used_keys import from_base64
from eventstack.model.owner import with_title
from eventstack.stack.generated import encrypting_keys, key_losses
from eventstack.stack.kinds.generated.carried import staying

_BY_HAND = (
    "To keep a key that was edited by hand, put a reference to its value in place of `generate`, and allow its name."
)


class GeneratedHandler(Handler):
    def check(self, olds: Props, news: Props) -> Props:
        old_keys, old_values, keys = olds.get("keys", {}), olds.get("values", {}), news["keys"]
        values = {id_: old_values[id_] for id_ in old_values if keys.get(id_, {}).get("type") == old_keys[id_]["type"]}
        known, losses = {id_: old_keys[id_] for id_ in old_values}, []
        for id_, key in keys.items():
            encrypts = key["encrypts"] or old_keys.get(id_, {}).get("encrypts")
            live = (
                _deployed_key(id_, olds, news) if encrypts or id_ not in old_values or _is_adopted(id_, news) else None
            )
            # Unmarked, it is of the type that the state remembers.
            if live and (live.type or known.get(id_, key)["type"]) == key["type"] and live.value != values.get(id_):
                if live.is_by_hand and id_ in values:
                    losses.append(
                        Loss(id_, f"overwrites the key {id_}, which was edited by hand", "key", advice=_BY_HAND)
                    )
                    continue
                if id_ in old_values:
                    warn_once(f"the state has an older value of the key {id_} than its Secret, so the Secret's is kept")
                values[id_], known[id_] = live.value, key
            if id_ not in values and key["inUse"]:
                values[id_] = pulumi.UNKNOWN if consent.current.is_preview else generate(key["type"])
        known = staying(known, news | {"namespace": olds.get("namespace")})
        require_consent(news["component"], [*key_losses(known, keys), *losses], expendable=news["ephemeral"])
        return news | {"values": values}

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=olds["values"] != news["values"])

    def create(self, props: Props) -> tuple[str, Props]:
        return "generated", {"values": props["values"]}

    def things(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        return [("key", id_) for id_, key in item["keys"].items() if key["encrypts"]]

    def held(self, holding: Holding) -> list[Loss]:
        was, context = holding.was, holding.context
        wanted = holding.wanted or {"keys": {}, "secrets": ()}
        keys: Props = dict(was["keys"])
        if "namespace" in was:  # state format 1 does not say where they are
            cluster = cluster_from(context["cluster"])
            listed = cluster.select("v1", "Secret", was["namespace"], MODULE_LABEL, metadata_only=True)
            ours = [
                secret
                for secret in listed
                if is_ours(secret, component_owner_mark(context)) and encrypting_keys(secret)
            ]
            keys |= {id_: key for secret in ours for id_, key in encrypting_keys(secret).items()}
            if unplanned := [secret for secret in ours if secret["metadata"]["name"] not in wanted["secrets"]]:
                holding.removal = partial(delete_all, cluster, unplanned)
        return key_losses(staying(keys, was), wanted["keys"])


class _DeployedKey(NamedTuple):
    value: str
    type: str | None
    is_by_hand: bool


def _is_adopted(id_: str, news: Props) -> bool:
    return id_.partition("/")[0] in news.get("adopted", ())


def _deployed_key(id_: str, olds: Props, news: Props) -> _DeployedKey | None:
    """What the Secret holds already, so that an adoption, or a lost or old state, puts no other key in its place."""
    name, _, key = id_.partition("/")
    if not key or pulumi.contains_unknowns(news.get("cluster", {})):
        return None
    places = [(each, news["owner"]) for each in (news["namespace"], olds.get("namespace", news["namespace"]))]
    if id_ not in olds.get("values", {}):
        sources = reversed(news["keys"][id_].get("from", ()))
        places += ((each["namespace"], with_title(news["owner"], each["component"])) for each in sources)
    for namespace, owner in dict.fromkeys(places):
        live = cluster_from(news.get("cluster")).get(ObjectId("v1", "Secret", namespace, name))
        is_adopted = _is_adopted(id_, news) and namespace == news["namespace"]
        if live and (is_adopted or is_ours(live, owner)) and (value := from_base64(dig(live, "data", key))):
            is_by_hand = not is_adopted and dig(our_fields(live), "f:data", f"f:{key}") is None
            return _DeployedKey(value, dig(encrypting_keys(live), id_, "type"), is_by_hand)
    return None


def generate(kind: str) -> str:
    if kind == "uuid":
        return str(uuid.uuid4())
    if kind == "password":
        return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(32))
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    return key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()
