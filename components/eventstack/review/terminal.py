"""The review in colour, for a terminal."""

from collections.abc import Iterable

from eventstack.review import layout
from eventstack.review.diffs import diff_lines
from eventstack.review.model import Review

_BOLD, _RED, _GREEN, _YELLOW, _CYAN = "1", "31", "32", "33", "36"
_OUTCOME_COLOURS = {"unchanged": _GREEN, "changed": _YELLOW, "destructive": _RED, "failed": _RED}
_DIFF_COLOURS = {"+": _GREEN, "-": _RED, "!": _YELLOW, "@": _CYAN}


def to_terminal(review: Review, *, colour: bool) -> str:
    def paint(text: str, *codes: str) -> str:
        safe = layout.printable(text)
        return f"\x1b[{';'.join(codes)}m{safe}\x1b[0m" if colour and any(codes) else safe

    def section(title: str, sentences: Iterable[str], code: str) -> list[str]:
        lines = [f"  {paint(sentence, code)}".replace("\n", "\n    ") for sentence in sentences]
        return ["", paint(title, _BOLD), *lines] if lines else []

    lines = [paint(f"{review.stack}: {layout.headline(review)}", _BOLD, _OUTCOME_COLOURS[review.outcome])]
    lines += map(paint, layout.notes(review))
    lines += section("Errors", review.preview.errors, _RED)
    lines += section(layout.DESTRUCTIVE, layout.sentences(review, review.destructive), _RED)
    lines += section(layout.CONSEQUENCES, layout.sentences(review, review.consequences), "")
    lines += section(layout.DRIFT, layout.sentences(review, review.drift), _CYAN)
    lines += section(layout.WARNINGS, review.preview.warnings, _YELLOW)
    for name, changes in layout.by_component(layout.with_diffs(review)):
        lines += ["", paint(f"Diff of {name}", _BOLD)]
        lines += (f"  {paint(line, _DIFF_COLOURS.get(line[0], ''))}" for each in changes for line in diff_lines(each))
    return "\n".join((*lines, ""))
