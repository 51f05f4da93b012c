"""Moves Secrets' values, and whatever looks like a password, out of the objects and into the vault."""

import base64
import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

from eventstack.importer.defaults import Json, containers_of, template_of
from eventstack.importer.inputs import Found
from eventstack.importer.passwords import Passwords
from eventstack.importer.report import Report
from eventstack.importer.shapes import type_of
from eventstack.importer.vault import Vault
from eventstack.model.differences import SECRET, Hidden, dig, mappings_at
from eventstack.model.opaque import substitute
from eventstack.model.problems import ConfigPath, format_path
from eventstack.model.sensitive import as_text, places_in

VARIABLE = re.compile(r"\$\$|\$\(([^)]*)\)")

_AS_A_SECRET = {"configMap": "secret", "configMapRef": "secretRef", "configMapKeyRef": "secretKeyRef"}
_NAMES_OR_CIPHERS = {"secretKey", "encryptedData"}
"""Fields of ExternalSecrets and SealedSecrets."""
_OPTION = re.compile(r"--[a-z.-]+")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def with_references(tree: Any) -> Any:
    """With its reference in the place of each value that was withheld."""
    return substitute(tree, lambda hidden: dict([hidden.identity]), lambda part: isinstance(part, Hidden))


@dataclasses.dataclass(frozen=True)
class Withholder:
    passwords: Passwords
    vault: Vault
    report: Report
    _titles: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict, repr=False)

    def withhold(self, objects: list[Found]) -> list[Found]:
        """Changes the objects, so that a `Hidden` stands for each secret. Gives those that can be imported."""
        kept = [each for each in objects if type_of(each.manifest) != "v1 Secret" or self._decode(each)]
        for each in kept:
            self._learn(each)
        for each in kept:
            if type_of(each.manifest) == "v1 ConfigMap":
                self._config_map(each, [other for other in kept if other.namespace == each.namespace])
        for each in kept:
            if type_of(each.manifest) == "v1 Secret":
                values = each.manifest["stringData"]
                values |= {key: self._hide(each, key, value) for key, value in values.items() if value}
            for container in _containers(each):
                self._container(each, container)
            self.refuse_any(each.place, each.manifest)
        return kept

    def refuse_any(self, place: str, tree: Json) -> None:
        for path, name in self._places(tree):
            self.report.error(
                f"{place}: {format_path(path)}",
                "this looks like a password, and no reference can stand here",
                f"Take it out of the input. If it is none, add `--public '{name}'`.",
            )

    def _places(self, tree: Json) -> Iterator[tuple[ConfigPath, str]]:
        for path, text in places_in(tree, lambda part: isinstance(part, str)):
            name = next(part for part in reversed(path) if isinstance(part, str))
            holder: Any = tree
            for part in path[:-1]:
                holder = holder[part]
            is_pair = path[-1] == "value" and isinstance(holder.get("name"), str)
            name = holder["name"] if is_pair else name
            is_named = self.passwords.is_named if is_pair else self.passwords.is_in_field
            is_harmless = _NAMES_OR_CIPHERS.intersection(path) or (is_pair and "$(" in text)
            if (is_named(name, text) and not is_harmless) or self.passwords.spans(name, text):
                yield path, name

    def _hide(self, found: Found, name: str, value: str) -> Hidden:
        """Workloads that have the same value under the same name share its reference."""
        title = self._titles.setdefault((name, value), f"{found.name} {name}")
        (reference,) = self.vault.keep(title, value).items()
        return Hidden(SECRET.label, reference)

    def _decode(self, found: Found) -> bool:
        secret = found.manifest
        try:
            values = {
                key: as_text(base64.b64decode("".join(value.split()), validate=True))
                for key, value in secret.pop("data", {}).items()
            }
        except ValueError:
            self.report.error(found.place, "its `data` is not base64", "Correct it, or write it under `stringData`.")
            return False
        secret["stringData"] = values = values | secret.get("stringData", {})
        if binary := [key for key, value in values.items() if _NOT_TEXT.search(value)]:
            self.report.note(
                found.place,
                f"left out, since no variable can hold the bytes of `{binary[0]}`. Pods go on reading the one in the "
                "cluster. To deploy it too, add it to `objects` with `{file: PATH}` under `stringData`.",
            )
        elif not found.is_live:
            self.report.note(
                found.place,
                "these values may not be the cluster's. If a chart draws them at random, import the live Secret.",
            )
        return not binary

    def _learn(self, found: Found) -> None:
        for key, value in found.manifest["stringData"].items() if type_of(found.manifest) == "v1 Secret" else ():
            self.passwords.learn(key, value, is_in_a_secret=True)
        for entry in (entry for container in _containers(found) for entry in container.get("env", ())):
            if "$" not in entry.get("value", "$"):
                self.passwords.learn(entry["name"], entry["value"])

    def _config_map(self, found: Found, neighbours: list[Found]) -> None:
        """It cannot hold a reference, so one with a password becomes a Secret, and its readers follow."""
        data, passwords = found.manifest.get("data", {}), self.passwords
        keys = [
            key
            for key, text in data.items()
            if passwords.spans(key, text) or ("\n" not in text.strip() and passwords.is_named(key, text))
        ]
        if not keys:
            return
        readers = [
            source
            for each in neighbours
            for source in _sources(each)
            if any(dig(source, field, "name") == found.name for field in _AS_A_SECRET)
        ]
        is_taken = any((each.kind, each.name) == ("Secret", found.name) for each in neighbours)
        if not readers or found.manifest.get("binaryData"):
            for key in keys:
                self.report.error(
                    f"{found.place}: {format_path(('data', key))}",
                    "this looks like it holds a password, and a ConfigMap takes no reference",
                    f"Add `--skip 'ConfigMap/{found.name}'`, or if it holds none, `--public '{key}'`.",
                )
                del data[key]
            return
        former, name = found.name, f"{found.name}-config" if is_taken else found.name
        for source in readers:
            field = next(field for field in _AS_A_SECRET if field in source)
            reference = source.pop(field)
            del reference["name"]
            is_volume = field == "configMap" and "name" in source
            source[_AS_A_SECRET[field]] = {"secretName" if is_volume else "name": name, **reference}
        found.manifest |= {"kind": "Secret", "stringData": found.manifest.pop("data")}
        found.manifest["metadata"]["name"] = name
        self.report.note(
            found.place,
            f"`{keys[0]}` looks like it holds a password, so pods now read the Secret {name}. Delete the ConfigMap "
            f"{former} after `up`. If it holds none, add `--public '{keys[0]}'`.",
        )

    def _container(self, found: Found, container: Json) -> None:
        """A password inside an argument becomes a variable, which Kubernetes puts back where it stood."""
        added: list[Json] = []
        taken = {entry["name"] for entry in container.get("env", ())}
        free = (name for number in itertools.count(1) if (name := f"SECRET_{number}") not in taken)

        def expands(variable: str | None) -> bool:
            return bool(variable and (variable in taken or ("envFrom" in container and variable.isupper())))

        def by_variables(name: str, text: str, spans: list[tuple[int, int]]) -> str:
            for start, end in reversed(spans):
                references = [each.span() for each in VARIABLE.finditer(text, start, end) if expands(each[1])]
                edges = [start, *itertools.chain(*references), end]
                for first, last in reversed(list(zip(edges[::2], edges[1::2], strict=True))):
                    if part := text[first:last].replace("$$", "$"):
                        added.append({"name": next(free), "value": self._hide(found, name, part)})
                        text = f"{text[:first]}$({added[-1]['name']}){text[last:]}"
            return text

        for entry in (entry for entry in container.get("env", ()) if "value" in entry):
            name, text = entry["name"], entry["value"]
            spans, is_named = self.passwords.spans(name, text), self.passwords.is_named(name, text)
            if any(map(expands, VARIABLE.findall(text))):
                entry["value"] = by_variables(name, text, spans)
            elif spans or is_named:
                entry["value"] = self._hide(found, name, text.replace("$$", "$"))
        before = ""
        for key in ("command", "args"):
            for index, text in enumerate(container.get(key, ())):
                option = before if before.startswith("-") and "=" not in before else text.partition("=")[0]
                is_named = option == before and not text.startswith("-") and self.passwords.is_in_field(before, text)
                spans = [(0, len(text))] if is_named else self.passwords.spans(option, text)
                container[key][index], before = (
                    by_variables(option if _OPTION.fullmatch(option) else key, text, spans),
                    text,
                )
        if added:
            container["env"] = added + container.get("env", [])


def _containers(found: Found) -> list[Json]:
    return containers_of(template["spec"]) if (template := template_of(found.manifest)) else []


def _sources(found: Found) -> Iterator[Json]:
    """Each mapping of its pod that may name a ConfigMap."""
    for container in _containers(found):
        yield from container.get("envFrom", ())
        yield from (entry["valueFrom"] for entry in container.get("env", ()) if "valueFrom" in entry)
    for volume in mappings_at(template_of(found.manifest), "spec", "volumes"):
        yield from (volume, *mappings_at(volume, "projected", "sources"))
