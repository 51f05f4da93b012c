"""Draws plans as a Mermaid flowchart. Ids are numbered, so that users' names appear only inside escaped labels."""

import itertools
import re
from collections.abc import Iterable

from eventstack.model.opaque import Value, with_labels
from eventstack.model.plan import Arrow, Box, Plan

_SHAPES = {"module": '["{}"]', "stream": '[("{}")]', "route": '(["{}"])', "consumer": '[/"{}"/]'}
_NOT_PLAIN = re.compile(r"[^\w ./,-]|(?<![^\W_])_|_(?![^\W_])")


def draw(plans: Iterable[Plan]) -> str:
    lines, numbers = ["flowchart LR"], itertools.count()
    arrows: list[tuple[Plan, Arrow]] = []
    ids: dict[tuple[str, str, str], str] = {}
    for plan in plans:
        shown = [each for entry in plan.resources for each in entry.shows]
        own = [each for each in shown if isinstance(each, Arrow)]
        arrows += ((plan, arrow) for arrow in own)
        lines += [f'  subgraph n{next(numbers)}["{_label(plan.title)}"]'] if shown else []
        # A box that an entry shows by itself wins over an arrow's idea of it.
        for box in (*(each for each in shown if isinstance(each, Box)), *(end for each in own for end in each[:2])):
            if box.home is None and (key := _key(plan, box)) not in ids:
                ids[key] = f"n{next(numbers)}"
                lines.append(f"    {ids[key]}{_SHAPES[box.shape].format(_label(*box.rows))}")
        lines += ["  end"] if shown else []
    for plan, (start, end, label, style) in arrows:
        text = f'|"{_label(label)}"|' if label else ""
        lines.append(f"  {ids[_key(plan, start)]} {style}{text} {ids[_key(plan, end)]}")
    return "\n".join(lines)


def _key(plan: Plan, box: Box) -> tuple[str, str, str]:
    return box.home or plan.title, box.shape, box.key


def _label(*rows: Value) -> str:
    return "<br>".join(_NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", with_labels(row)) for row in rows if row)
