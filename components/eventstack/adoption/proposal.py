"""What a command would do. Making one changes nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from eventstack.model.kubernetes.manifests import ObjectId
from eventstack.model.problems import EventstackError


@dataclass
class Proposal:
    refusal: str
    """Heads the obstacles."""
    lines: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    steps: list[Callable[[], object]] = field(default_factory=list)
    """Each can be repeated, and what tells that a takeover is open goes last."""
    afterwards: list[str] = field(default_factory=list)

    def show(self, heading: str, items: Iterable[str]) -> None:
        if rows := [f"    {item}" for item in items]:
            self.lines += (f"  {heading}:", *rows)

    def raise_obstacles(self) -> None:
        if self.obstacles:
            listed = (f"- {each}" for each in dict.fromkeys(self.obstacles))
            raise EventstackError("\n".join((f"{self.refusal}, and nothing was changed:", *listed)))


def by_kind(identities: Iterable[ObjectId]) -> list[str]:
    names = defaultdict(list)
    for each in identities:
        names[each.kind].append(str(each).partition(" ")[2])
    return [f"{kind} {', '.join(found)}" for kind, found in names.items()]
