"""Writes new values into an environment's own file, and proves by planning that nothing else changes with them."""

import codecs
import io
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from eventstack.model.differences import dig
from eventstack.model.documents import load_documents, read_content
from eventstack.model.merge import merge, without_nulls
from eventstack.model.problems import EventstackError, format_path
from eventstack.program.config import Environment
from eventstack.program.offline import CheckResult, check_target
from eventstack.program.project import PREFIX, Target, key_text, only_mapping, relative_to_cwd
from eventstack.release.promote_versions import Keys
from eventstack.release.promote_yaml import CannotEditError, rewritten
from eventstack.stack.spec.stack import StackSpec

Values = Mapping[str, Mapping[Keys, str | None]]
"""By each stack's key in the config, the values that it gets."""

_STACKS, _OWN_DEFAULTS, _DEFAULTS = (PREFIX + key for key in ("stacks", "environmentDefaults", "defaults"))
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def merged_stacks(environment: Environment) -> dict[str, Any]:
    sections = environment.sections
    return {key: merge(sections.all_defaults, stack or {}, StackSpec) for key, stack in sections.stacks.items()}


@dataclass(frozen=True)
class TargetFile:
    target: Target
    catalogs: Sequence[str]

    @property
    def name(self) -> str:
        return str(relative_to_cwd(self.target.file))

    @cached_property
    def content(self) -> bytes:
        return read_content(self.target.file)

    @property
    def _encoding(self) -> str:
        """None of these takes a byte order mark off, so that is written back."""
        return _ENCODINGS.get(self.content[:2], "utf-8")

    def text_of(self, content: bytes) -> str:
        return content.decode(self._encoding)

    @cached_property
    def checked(self) -> CheckResult:
        _ = self.content  # Whatever changes from here on is noticed before the file is written.
        checked = check_target(self.target, self.catalogs)
        if checked.mistakes:
            raise EventstackError("\n".join([f"{self.name} has mistakes:", *map(str, checked.mistakes)]))
        return checked

    def _load(self, text: str) -> Any:
        document = only_mapping(load_documents(io.BytesIO(text.encode()), self.name))
        return document and _with_text_keys(document.data)

    def with_values(self, values: Values) -> tuple[bytes, CheckResult]:
        """Returns the file's new content and its plan."""
        text = self.text_of(self.content)
        config = (self._load(text) or {}).get("config") or {}
        for path, value in self._places(values, config).items():
            _put(config, path, value)
        try:
            content = rewritten(text, {"config": config}, self._load).encode(self._encoding)
        except (CannotEditError, EventstackError):
            raise self._cannot("the way it is written allows no edit that changes only these values", values) from None
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, self.target.file.name)).write_bytes(content)
            after = check_target(self.target._replace(file=file), self.catalogs)
        if after.mistakes:
            mistakes = (str(each).replace(str(file), self.name) for each in after.mistakes)
            raise EventstackError("\n".join([f"{self.name} stays as it is, since it would have mistakes:", *mistakes]))
        wanted = _with_text_keys(merged_stacks(self.checked.environment))
        for stack, changes in values.items():
            for keys, value in changes.items():
                _put(wanted, (stack, *keys), value)
        if without_nulls(_with_text_keys(merged_stacks(after.environment))) != without_nulls(wanted):
            raise self._cannot("the edit would change more than these values", values)
        return content, after

    def _places(self, values: Values, own: Mapping[str, Any]) -> dict[Keys, str | None]:
        """A value goes into the defaults only if every stack that would get it from there is to have it."""
        environment, files = self.checked.environment, self.target.read_config()
        stacks = environment.sections.stacks
        # A key of this file takes the place of Pulumi.yaml's, whole.
        writable = {key for key in (_STACKS, _OWN_DEFAULTS, _DEFAULTS) if _is_writable(key, own, files.values)}
        wishes: dict[Keys, dict[str, str | None]] = defaultdict(dict)
        for stack, changes in values.items():
            for keys, value in changes.items():
                wishes[keys][stack] = value
        places: dict[Keys, str | None] = {}
        for keys, by_stack in wishes.items():
            heirs = [key for key, stack in stacks.items() if not _decides(stack, keys)]
            layer = _OWN_DEFAULTS if _decides(environment.sections.environment_defaults, keys) else _DEFAULTS
            is_written_here = _decides(own.get(layer), keys)
            layer = layer if is_written_here else _OWN_DEFAULTS
            is_agreed = set(heirs) <= by_stack.keys() and len({by_stack[key] for key in heirs}) == 1
            # Otherwise a stack that lacks the module would get one.
            has_holder = len(keys) == 1 or dig(environment.sections.all_defaults, *keys[:2]) is not None
            has_holder = has_holder or all(dig(stacks[key], *keys[:2]) is not None for key in heirs)
            is_better = is_written_here or _STACKS not in writable
            is_better = is_better or (len(heirs) > 1 and dig(environment.sections.all_defaults, *keys) is not None)
            if is_agreed and has_holder and is_better and layer in writable:
                places[layer, *keys] = by_stack[heirs[0]]
                by_stack = {key: value for key, value in by_stack.items() if key not in heirs}
            if by_stack and _STACKS not in writable:
                cause = f"`{_STACKS}` is not a mapping in it, and one there would take the place of all the stacks"
                raise self._cannot(cause, values)
            places |= {(_STACKS, stack, *keys): value for stack, value in by_stack.items()}
        return places

    def _cannot(self, cause: str, values: Values) -> EventstackError:
        lines = (
            f"  {format_path((_STACKS, stack, *keys))}: {value or 'null'}"
            for stack, changes in values.items()
            for keys, value in changes.items()
        )
        return EventstackError("\n".join([f"{self.name} stays as it is, since {cause}. Set these yourself:", *lines]))

    def refuse_if_shared(self) -> None:
        for name, file in self.target.project.config_files().items():
            if name != self.target.environment and file.resolve() == self.target.file.resolve():
                raise EventstackError(
                    f"{self.name} is also the file of {name}, which would change too. Give each a file of its own, "
                    f"with the shared part under `{PREFIX}include`."
                )


def _is_writable(key: str, own: Mapping[str, Any], with_projects: Mapping[str, Any]) -> bool:
    return isinstance(own.get(key), Mapping) or with_projects.get(key) is None


def _decides(layer: Any, keys: Keys) -> bool:
    """Tells whether a layer of config sets the value, or removes it or what holds it."""
    for key in keys:
        if not isinstance(layer, Mapping) or key not in layer:
            return False
        if (layer := layer[key]) is None:
            break
    return True


def _put(tree: dict[str, Any], path: Keys, value: str | None) -> None:
    for key in path[:-1]:
        tree[key] = tree.get(key) or {}
        tree = tree[key]
    tree[path[-1]] = value


def _with_text_keys(tree: Any) -> Any:
    """The copy shares no part with another, as an alias does."""
    if isinstance(tree, Mapping):
        return {key_text(key): _with_text_keys(value) for key, value in tree.items()}
    return list(map(_with_text_keys, tree)) if isinstance(tree, list) else tree
