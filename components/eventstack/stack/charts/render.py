"""The step before planning: it reads a stack's `manifests`, and has Helm render its `charts`.

Offline, each sensitive value has a stand-in, and Helm assumes a cluster. Given an observer, both are real.
"""

import hashlib
import json
import random
import re
import string
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

from eventstack.clients import helm
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.engine.observer import LiveComponent, Observer
from eventstack.model.differences import dig, mappings_at
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, annotation
from eventstack.model.kubernetes.ownership import is_ours, owner_of
from eventstack.model.kubernetes.used_keys import from_base64, to_base64
from eventstack.model.masking import mask
from eventstack.model.merge import merge
from eventstack.model.opaque import Given, Opaque, evaluate, is_output, leaves
from eventstack.model.owner import Owner
from eventstack.model.passwords import is_password_name
from eventstack.model.problems import ConfigError, EventstackError, Findings, Problem
from eventstack.model.sensitive import FromConfig, FromEnv, FromFile, places_in, references_in
from eventstack.objects.holders import CRD
from eventstack.stack.charts.plan import HOOK, DeployedRelease, RenderedChart, StackFiles
from eventstack.stack.charts.samples import Leaf, Place, Sample, differing, read_sample
from eventstack.stack.charts.settle import Renders, Settler, identity_in, own_name
from eventstack.stack.manifests import Secrets, parse_in_file, read_manifests, read_yaml
from eventstack.stack.names import resolve_names
from eventstack.stack.spec.charts import ChartSpec, ValuesFile
from eventstack.stack.spec.stack import StackSpec

_IN_PARALLEL = 4
_CONFIRMING_SAMPLES = 3
_ZONES = ("Etc/GMT-14", "Etc/GMT+12")
"""The date always differs between these."""
_LITERAL_HINT = "If this mapping is the chart's own, write it as `{literal: {…}}`."


def read_stack_files(
    stack: str, spec: StackSpec, secrets: Secrets, findings: Findings, observer: Observer | None = None
) -> StackFiles:
    """The paths start from the current folder."""
    namespace = spec.namespace or resolve_names(stack, spec).data_name
    objects = read_manifests(spec, namespace, secrets, findings)
    if not spec.charts:
        return StackFiles(objects)
    cluster = observer.cluster if observer else None
    capabilities = helm.Capabilities.of(cluster) if cluster else helm.Capabilities()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(_IN_PARALLEL) as pool:
        world = _World(namespace, Path(scratch), cluster, capabilities, observer.owner if observer else None)
        inputs = [
            _read_inputs(name, chart, secrets, findings.at("charts", name), observer)
            for name, chart in sorted(spec.charts.items())
        ]
        findings.raise_errors() if observer else None
        results = list(pool.map(partial(_render, world), inputs))
        # A chart may ask whether the cluster has a kind that this same run brings.
        planned = [*spec.objects, *objects.values(), *(each for chart, _ in results for each in chart.manifests)]
        if coming := _api_versions_of(planned) - capabilities.api_versions:
            results = list(pool.map(partial(_render, replace(world, coming=frozenset(coming))), inputs))
    for each, (_, own) in zip(inputs, results, strict=True):
        for problems, add in ((own.errors, Findings.error), (own.warnings, Findings.warn)):
            for problem in problems:
                add(findings.at("charts", each.name), each.masked(problem.cause), problem.fix)
    if cluster is None:
        findings.at("charts").assume("the cluster was not asked for its version, its kinds or a chart's `lookup`")
    return StackFiles(objects, {each.name: chart for each, (chart, _) in zip(inputs, results, strict=True)})


@dataclass(frozen=True)
class _World:
    namespace: str
    scratch: Path
    cluster: Cluster | None
    capabilities: helm.Capabilities
    owner: Owner | None
    """It is None offline."""
    coming: frozenset[str] = frozenset()
    """The stack's CRDs add these to the capabilities."""


