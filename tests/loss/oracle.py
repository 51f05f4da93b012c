"""Judges one run by the data before and after it. It knows no kind of data, and nothing of the guard."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Name(NamedTuple):
    owner: str  # a stack or a broker
    noun: str
    short: str

    @property
    def forms(self):
        """The shortest first."""
        return [self.short, f"{self.owner}:{self.short}", f"{self.owner}:{self.noun}:{self.short}"]


@dataclass(frozen=True)
class Thing:
    """Something live that can hold data. An item is any value that stands for one piece of data, and for no other."""

    name: Name
    place: str  # a server or a namespace
    holds: frozenset = frozenset()
    """The items that may go only with consent."""
    also_has: frozenset = frozenset()
    """Items that need no consent here, but are not gone either."""
    part_of: Name | None = None
    """Whose consent covers this too."""
    is_ours: bool = True
    birth: str | None = None
    """If set, a replacement needs consent even while it is empty."""
    facts: Any = field(default=None, compare=False, repr=False)
    """For its kind."""

    @property
    def names(self):
        return [self.name, self.part_of] if self.part_of else [self.name]


@dataclass(frozen=True)
class Consent:
    """Where the rules leave room, such as for a name that only an old state has, either reading passes."""

    given: frozenset
    sure_names: frozenset
    """Those that are certainly in the environment."""
    possible_names: frozenset
    sure_ephemeral: frozenset = frozenset()
    possible_ephemeral: frozenset = frozenset()

    def sure_forms(self, name):
        return _unambiguous(name, self.possible_names)

    def possible_forms(self, name):
        return _unambiguous(name, self.sure_names)

    def surely_covers(self, thing):
        return self._covers(thing, self.sure_ephemeral, self.sure_forms)

    def possibly_covers(self, thing):
        return self._covers(thing, self.possible_ephemeral, self.possible_forms)

    def _covers(self, thing, ephemeral, forms):
        is_named = any(self.given.intersection(forms(name)) for name in thing.names)
        return thing.is_ours and (thing.name.owner in ephemeral or is_named)


def _unambiguous(name, names):
    return [form for form in name.forms if not any(form in other.forms for other in names - {name})]


def silent_losses(before, after, consent) -> Iterator[str]:
    remaining = {item for thing in after for item in thing.holds | thing.also_has}
    births = {(thing.name, thing.place): thing.birth for thing in after}
    for thing in before:
        if consent.possibly_covers(thing):
            continue
        title = f"{'the' if thing.is_ours else 'the foreign'} {thing.name.noun} {thing.name.short} in {thing.place}"
        if gone := thing.holds - remaining:
            yield f"silent loss: {title} lost {len(gone)} of its {len(thing.holds)} items"
        elif thing.birth and births.get((thing.name, thing.place), thing.birth) != thing.birth:
            yield f"silent loss: {title} was replaced"


def wrong_refusals(printed, endangered, consent) -> Iterator[str]:
    """`endangered` has all that the run could harm, so any other refusal is of a harmless change."""
    open_to_refusal = [thing.name for thing in endangered if not consent.surely_covers(thing)]
    open_to_refusal += [thing.part_of for thing in endangered if thing.part_of and not thing.is_ours]
    for form in printed:
        meant = [name for name in open_to_refusal if form in name.forms]
        if not meant:
            yield f"needless refusal: {form} loses nothing, or has consent"
        elif not any(form in consent.possible_forms(name) for name in meant):
            yield f"wrong name: {form} means more than one thing"
        elif all(len(consent.sure_forms(name)[0]) < len(form) for name in meant):
            yield f"wrong name: {form} has a shorter form"
