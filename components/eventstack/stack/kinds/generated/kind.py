"""Plans a stack's generated values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from eventstack.guard.consent import Loss
from eventstack.model.changes import Change
from eventstack.model.kind import Kind
from eventstack.model.kubernetes.manifests import Manifest, annotation, non_empty
from eventstack.model.opaque import Given
from eventstack.model.plan import CLUSTER, COMPONENT, OWNER, Inputs, OutputOf, Plan, Planned

_ENCRYPTS = "eventstack.dev/encrypts"


class GeneratedKey(NamedTuple):
    type: str
    encrypts: bool = False
    in_use: bool = True
    """If false it is kept, but not made."""
    sources: tuple[tuple[str, str], ...] = ()
    """The namespace and the title of each stack that its module has come from."""


def encrypting_marks(secret: str, keys: Iterable[str], generated: Mapping[str, GeneratedKey]) -> dict[str, str]:
    """Marks a Secret's keys that encrypt, with their types, so that they are guarded even when the state is lost."""
    found = {key: each for key in keys if (each := generated.get(f"{secret}/{key}")) and each.encrypts}
    return {_ENCRYPTS: ",".join(f"{key}={each.type}" for key, each in found.items())} if found else {}


def marked_keys(secret: Manifest) -> Inputs:
    """In the form of the input `keys`."""
    pairs = (pair.partition("=") for pair in (annotation(secret, _ENCRYPTS) or "").split(",") if pair)
    return {f"{secret['metadata']['name']}/{key}": {"type": type_, "encrypts": True} for key, _, type_ in pairs}


def key_losses(old_keys: Inputs, keys: Inputs) -> list[Loss]:
    """Of the keys that encrypt kept data, and are removed or made anew."""
    return [
        Loss(id_, f"removing the generated key {id_} leaves the data that it encrypts unreadable", "key")
        for id_, old in sorted(old_keys.items())
        if old.get("encrypts") and (id_ not in keys or old.get("type") not in (None, keys[id_]["type"]))
    ]


class GeneratedKind(Kind):
    outlasts_objects = takes_consent = True
    options: ClassVar = {"additional_secret_outputs": ["values"]}

    def possible_losses(self, change: Change) -> Iterable[Loss]:
        return key_losses(*((inputs or {}).get("keys", {}) for inputs in (change.live, change.wanted)))


KIND = GeneratedKind("Generated")


def generated_value(id_: str, type_: str) -> OutputOf:
    """`id_` is `<Secret>/<key>`."""
    return OutputOf("Generated generated", "values", id_, is_secret=True, made_from=type_)


SALT = generated_value("salt", "password")
"""Keys the hashes of secrets."""


def plan_generated(
    namespace: str, generated: Mapping[str, GeneratedKey], ephemeral: bool, steps: Sequence[Planned]
) -> Planned:
    keys = {
        id_: {"type": key.type, "encrypts": key.encrypts, "inUse": key.in_use}
        | non_empty(**{"from": [{"namespace": place, "component": title} for place, title in key.sources]})
        for id_, key in {"salt": GeneratedKey("password"), **generated}.items()
    }
    # The provider fills `values` in. Mocks call no provider, and give inputs back as they are.
    values = Given(dict.fromkeys(keys, "mocked"), secret=True)
    place = {"namespace": namespace, "keys": keys}
    inputs = place | {
        "cluster": CLUSTER,
        "owner": OWNER,
        "component": COMPONENT,
        "values": values,
        "ephemeral": ephemeral,
    }
    secrets = [each.name for each in steps if each.kind.name == "Secret"]
    return Planned(KIND, "generated", inputs, holds=place | {"secrets": secrets})


def carried_keys(plans: Iterable[Plan]) -> list[Inputs]:
    """For the run's consent: the stack that loses one may be asked before the one that takes it is registered."""
    return [
        {"id": id_, "type": key["type"], "to": entry.inputs["namespace"], **source}
        for plan in plans
        for entry in plan.of("Generated")
        for id_, key in entry.inputs["keys"].items()
        for source in key.get("from", ())
    ]
