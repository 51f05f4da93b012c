"""States the promises over what a history saw. It knows no kind of data, and nothing of the guard."""

from collections import Counter, defaultdict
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
    is_shared: bool = False
    """Something of someone else's would go with it, so `ephemeral` does not cover it."""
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
        return thing.is_ours and (is_named or (thing.name.owner in ephemeral and not thing.is_shared))


def _unambiguous(name, names):
    return [form for form in name.forms if not any(form in other.forms for other in names - {name})]


def silent_losses(before, after, consent) -> Iterator[str]:
    remaining = {item for thing in after for item in thing.holds | thing.also_has}
    births = {(thing.name, thing.place): thing.birth for thing in after if thing.birth}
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


def untrue_preview(refused_by_preview, refused_by_up, busy) -> Iterator[str]:
    """`busy` has the names of what pods fill and empty, where the world does change between a preview and its run."""
    steady = [
        set(names) - {form for name in busy for form in name.forms} for names in (refused_by_preview, refused_by_up)
    ]
    if (steady[0] and not refused_by_up) or (steady[1] and not refused_by_preview):
        yield f"untrue preview: it refused {refused_by_preview}, and `up` refused {refused_by_up}"


class Event(NamedTuple):
    number: int  # also its body
    subject: str


class Ledger:
    """Which acknowledged events each consumer is owed, and which it has handled."""

    def __init__(self):
        self._debts = []
        """Each is an event, and the consumers of which one must get it."""
        self._handled = defaultdict(set)
        self._delivered = defaultdict(set)
        self._repeats = Counter()
        self.counts = Counter()

    def owe(self, event, consumers):
        self._debts += [(event, {consumer}) for consumer in consumers]
        self.counts["owed"] += len(consumers)

    def hand_over(self, successors):
        """Where a subject goes to another consumer, either may get its events."""
        for event, consumers in self._debts:
            consumers.update(*[successors(consumer, event.subject) for consumer in consumers])

    def deliver(self, consumer, server, number, *, is_handled):
        """It is handled if the server has confirmed the answer. A copy on another server may bring it again."""
        self._repeats[consumer] += (server, number) in self._handled[consumer]
        self._delivered[number].add(consumer)
        self._handled[consumer].update([(server, number)] if is_handled else [])

    @property
    def readers(self):
        return [*self._handled]

    def owed(self, consumer):
        return {event.number for event, each in self._debts if consumer in each and not self._is_paid(event, each)}

    def _is_paid(self, event, consumers):
        return bool(consumers & self._delivered[event.number])

    def allow_repeats(self, consumer):
        self._handled.pop(consumer, None)
        self._repeats.pop(consumer, None)

    def write_off(self, consumer, numbers=None):
        """For what the user or a limit has dropped."""
        gone = self.owed(consumer) if numbers is None else numbers
        kept = [(event, each) for event, each in self._debts if consumer not in each or event.number not in gone]
        self.counts["given up"] += len(self._debts) - len(kept)
        self._debts = kept

    def audit(self, is_coming, has_consent=lambda consumer: False):
        """Says each broken promise once. `is_coming(consumer, number)` tells whether it is still going to get that."""
        lost, waiting = defaultdict(Counter), []
        for event, consumers in self._debts:
            if self._is_paid(event, consumers):
                self.counts["delivered"] += 1
            elif any(is_coming(consumer, event.number) for consumer in consumers):
                waiting.append((event, consumers))
            elif any(map(has_consent, consumers)):
                self.counts["given up"] += 1
            else:
                self.counts["lost"] += 1
                lost[" or ".join(sorted(each.short for each in consumers))][event.subject] += 1
        repeats, self._debts, self._repeats = +self._repeats, waiting, Counter()
        found = [f"lost events: {names} will never get {dict(subjects)}" for names, subjects in lost.items()]
        return found + [
            f"repeated events: {consumer.short} got {count} again that it had handled"
            for consumer, count in repeats.items()
            if not has_consent(consumer)
        ]
