"""Gathers a chart's values and its login, and makes stand-ins and look-alikes for the sensitive values."""

import hashlib
import random
import re
import string
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from eventstack.clients import helm
from eventstack.engine.observer import LiveComponent, Observer
from eventstack.model.kubernetes.used_keys import to_base64
from eventstack.model.masking import mask
from eventstack.model.merge import merge
from eventstack.model.opaque import Given, Opaque, evaluate, is_output, leaves
from eventstack.model.problems import ConfigError, EventstackError, Findings, Problem
from eventstack.model.sensitive import FromConfig, FromEnv, FromFile, places_in, references_in
from eventstack.stack.manifests import Secrets, parse_in_file, read_yaml
from eventstack.stack.spec.charts import ChartSpec, ValuesFile

_LITERAL_HINT = "If this mapping is the chart's own, write it as `{literal: {…}}`."


@dataclass(repr=False)
class ChartInputs:
    name: str
    spec: ChartSpec
    values: Any
    texts: dict[Opaque, Any] = field(default_factory=dict)
    """This has the value, or the stand-in, of each reference and Output among the values."""
    sensitive: list[Opaque] = field(default_factory=list)
    unknown: list[Opaque] = field(default_factory=list)
    has_stand_ins: bool = False
    login: helm.Login | None = None

    @property
    def secrets(self) -> list[str]:
        found = places_in([self.texts[each] for each in self.sensitive], lambda part: isinstance(part, str))
        return [text.strip() for _, text in found]

    def plain_values(self, altering: Iterable[Opaque] = (), alter: Callable[[str], str] = str) -> Any:
        return evaluate(self.values, (self.texts | {each: _altered(self.texts[each], alter) for each in altering}).get)

    def masked(self, text: str) -> str:
        return mask(text, [*self.secrets, *map(to_base64, self.secrets)])


def read_inputs(
    name: str, spec: ChartSpec, secrets: Secrets, findings: Findings, observer: Observer | None
) -> ChartInputs:
    """An observer may be asked only on the program's own thread, so this comes before the renders."""
    layers = []
    for index, written in enumerate(spec.values_files):
        report = findings.at("valuesFiles", index)
        if not Path(written).is_file():
            report.error(f"no file matches {written!r}", "Name a YAML file of the project.")
        for document in read_yaml(Path(written), report) if Path(written).is_file() else ():
            layers.append(parse_in_file(ValuesFile, document.data, document, (), secrets, report) or {})
    inputs = ChartInputs(
        name, spec, reduce(lambda base, over: merge(base, over, dict[str, Any]), [*layers, spec.values])
    )
    places = {reference: path for path, reference in references_in(spec.values, ("values",))}
    # A command changes no object, so it does without the secrets.
    reveals = observer is not None and not isinstance(observer, LiveComponent)
    for leaf in dict.fromkeys(leaves(inputs.values)):
        value, is_sensitive = None, leaf.is_secret
        if observer and reveals:
            place = findings.at(*places.get(leaf, ("valuesFiles",)))  # type: ignore[call-overload]
            value = _reveal(observer, leaf, place)
            if isinstance(leaf, Given) and is_output(output := leaf.value):
                is_sensitive |= bool(observer.reveal(Given(output.is_secret()), place))  # type: ignore[attr-defined]
            inputs.unknown += [leaf] if value is None else []
        stored = secrets.get(leaf.config) if secrets and isinstance(leaf, FromConfig) else None
        stand_in = "x" + hashlib.sha256(repr((leaf.label, stored)).encode()).hexdigest()[:31]
        inputs.texts[leaf], inputs.has_stand_ins = (
            stand_in if value is None else value,
            inputs.has_stand_ins or value is None,
        )
        inputs.sensitive += [leaf] if is_sensitive else []
    if spec.username and spec.password and not helm.cached_archive(spec.repo, spec.chart, spec.version or "").exists():
        place = findings.at("password")
        password = observer.reveal(spec.password, place) if observer else _read_offline(spec.password, secrets)
        inputs.login = helm.Login(spec.username, password.strip()) if isinstance(password, str) else None
    return inputs


def _reveal(observer: Observer, leaf: Opaque, findings: Findings) -> Any:
    known = len(findings.errors)
    with suppress(ConfigError):
        return observer.reveal(leaf, findings)
    findings.errors[known:] = (Problem(each.path, each.cause, _LITERAL_HINT) for each in findings.errors[known:])
    return None


def _read_offline(reference: Opaque, secrets: Secrets) -> Any:
    with suppress(EventstackError):
        if isinstance(reference, FromEnv | FromFile):
            return reference.read()
    return (secrets or {}).get(reference.config) if isinstance(reference, FromConfig) else None


def _altered(value: Any, alter: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _altered(each, alter) for key, each in value.items()}
    if isinstance(value, list):
        return [_altered(each, alter) for each in value]
    return alter(value) if isinstance(value, str) else value + 1 if type(value) in (int, float) else value


def _other_character(found: re.Match[str]) -> str:
    """It is of the same class, so that a chart which checks the value's form takes it too."""
    classes = (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase, string.ascii_uppercase)
    return random.choice(next((each for each in classes if found[0] in each), "äöü").replace(found[0], ""))


def scrambled(text: str) -> str:
    scheme, rest = re.split(r"(?<=://)", text, maxsplit=1) if re.match(r"\w+://", text) else ("", text)
    changed = scheme + re.sub(r"[^\W_]", _other_character, rest)
    return changed if changed != text else text + "x"


def with_other_end(text: str) -> str:
    return re.sub(r"[^\W_](?=[\W_]*\Z)", _other_character, text)
