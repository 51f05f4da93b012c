"""What a change would destroy, and the names by which a user allows that."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Asset(NamedTuple):
    """Something that holds data, and whose loss is allowed by name."""

    component: str
    """The component's title, such as `StackComponent/shop`."""
    noun: str
    name: str

    @property
    def names(self) -> tuple[str, str, str]:
        """The forms that `allowLoss` accepts, shortest first."""
        component_name = self.component.partition("/")[2]
        return self.name, f"{component_name}:{self.name}", f"{component_name}:{self.noun}:{self.name}"


class Container(NamedTuple):
    """An asset of the same component that takes another with it, so that consent for it covers both."""

    noun: str
    name: str


@dataclass(frozen=True)
class Loss:
    name: str
    effect: str
    """One line for the user, such as `deletes stream orders, 1,204 messages`."""
    noun: str = field(default="", compare=False)
    container: Container | None = field(default=None, compare=False)
    advice: str = field(default="", compare=False)
    is_foreign: bool = field(default=False, compare=False)
    """It is someone else's, so `ephemeral` does not allow it."""
