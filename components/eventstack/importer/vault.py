"""Where the secrets of an import go, so that the config has only references."""

import re
from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Vault:
    """Takes inline secrets, and gives references to stand in their place."""

    kind: Literal["env", "config"] = "env"
    values: dict[str, str | None] = field(default_factory=dict, repr=False)
    """None for one that the user has to supply."""

    def keep(self, title: str, value: str | None) -> dict[str, str]:
        words = re.findall("[a-z0-9]+", title.lower())
        words = ["stack", *words] if words[0][0].isdigit() else words
        stem, separator = ("_".join(words).upper(), "_") if self.kind == "env" else ("-".join(words), "-")
        name, number = stem, 1
        while self.values.setdefault(name, value) != value:
            number += 1
            name = f"{stem}{separator}{number}"
        return {self.kind: name}
