"""The marks and plain data of an adoption, for the packages that `adoption` itself builds on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from eventstack.model.diagnostics import Record, message
from eventstack.model.differences import FieldChange, Hidden, inline
from eventstack.model.kubernetes.names import APPLIED
from eventstack.model.problems import EventstackError

ADOPTED_FROM = "eventstack.dev/adopted-from"
"""This annotation records an object's former owner until the takeover is finished or undone."""
ADOPTING = "eventstack.dev/adopting"
"""This annotation stays on an adopted object until a run has deployed its whole component."""
APPLIED_ON_ADOPTION = f"{APPLIED}-on-adoption"
"""Our first apply sets this annotation. Each adoption has a new value, so Pulumi applies even what is in its state."""
ORIGINAL_LABEL = "eventstack.dev/original"
"""This label marks a Secret that holds an object as its former owner left it."""
ORIGINAL_OWNER = "eventstack.dev/former-owner"
"""This annotation of such a Secret records the former owner."""
HANDED_BACK = "handedBack"
"""`takeover undo` adds this key to the stored inputs of the Inventory and of the Adoption step. It gives, for each
component, the keys of the entries that no run may adopt again."""
HOW_TO_END = "To keep it, run `eventstack takeover finish`. To hand it back, run `eventstack takeover undo`."
_LONGEST_VALUE = 240


@dataclass(frozen=True)
class AdoptionProgress:
    """How far earlier runs got with an object that this run adopts."""

    is_begun: bool = False
    """An unfinished run has marked the object as ours."""
    is_applied: bool = False
    """That run has also written the config to it."""


class OwnerMark(NamedTuple):
    """The mark on a resource that is not a Kubernetes object, such as a stream."""

    owner: str | None
    adopted_from: str | None
    """The record of the former owner stays until the takeover is finished."""


@dataclass(frozen=True)
class OwnerRecord:
    """A former owner, as the program passes it to the handler that writes the mark."""

    text: str
    """The handler stores this in the mark. Only `adoption` can read it."""
    description: str

    def __str__(self) -> str:
        return self.description

    def as_input(self) -> str:
        return json.dumps(json.loads(self.text) | {"description": self.description})

    @classmethod
    def parse(cls, given: str) -> Self:
        record = json.loads(given)
        description = record.pop("description")
        return cls(json.dumps(record, separators=(",", ":")), description)


UNKNOWN_OWNER = OwnerRecord('{"sort":"other"}', "whoever made it")


@dataclass(frozen=True)
class TakeoverReport:
    """What a run says of one resource that it takes over. `pulumi preview` prints it like this:

        takes over Deployment shop/orders from the Helm release shop
          * restarts orders: image v1 → v2
          - spec.template.spec.containers[orders].image: orders:v1
          + spec.template.spec.containers[orders].image: orders:v2

    A destructive effect has `!` in place of `*`.
    """

    title: str
    """A review matches this with `Change.title`."""
    former: str
    effects: Sequence[tuple[str, bool]] = ()
    """Each text comes with whether the effect is destructive."""
    fields: Sequence[FieldChange] = ()
    """The old values are the live ones. Whoever makes the report must hide those that may be secret."""

    @property
    def heading(self) -> str:
        return f"takes over {self.title} from {self.former}"

    def __str__(self) -> str:
        data = self.to_data()
        lines = [f"{'!' if is_destructive else '*'} {text}" for text, is_destructive in data["effects"]]
        for name, old, new in data["fields"]:
            lines += (f"{sign} {name}: {value}" for sign, value in (("-", old), ("+", new)) if value is not None)
        return "\n  ".join((self.heading, *lines))

    def as_message(self) -> str:
        """Returns what to log: the text for a person, or the data if a command reads the run."""
        return message(str(self), Record("takeover", self.to_data()))

    def to_data(self) -> dict[str, Any]:
        """Returns JSON data in which each value is one short line of text."""
        return {
            "title": self.title,
            "former": self.former,
            "effects": [[_one_line(text), is_destructive] for text, is_destructive in self.effects],
            "fields": [[_one_line(field.name), _shortened(field.old), _shortened(field.new)] for field in self.fields],
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        effects = [(text, is_destructive) for text, is_destructive in data["effects"]]
        fields = [FieldChange((name,), old and Hidden(old), new and Hidden(new)) for name, old, new in data["fields"]]
        return cls(data["title"], data["former"], effects, fields)


def handed_back_error(title: str) -> EventstackError:
    name = title.partition("/")[2]
    return EventstackError(
        f"what {name} had taken over was handed back by `eventstack takeover undo`. Remove that from the "
        f"config, with its `adopt`. Or, to take it over again, first run `eventstack takeover retry {name}`."
    )


def _one_line(text: str) -> str:
    return text if text.isprintable() else json.dumps(text)


def _shortened(value: Any) -> str | None:
    if value is None:
        return None
    text = _one_line(inline(value))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… ({len(text):,} characters)"
