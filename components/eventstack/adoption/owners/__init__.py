"""Finds an object's former owner among the tools that Eventstack knows, and reads the record of one.

To support another tool, subclass `FormerOwner` in a file of its own, and add the class to `OWNER_CLASSES`.
"""

import json
import re
from collections.abc import Iterable
from typing import ClassVar, NamedTuple, Self

from eventstack.adoption.owners.asset_operator import AssetOperator
from eventstack.adoption.owners.base import FormerOwner, field_managers, name_owners
from eventstack.adoption.owners.gitops import ArgoApplication, FluxResource
from eventstack.adoption.owners.helm import HelmRelease
from eventstack.adoption.owners.nack import Nack
from eventstack.adoption.owners.operators import DaprOperator, Operator
from eventstack.adoption.owners.strimzi import Strimzi
from eventstack.model.adoption import ADOPTED_FROM, UNKNOWN_OWNER
from eventstack.model.kubernetes.manifests import Manifest, annotation


class Kubectl(FormerOwner):
    sort = "kubectl"
    # This annotation repeats the whole manifest, passwords included.
    tracking_marks: ClassVar = {"annotations": ("kubectl.kubernetes.io/last-applied-configuration",)}
    prunes = False

    @classmethod
    def detect(cls, live: Manifest) -> Self | None:
        return cls() if any(manager.startswith("kubectl") for manager in field_managers(live)) else None

    def __str__(self) -> str:
        return "kubectl"


class UnknownOwner(FormerOwner):
    """At most the name of its field manager is known."""

    sort = "other"
    prunes = False

    @classmethod
    def detect(cls, live: Manifest) -> Self:
        managers = (manager for manager in field_managers(live) if re.fullmatch(r"(?!kube-)[\w.-]+", manager))
        return cls(next(managers, ""))

    def __str__(self) -> str:
        return self.name or UNKNOWN_OWNER.description


ASSET_OPERATORS: tuple[type[AssetOperator], ...] = (Nack, Strimzi)
OWNER_CLASSES: tuple[type[FormerOwner], ...] = (
    *ASSET_OPERATORS,
    DaprOperator,
    Operator,
    FluxResource,
    ArgoApplication,
    HelmRelease,
    Kubectl,
    UnknownOwner,
)
"""A tool that acts by itself comes first, such as Flux before the Helm release that it makes."""


def owners_of(live: Manifest) -> list[FormerOwner]:
    """Returns every tool that has left its mark on the object, with the one that manages it first."""
    return [owner for each in OWNER_CLASSES if (owner := each.detect(live))]


def former_owner_of(live: Manifest) -> FormerOwner:
    return owners_of(live)[0]


def tracking_marks(section: str) -> list[str]:
    """Returns the keys of the `labels` or `annotations` by which any of the tools recognises its objects."""
    return [key for each in OWNER_CLASSES for key in each.tracking_marks.get(section, ())]


def parse_owner(record: str) -> FormerOwner:
    """A record that someone has edited into something else names an unknown owner."""
    classes = {each.sort: each for each in OWNER_CLASSES}
    try:
        fields = dict(json.loads(record))
        return classes[fields.pop("sort")](**fields)
    except (TypeError, ValueError, KeyError):
        return UnknownOwner()


def name_recorded_owners(records: Iterable[str]) -> str:
    return name_owners(map(parse_owner, records))


class AdoptionRecord(NamedTuple):
    """The annotation `ADOPTED_FROM` of an adopted object holds this."""

    former: FormerOwner
    owner_references: list[Manifest]
    images: list[str]
    """A workload ran these before it was adopted."""

    @property
    def text(self) -> str:
        parts = {"former": json.loads(self.former.record), "owners": self.owner_references, "images": self.images}
        return json.dumps({key: value for key, value in parts.items() if value}, separators=(",", ":"))


def record_of(live: Manifest) -> AdoptionRecord | None:
    """Also returns None if someone has edited the annotation into something else."""
    try:
        parts = json.loads(annotation(live, ADOPTED_FROM))
        former = parse_owner(json.dumps(parts["former"]))
        return AdoptionRecord(former, parts.get("owners", []), parts.get("images", []))
    except (TypeError, ValueError, KeyError):
        return None
