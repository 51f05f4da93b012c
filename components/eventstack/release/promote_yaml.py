"""Edits the text of a YAML file so that it has other values, and leaves every other character as it is.

A value that several places share through an anchor is changed where it is written if all of them are to change. A place
that is to differ gets a value of its own, so each round of edits is followed by reading the text again.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import yaml

_MOST_ROUNDS = 30
_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")
_ANCHOR_AND_TAG = re.compile(r"([&!][^\s,\]}]*(\s+#.*)*\s*)*")
_SURROGATE = re.compile(r"(?<=\\u)[dD](?=[89a-fA-F])")
_PLAIN = re.compile(r"(?!(true|false|null|yes|no|on|off|y|n)$)([a-z]|\d+\.\d+\.\d)[-+\w./@:]*(?<!:)", re.IGNORECASE)


class CannotEditError(Exception):
    pass


@dataclass(eq=False)
class _Node:
    event: Any
    start: int
    end: int
    """A block collection ends with its last value."""
    children: list["_Node"] = field(default_factory=list)
    target: "_Node | None" = None
    """An alias stands for this node."""

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def resolved(self) -> "_Node":
        return self.target or self

    def own_entries(self) -> dict[str, tuple["_Node", "_Node"]]:
        pairs = zip(self.children[::2], self.children[1::2], strict=True) if self.is_mapping else ()
        return {getattr(key.resolved.event, "value", ""): (key, value) for key, value in pairs}

    def entries(self) -> dict[str, tuple["_Node", "_Node"]]:
        """Adds those that `<<` merges in."""
        own = self.resolved.own_entries()
        if "<<" not in own:
            return own
        merged = own.pop("<<")[1].resolved
        sources = [merged] if merged.is_mapping else reversed(merged.children)
        return {key: entry for source in sources for key, entry in source.entries().items()} | own


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def rewritten(text: str, wanted: Mapping[str, Any], load: Callable[[str], Any]) -> str:
    """`wanted` is what `load` gives for the text, with values changed and keys added. Other top keys hold anchors."""
    for _ in range(_MOST_ROUNDS):
        found = load(text) or {}
        if _is_same({key: found.get(key) for key in wanted}, wanted):
            return text
        editor = _Editor(text)
        edits = editor.shared_edits(found, wanted) or list(dict.fromkeys(editor.edits(found, wanted)))
        edits.sort(key=lambda edit: edit.start)
        for start, end, new in reversed(edits):
            text = text[:start] + new + text[end:]
    raise CannotEditError


def _is_same(found: Any, wanted: Any) -> bool:
    """An alias cannot drop a key that its anchor has gained. It sets that to `null`, which removes it."""
    if isinstance(found, list) and isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(_is_same, found, wanted))
    if not (isinstance(found, Mapping) and isinstance(wanted, Mapping)):
        return bool(found == wanted)
    return wanted.keys() <= found.keys() and all(_is_same(value, wanted.get(key)) for key, value in found.items())


class _Editor:
    def __init__(self, text: str) -> None:
        self._text = text
        self._newline = "\r\n" if "\r\n" in text else "\r" if "\r" in text else "\n"
        self._root = _parse(text)
        self._is_json = text.lstrip("\ufeff \t\r\n").startswith("{") and '"config"' in text
        self._new_anchors: dict[_Node, str] = {}

    def shared_edits(self, found: Any, wanted: Mapping[str, Any]) -> list[_Edit]:
        """Changes each value for which all who use it want the same."""
        wishes: dict[_Node, list[Any]] = defaultdict(list)
        changing: dict[_Node, Any] = {}

        def visit(node: _Node, has: Any, wants: Any) -> None:
            node = node.resolved
            if node.is_mapping and isinstance(wants, Mapping):
                for key, (_, value) in node.entries().items():
                    if node is not self._root or key in wants:
                        visit(value, has.get(key), wants.get(key))
                return
            wishes[node].append(wants)
            if has != wants:
                changing[node] = wants
            elif not node.is_mapping:
                for item, value in zip(node.children, has if isinstance(has, list) else (), strict=False):
                    visit(item, value, value)

        if self._root:
            visit(self._root, found, wanted)
        agreed = ((node, new) for node, new in changing.items() if all(each == new for each in wishes[node]))
        return [self._replace(node, new) for node, new in agreed if isinstance(node.event, yaml.ScalarEvent)]

    def edits(self, found: Any, wanted: Mapping[str, Any]) -> Iterator[_Edit]:
        """What is written in place comes first, because the aliases may then be right already."""
        if self._root is None:
            end = len(self._text)
            yield _Edit(end, end, self._lines_at(end, self._block(wanted, 0)))
            return
        both = list(self._mapping_edits(self._root, found, {**found, **wanted}))
        in_place = [edit for edit, is_in_place in both if is_in_place]
        yield from in_place or (edit for edit, _ in both)

    def _mapping_edits(self, node: _Node, found: Any, wanted: Mapping[str, Any]) -> Iterator[tuple[_Edit, bool]]:
        own, merged, added = node.own_entries(), node.entries(), list[tuple[str, Any, bool]]()
        for key in dict.fromkeys([*found, *wanted]):
            has, wants = found.get(key), wanted.get(key)
            if key in found and _is_same(has, wants):
                continue
            if key not in own and isinstance(has, Mapping) and isinstance(wants, Mapping):
                yield from ((edit, False) for edit in self._anchoring(*merged[key]))
                added.append((key, _Alias(self._anchor_of(merged[key][1].resolved)), False))
            elif key not in own:
                added.append((key, wants, key not in found))
            else:
                yield from self._value_edits(own[key][1], has, wants)
        for index, (key, wants, is_new) in enumerate(sorted(added, key=lambda each: not each[2])):
            yield self._add(node, key, wants, is_first=not (index or own)), is_new

    def _value_edits(self, node: _Node, has: Any, wants: Any) -> Iterator[tuple[_Edit, bool]]:
        are_mappings = isinstance(has, Mapping) and isinstance(wants, Mapping)
        if are_mappings and node.target:
            yield _Edit(node.start, node.end, f"{{<<: {self._text[node.start : node.end]}}}"), False
        elif are_mappings:
            yield from self._mapping_edits(node, has, wants)
        elif isinstance(has, list) and isinstance(wants, list) and not node.target:
            for item in zip(node.children, has, wants, strict=True):
                yield from () if _is_same(*item[1:]) else self._value_edits(*item)
        else:
            yield self._replace(node, wants), node.target is None

    def _anchor_of(self, node: _Node) -> str:
        if not (node.event.anchor or node in self._new_anchors):
            names = (f"shared-{number}" for number in count(1))
            taken = self._new_anchors.values()
            self._new_anchors[node] = next(each for each in names if each not in self._text and each not in taken)
        return str(node.event.anchor or self._new_anchors[node])

    def _anchoring(self, key: _Node, value: _Node) -> Iterator[_Edit]:
        """`<<` merges only one level, so the mapping below needs an anchor of its own."""
        if not value.resolved.event.anchor:
            place = self._text.index(":", key.end) + 1
            yield _Edit(place, place, f" &{self._anchor_of(value)}")

    def _replace(self, node: _Node, value: Any) -> _Edit:
        written = self._text[node.start : node.end].rstrip()
        before = _ANCHOR_AND_TAG.match(written)
        start = node.start + (before.end() if before else 0)
        is_empty = start == node.start + len(written)
        new = self._flow(value, getattr(node.event, "style", None))
        return _Edit(start, node.start + len(written), f" {new}" if is_empty else new)

    def _add(self, node: _Node, key: str, value: Any, *, is_first: bool) -> _Edit:
        if node.event.flow_style:
            place = node.children[-1].end if node.children else node.end - 1
            return _Edit(place, place, f"{'' if is_first else ', '}{self._flow(key)}: {self._flow(value)}")
        # A block of text ends after its line break.
        line_end = _LINE_BREAK.search(self._text, node.end - 1)
        place = line_end.end() if line_end else len(self._text)
        return _Edit(
            place, place, self._lines_at(place, self._block({key: value}, node.children[0].event.start_mark.column))
        )

    def _lines_at(self, place: int, lines: list[str]) -> str:
        """A file that ends without a line break still does afterwards."""
        if self._text[:place].lstrip("\ufeff") and not _LINE_BREAK.match(self._text, place - 1):
            return "".join(self._newline + line for line in lines)
        return "".join(line + self._newline for line in lines)

    def _block(self, mapping: Mapping[str, Any], indent: int) -> list[str]:
        lines = []
        for key, value in mapping.items():
            if isinstance(value, Mapping) and value:
                lines += [f"{' ' * indent}{self._flow(key)}:", *self._block(value, indent + 2)]
            else:
                lines.append(f"{' ' * indent}{self._flow(key)}: {self._flow(value)}")
        return lines

    def _flow(self, value: Any, quote: str | None = None) -> str:
        if isinstance(value, _Alias):
            return f"*{value.name}"
        if isinstance(value, Mapping):
            return f"{{{', '.join(f'{self._flow(key)}: {self._flow(item)}' for key, item in value.items())}}}"
        if isinstance(value, str) and quote == "'":
            return "'" + value.replace("'", "''") + "'"
        is_plain = isinstance(value, str) and quote != '"' and not self._is_json and _PLAIN.fullmatch(value)
        return value if is_plain else json.dumps(value, ensure_ascii=False)


class _Alias(NamedTuple):
    name: str


def _parse(text: str) -> _Node | None:
    """libyaml counts columns in characters, without a byte order mark."""
    body = text.removeprefix("\ufeff")
    starts = [len(text) - len(body), *(found.end() for found in _LINE_BREAK.finditer(text)), len(text)]
    anchors: dict[str, _Node] = {}
    parents = [_Node(None, 0, 0)]
    event: Any
    for event in yaml.parse(_SURROGATE.sub("0", body), yaml.CSafeLoader):
        start, end = (starts[mark.line] + mark.column for mark in (event.start_mark, event.end_mark))
        if isinstance(event, yaml.CollectionEndEvent):
            closed = parents.pop()
            closed.end = end if closed.event.flow_style else closed.children[-1].end
        elif isinstance(event, yaml.NodeEvent):
            node = _Node(event, start, end)
            parents[-1].children.append(node)
            if isinstance(event, yaml.AliasEvent):
                node.target = anchors[str(event.anchor)]
            elif event.anchor:
                anchors[event.anchor] = node
            if isinstance(event, yaml.CollectionStartEvent):
                parents.append(node)
    return next((root for root in parents[0].children if root.is_mapping), None)