@dataclass(repr=False)
class _Inputs:
    name: str
    spec: ChartSpec
    values: Any
    texts: dict[Opaque, Any] = field(default_factory=dict)
    """This has the value, or the stand-in, of each reference and Output among the values."""
    sensitive: list[Opaque] = field(default_factory=list)
    unknown: list[Opaque] = field(default_factory=list)
    has_stand_ins: bool = False
    login: helm.Login | None = None
    last: tuple[helm.Chart, tuple[RenderedChart, Findings]] | None = None

    @property
    def secrets(self) -> list[str]:
        found = places_in([self.texts[each] for each in self.sensitive], lambda part: isinstance(part, str))
        return [text.strip() for _, text in found]

    def plain_values(self, altering: Iterable[Opaque] = (), alter: Callable[[str], str] = str) -> Any:
        return evaluate(self.values, (self.texts | {each: _altered(self.texts[each], alter) for each in altering}).get)

    def masked(self, text: str) -> str:
        return mask(text, [*self.secrets, *map(to_base64, self.secrets)])


def _read_inputs(
    name: str, spec: ChartSpec, secrets: Secrets, findings: Findings, observer: Observer | None
) -> _Inputs:
    """An observer may be asked only on the program's own thread, so this comes before the renders."""
    layers = []
    for index, written in enumerate(spec.values_files):
        report = findings.at("valuesFiles", index)
        if not Path(written).is_file():
            report.error(f"no file matches {written!r}", "Name a YAML file of the project.")
        for document in read_yaml(Path(written), report) if Path(written).is_file() else ():
            layers.append(parse_in_file(ValuesFile, document.data, document, (), secrets, report) or {})
    inputs = _Inputs(name, spec, reduce(lambda base, over: merge(base, over, dict[str, Any]), [*layers, spec.values]))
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


def _render(world: _World, inputs: _Inputs) -> tuple[RenderedChart, Findings]:
    findings, spec = Findings(), inputs.spec
    nothing = RenderedChart(spec.chart, spec.version or ""), findings
    if world.coming and (inputs.last is None or not _asks_for(inputs.last[0], world.coming)):
        return inputs.last[1] if inputs.last else _render(replace(world, coming=frozenset()), inputs)
    try:
        if (chart := _open(world, inputs, findings)) is None:
            return nothing
        try:
            inputs.last = chart, (_Renderer(world, inputs, chart).run(findings), findings)
        except helm.HelmError as error:
            if world.cluster or not _may_render_live(inputs, chart, str(error)):
                raise EventstackError(f"Helm cannot render it: {error}") from None
            cause = f"its objects are left out, since Helm needs the cluster or the real sensitive values: {error}"
            findings.warn(cause, "`pulumi preview` has both.")
            inputs.last = chart, nothing
    except EventstackError as error:
        findings.error(str(error).rstrip("."))
        return nothing
    return inputs.last[1]


def _open(world: _World, inputs: _Inputs, findings: Findings) -> helm.Chart | None:
    spec, path = inputs.spec, Path(inputs.spec.chart).absolute()
    if spec.version:
        if spec.username and not (inputs.login or helm.cached_archive(spec.repo, spec.chart, spec.version).exists()):
            report = findings.error if world.owner else findings.warn
            report("its objects are left out, since its `password` cannot be read here", "Set it, or run a preview.")
            return None
        path = helm.download(spec.repo, spec.chart, spec.version, inputs.login, spec.plain_http)
    elif (path / "Chart.yaml").is_file():
        path = helm.with_dependencies(path, world.scratch)
    elif not path.is_file():
        fix = "Name a chart's folder or archive, or add `repo` and `version`"
        raise EventstackError(f"no file matches {str(Path(spec.chart, 'Chart.yaml'))!r}. {fix}")
    return helm.Chart.open(path)


def _calls(chart: helm.Chart, function: str) -> bool:
    pattern = re.compile(rf"\{{\{{(?!-? */\*)[^}}]*?(?<![.$\w\"]){function}\b")
    return any(function in text and pattern.search(text) for text in chart.sources.values())


def _asks_for(chart: helm.Chart, api_versions: Iterable[str]) -> bool:
    groups = {each.partition("/")[0] for each in api_versions}
    return any("Capabilities" in text and any(each in text for each in groups) for text in chart.sources.values())


def _may_render_live(inputs: _Inputs, chart: helm.Chart, error: str) -> bool:
    named = [text for name, text in chart.sources.items() if f"/{name}:" in error and "parse error" not in error]
    return "kubeVersion" in error or any(
        inputs.has_stand_ins or re.search("lookup|Capabilities", each) for each in named
    )


