"""Prints lines and tables: with rich on a terminal, and plain elsewhere. No text in them can act on the terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple


class Line(NamedTuple):
    text: str = ""
    style: str = ""
    indent: int = 0


class Grid(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[Line]]


Block = Line | Grid


def escaped(text: str) -> str:
    """Writes out each character that a terminal would obey or hide, as `\\x1b`."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def show(blocks: Iterable[Block]) -> None:
    if sys.stdout.isatty():
        from rich.console import Console  # rich is slow to import, and a pipe does not need it

        console = Console()
        for block in blocks:
            # The terminal wraps a line itself, so that a command in it can be copied whole.
            console.print(_rich(block), soft_wrap=isinstance(block, Line))
    else:
        print("\n".join(line for block in blocks for line in _plain(block)), flush=True)


@contextmanager
def live_display() -> Iterator[Callable[[Iterable[Block]], None]]:
    """Yields a function that draws blocks over those of its last call."""
    from rich.console import Group
    from rich.live import Live

    with Live(auto_refresh=False) as live:
        yield lambda blocks: live.update(Group(*map(_rich, blocks)), refresh=True)


def _plain(block: Block) -> list[str]:
    if isinstance(block, Line):
        return [" " * block.indent + escaped(block.text)]
    rows = [[header.upper() for header in block.headers], *([escaped(cell.text) for cell in row] for row in block.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _rich(block: Block) -> Any:
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    if isinstance(block, Line):
        return Text(_plain(block)[0], block.style, overflow="fold")  # a Text is never read as markup
    columns = (Column(Text(header.upper()), overflow="fold") for header in block.headers)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in block.rows:
        table.add_row(*map(_rich, row))
    return table
