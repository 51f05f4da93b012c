"""The Generated resource: a stack's generated values, made once and kept in its state, encrypted.

They are made in `check`, so that a preview knows the old ones, and adding one shows no false change to their users.
A new one is unknown there: `up` would draw another, and so break a saved plan.
"""

import secrets
import string
import uuid
from collections.abc import Iterable
from typing import NamedTuple

from eventstack.clients.kubernetes.cluster import cluster_from
from eventstack.guard.checks import require_consent
from eventstack.model.diagnostics import warn
from eventstack.model.differences import dig
from eventstack.model.handler import (
    NOT_YET_KNOWN,
    Assessment,
    Diff,
    GuardedChange,
    Handler,
    Props,
    has_unknowns,
)
from eventstack.model.kubernetes.fields import our_fields
from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.kubernetes.names import MODULE_LABEL
from eventstack.model.kubernetes.ownership import is_ours
from eventstack.model.kubernetes.used_keys import from_base64
from eventstack.model.loss import Loss
from eventstack.model.options import is_retained
from eventstack.model.owner import component_owner, with_title
from eventstack.objects.handler import deletions_of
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
                    warn(f"the state has an older value of the key {id_} than its Secret, so the Secret's is kept")
                values[id_], known[id_] = live.value, key
            if id_ not in values and key["inUse"]:
                values[id_] = NOT_YET_KNOWN if self.run.is_preview else generate(key["type"])
        known = staying(self.run, known, news | {"namespace": olds.get("namespace")})
        require_consent(
            self.run, news["component"], [*key_losses(known, keys), *losses], is_ephemeral=news["ephemeral"]
        )
        return news | {"values": values}

    def diff(self, olds: Props, news: Props) -> Diff:
        return Diff(changes=olds["values"] != news["values"])

    def create(self, props: Props) -> tuple[str, Props]:
        return "generated", {"values": props["values"]}

    def assets(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        return [("key", id_) for id_, key in item["keys"].items() if key["encrypts"]]

    def resource_keys(self, key: str, item: Props) -> Iterable[str]:
        return [key, *(f"Secret {item['namespace']}/{name}" for name in item.get("secrets", ()))]

    def assess(self, change: GuardedChange) -> Assessment:
        was, context = change.was, change.context
        wanted = change.wanted or {"keys": {}, "secrets": ()}
        keys: Props = dict(was["keys"])
        deletions = []
        if "namespace" in was:  # state format 1 does not say where they are
            cluster = cluster_from(context["cluster"])
            listed = cluster.select("v1", "Secret", was["namespace"], MODULE_LABEL, metadata_only=True)
            ours = [
                secret for secret in listed if is_ours(secret, component_owner(context)) and encrypting_keys(secret)
            ]
            ours = [secret for secret in ours if not is_retained(secret)]
            keys |= {id_: key for secret in ours for id_, key in encrypting_keys(secret).items()}
            deletions = deletions_of(
                cluster, (each for each in ours if each["metadata"]["name"] not in wanted["secrets"])
            )
        return Assessment(key_losses(staying(self.run, keys, was), wanted["keys"]), deletions)


class _DeployedKey(NamedTuple):
    value: str
    type: str | None
    is_by_hand: bool


def _is_adopted(id_: str, news: Props) -> bool:
    return id_.partition("/")[0] in news.get("adopted", ())


def _deployed_key(id_: str, olds: Props, news: Props) -> _DeployedKey | None:
    """What the Secret holds already, so that an adoption, or a lost or old state, puts no other key in its place."""
    name, _, key = id_.partition("/")
    if not key or has_unknowns(news.get("cluster", {})):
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