def _api_versions_of(manifests: Iterable[Manifest]) -> set[str]:
    return {
        f"{dig(crd, 'spec', 'group')}/{version.get('name')}{kind}"
        for crd in manifests
        if crd["kind"] == CRD
        for version in mappings_at(crd, "spec", "versions")
        for kind in ("", f"/{dig(crd, 'spec', 'names', 'kind')}")
        if version.get("served")
    }


class _Renderer:
    def __init__(self, world: _World, inputs: _Inputs, chart: helm.Chart) -> None:
        self._world, self._inputs, self._chart = world, inputs, chart
        self._told = replace(world.capabilities, api_versions=world.capabilities.api_versions | world.coming)
        self._get_live = cache(world.cluster.get if world.cluster else lambda _: None)

    def run(self, findings: Findings) -> RenderedChart:
        world, inputs = self._world, self._inputs
        against: Cluster | helm.Capabilities = self._told if world.coming else world.cluster or self._told
        try:
            actual = self._samples(against)
        except helm.HelmError as error:
            if against is self._told or "no matches for kind" not in str(error):
                raise self._without_secrets(error, against) from None
            against = self._told  # Helm refuses to ask a cluster that lacks one of the chart's kinds.
            actual = self._samples(against)
        blank, blank_against, looked_up = actual, against, []
        if isinstance(against, Cluster) and _calls(self._chart, "lookup"):
            secrets = against.select("v1", "Secret", world.namespace, "owner!=helm")
            looked_up = [from_base64(value) for each in secrets for value in (each.get("data") or {}).values()]
            with suppress(helm.HelmError):  # It may need what it looks up.
                blank, blank_against = self._samples(self._told), self._told
        texts = places_in(inputs.plain_values(), lambda part: isinstance(part, str))
        passwords = [*inputs.secrets, *(text for path, text in texts if is_password_name(str(path[-1])))]
        sensitive, unknown = (
            self._led_to(each, blank[0], blank_against) for each in (inputs.sensitive, inputs.unknown)
        )

        def settle(samples: list[Sample]) -> Settler:
            samples = samples if blank is actual else self._with_what_stays(samples, blank)
            when_new = samples if blank is actual else blank
            renders = Renders(
                samples, when_new, sensitive, unknown, inputs.secrets, looked_up, passwords, self._is_published
            )
            return Settler(inputs.name, world.namespace, renders, self._get_live if world.owner else None)

        settler = settle(actual)
        if settler.changes_deployed or (settler.random and not world.owner):
            more = _CONFIRMING_SAMPLES if world.owner else 1
            settler = settle([*actual, *(self._sample(against) for _ in range(more))])
        objects, about = settler.objects(findings), self._chart.metadata
        crds = [each for origin, each in objects.items() if origin.is_in_crds_folder and self._is_ours_to_apply(each)]
        rest = [each for origin, each in objects.items() if not origin.is_in_crds_folder]
        return RenderedChart(about["name"], about["version"], crds, rest, settler.digest, self._deployed(rest))

    def _is_published(self, text: str) -> bool:
        """The templates in a folder of the project are the user's own, except those of its subcharts."""
        own = "templates/" if self._chart.path.is_dir() else ()
        theirs = (
            each for name, each in self._chart.sources.items() if "templates/" in name and not name.startswith(own)
        )
        return any(text in each for each in theirs) and text not in str(self._inputs.plain_values())

    def _sample(self, against: Cluster | helm.Capabilities, values: Any = None, zone: str = "") -> Sample:
        inputs = self._inputs
        options = ["--skip-schema-validation"] if inputs.has_stand_ins or values else []
        given = values or inputs.plain_values()
        return read_sample(self._chart.render(inputs.name, self._world.namespace, given, against, *options, zone=zone))

    def _samples(self, against: Cluster | helm.Capabilities) -> list[Sample]:
        first = self._sample(against)
        if not _calls(self._chart, "now"):
            return [first, self._sample(against)]
        time.sleep(1)
        return [first, *(self._sample(against, zone=zone) for zone in _ZONES)]

    def _led_to(self, sources: list[Opaque], sample: Sample, against: Cluster | helm.Capabilities) -> dict[Place, Leaf]:
        """Finds all that the values lead to, however the chart encodes them, by rendering it with other ones."""
        for alter in (_scrambled, _with_other_end) if sources else ():
            with suppress(EventstackError):
                return differing(sample, self._sample(against, self._inputs.plain_values(sources, alter)))
        if sources:
            raise EventstackError(
                "it renders with no other sensitive values than these, so there is no telling where they end up. "
                "Have the chart read them from a Secret"
            )
        return {}

    def _without_secrets(self, error: helm.HelmError, against: Cluster | helm.Capabilities) -> helm.HelmError:
        """Helm's message may hold a sensitive value in a form that no mask finds, so it is asked again with others."""
        inputs = self._inputs
        if not inputs.sensitive or inputs.has_stand_ins:
            return error
        values = inputs.plain_values(inputs.sensitive, _scrambled)
        try:
            self._chart.render(inputs.name, self._world.namespace, values, against)
        except helm.HelmError as harmless:
            return harmless
        place = re.search(r"[-\w./]+/templates/[-\w./]+(:\d+)?|at '[^']*'", str(error))
        return helm.HelmError(f"it refuses one of the sensitive values{f' ({place[0]})' if place else ''}")

    def _with_what_stays(self, actual: list[Sample], blank: list[Sample]) -> list[Sample]:
        """Some charts leave an object out once `lookup` finds it, and count on Helm not to delete it."""
        present = {identity_in(self._world.namespace, each) for each in actual[0].values()}
        staying = []
        for origin, manifest in blank[0].items():
            identity = identity_in(self._world.namespace, manifest)
            if identity and identity not in present and (live := self._get_live(identity)):
                is_helms = annotation(live, "meta.helm.sh/release-name") == self._inputs.name or annotation(live, HOOK)
                staying += [origin] if is_helms or self._is_ours(live) else []
        others = (blank[index % len(blank)] for index in range(len(actual)))
        return [
            _renumbered(sample, blank[0], self._world.namespace) | {key: other[key] for key in staying if key in other}
            for sample, other in zip(actual, others, strict=True)
        ]

    def _is_ours(self, live: Manifest) -> bool:
        return self._world.owner is not None and is_ours(live, self._world.owner)

    def _is_ours_to_apply(self, crd: Manifest) -> bool:
        """As in Helm, a CRD from the folder `crds` is left to whoever has made it. One without an owner is adopted."""
        identity = identity_in(self._world.namespace, crd)
        live = self._get_live(identity) if identity else None
        return live is None or self._is_ours(live) or (not owner_of(live) and self._helm_record() is not None)

    def _helm_record(self) -> Manifest | None:
        cluster, labels = self._world.cluster, f"owner=helm,name={self._inputs.name}"
        records = cluster.select("v1", "Secret", self._world.namespace, labels) if cluster else []
        return max(records, key=lambda each: int(each["metadata"]["labels"].get("version", 0)), default=None)

    def _deployed(self, objects: list[Manifest]) -> DeployedRelease | None:
        if own := self._get_live(ObjectId("v1", "ConfigMap", self._world.namespace, own_name(self._inputs.name))):
            return DeployedRelease(own.get("data") or {})
        if (record := self._helm_record()) is None:
            return None
        release = helm.read_record(record)
        text, found = json.dumps(release), places_in(objects, lambda part: isinstance(dig(part, "image"), str))
        is_same = dig(release, "chart", "metadata", "version") == self._chart.metadata["version"]
        is_done = record["metadata"]["labels"].get("status") == "deployed"
        return DeployedRelease({}, is_same and is_done and all(each["image"] in text for _, each in found))


def _renumbered(sample: Sample, model: Sample, namespace: str) -> Sample:
    """Gives each object the origin that it has in `model`, since a left-out one shifts those after it."""
    origins = {identity_in(namespace, each): origin for origin, each in model.items()}
    renumbered = Sample()
    for origin, each in sample.items():
        known = origins.get(identity_in(namespace, each), origin)
        renumbered[known if known not in renumbered else origin._replace(ordinal=-origin.ordinal)] = each
    return renumbered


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


def _scrambled(text: str) -> str:
    scheme, rest = re.split(r"(?<=://)", text, maxsplit=1) if re.match(r"\w+://", text) else ("", text)
    scrambled = scheme + re.sub(r"[^\W_]", _other_character, rest)
    return scrambled if scrambled != text else text + "x"


def _with_other_end(text: str) -> str:
    return re.sub(r"[^\W_](?=[\W_]*\Z)", _other_character, text)
