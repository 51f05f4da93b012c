"""The code blocks of the manual's pages."""

import re
from typing import NamedTuple


class Block(NamedTuple):
    language: str
    text: str
    line: int


def code_blocks(page):
    text = page.read_text()
    return [
        Block(match[1], match[2], text.count("\n", 0, match.start()) + 1)
        for match in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    ]


def commands(console):
    """Each command of a `console` block, with the output that is shown for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", console, re.MULTILINE)


def is_shown_by(output, shown):
    """`…` stands for anything, and neither the amount of space nor a number of seconds counts."""
    output, *parts = (re.sub(r"\b\d+s\b", "0s", " ".join(text.split())) for text in (output, *shown.split("…")))
    return re.fullmatch(".*".join(map(re.escape, parts)), output) is not None
