"""Draws plans as a Mermaid flowchart. Ids are numbered, so that users' names appear only inside escaped labels."""

import itertools
import re
from collections.abc import Iterable

from eventstack.core.opaque import Value, with_labels
from eventstack.core.plan import Arrow, Box, Plan

_SHAPES = {"module": '["{}"]', "stream": '[("{}")]', "route": '(["{}"])', "consumer": '[/"{}"/]'}
_NOT_PLAIN = re.compile(r"[^\w ./,-]|(?<![^\W_])_|_(?![^\W_])")


def draw(plans: Iterable[Plan]) -> str:
    lines, edges, numbers = ["flowchart LR"], [], itertools.count()
    for plan in plans:
        shown = [each for entry in plan.resources for each in entry.shows]
        arrows = [each for each in shown if isinstance(each, Arrow)]
        ids: dict[tuple[str, str], str] = {}
        lines += [f'  subgraph n{next(numbers)}["{_label(plan.title)}"]'] if shown else []
        # A box that an entry shows by itself wins over an arrow's idea of it.
        for box in (*(each for each in shown if isinstance(each, Box)), *(end for each in arrows for end in each[:2])):
            if box[:2] not in ids:
                ids[box[:2]] = f"n{next(numbers)}"
                lines.append(f"    {ids[box[:2]]}{_SHAPES[box.shape].format(_label(*box.rows))}")
        lines += ["  end"] if shown else []
        for start, end, label, style in arrows:
            text = f'|"{_label(label)}"|' if label else ""
            edges.append(f"  {ids[start[:2]]} {style}{text} {ids[end[:2]]}")
    return "\n".join((*lines, *edges))


def _label(*rows: Value) -> str:
    return "<br>".join(_NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", with_labels(row)) for row in rows if row)
