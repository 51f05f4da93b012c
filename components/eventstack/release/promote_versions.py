"""Decides which keys of one environment's stacks get which values, so that they run what another environment runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eventstack.model.differences import dig, inline, mappings_at
from eventstack.model.kubernetes.names import LAYOUT_LABEL, MODULE_LABEL, STEP_LABEL
from eventstack.model.opaque import with_labels
from eventstack.model.plan import Plan
from eventstack.model.versions import at_least, parse_version
from eventstack.stack.modules.images import Image, may_move, split_image
from eventstack.stack.namespace import present_module_names
from eventstack.stack.plan import StackPlan

Keys = tuple[str, ...]
"""A path in a stack's config."""
Container = tuple[str, str]
"""The name of a workload or a step, and that of its container."""

NO_MODULE = ""
"""The images of charts, manifests and objects are listed under this."""
_WITH_PODS = ("Deployment", "StatefulSet", "CronJob", "Job")
_NOT_SETTINGS = ("versions", "options", "env")
_DIGEST_AS_VERSION = "sha256-"


class Release(NamedTuple):
    version: str
    digest: str = ""

    def __str__(self) -> str:
        return f"{self.version}@{self.digest[:19]}" if self.digest else self.version


def images_of(plan: Plan) -> dict[str, dict[Container, Image]]:
    """Returns each module's images, from a plan or from Pulumi's state."""
    names = present_module_names(next((entry.inputs for entry in plan.of("Namespace")), None))
    found: dict[str, dict[Container, Image]] = defaultdict(dict)
    for manifest in (each for each in plan.manifests if each["kind"] in _WITH_PODS):
        labels = manifest["metadata"].get("labels") or {}
        pod = dig(manifest, "spec", "jobTemplate", "spec", "template", "spec") or dig(
            manifest, "spec", "template", "spec"
        )
        for container in with_labels([*mappings_at(pod, "initContainers"), *mappings_at(pod, "containers")]):
            holder = labels.get(STEP_LABEL) or manifest["metadata"].get("name")
            module = names.get(label := labels.get(MODULE_LABEL, NO_MODULE), label)
            if labels.get(LAYOUT_LABEL) == "light":
                holder, module = container["name"], dig(plan.outputs, "services", container["name"], "module")
            found[module or NO_MODULE][holder, container.get("name")] = split_image(container.get("image") or "")
    return found


def short_name(repository: str) -> str:
    """Each environment may pull the same image from another registry."""
    return repository.rpartition("/")[2]


def release_of(plan: StackPlan, name: str) -> Release:
    spec, version = plan.all_modules[name].spec, plan.stack.declarations[name].version
    return Release(
        version, str(split_image(spec.image or "").digest or spec.digest or (spec.version or "").partition("@")[2])
    )


@dataclass
class Source:
    """A stack that runs."""

    plan: Plan
    pulled_digest: Callable[[Image], str]
    """Returns the digest that its pods have for a tag, if they agree."""
    images: dict[str, dict[Container, Image]] = field(init=False)

    def __post_init__(self) -> None:
        self.images = {} if self.plan.outputs.get("disabled") else images_of(self.plan)

    def release(self, module: str, repository: str) -> Release:
        """The module's own image is the first with its repository's name, or else with the module's version."""
        version = dig(self.plan.outputs, "modules", module, "version") or ""
        images = [image for _, image in sorted(self.images[module].items(), key=lambda each: each[0][0] != module)]
        fitting = (each for each in images if each.tag == version or not each.tag)
        named = (each for each in images if short_name(each.repository) == short_name(repository))
        own = max(named, key=lambda each: each.tag == version, default=None) or next(fitting, None)
        if own is None or not repository:
            return Release(version)
        pulled = self.pulled_digest(own) if not own.digest and may_move(own.tag) else ""
        return Release(own.tag or version, str(own.digest or pulled))


@dataclass
class StackChanges:
    """Gathers what one stack of the target gets."""

    plan: StackPlan
    config: Mapping[str, Any]
    """The stack as it is written, with the defaults merged in."""
    values: dict[Keys, str | None] = field(default_factory=dict)
    releases: dict[str, Release] = field(default_factory=dict)
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each has the name of a module or a chart, and how it changes."""
    images: dict[str, dict[Container, Image]] = field(init=False)

    def __post_init__(self) -> None:
        self.images = images_of(self.plan)

    def repository(self, module: str) -> str:
        return split_image(self.plan.all_modules[module].spec.image or "").repository

    def take_module(self, name: str, source: Source) -> None:
        was, new = release_of(self.plan, name), source.release(name, self.repository(name))
        if new.version == was.version and not new.digest and not self._variable(name, "version"):
            new = was if not self._variable(name, "digest") else new  # A pin that only the target has still fits.
        variable = self._variable(name, "version") or self._variable(name, "digest")
        if new.version and (new != was or variable):
            self.releases[name] = new
            self._write_release(name, new, keeps_version=new.version == was.version and not variable)
            is_older = (
                parse_version(new.version) and parse_version(was.version) and not at_least(new.version, was.version)
            )
            before = f"{{env: {variable}}}" if variable else was
            self.lines.append((name, f"{before} → {new}{', which is older' if is_older else ''}"))
        self._take_other_images(name, source.images[name])

    def _written(self, module: str) -> Mapping[str, Any]:
        return dig(self.config, "modules", module) or {}

    def _variable(self, module: str, key: str) -> str | None:
        inherited = self.config.get("version") if key == "version" and self._inherits(module) else None
        name: str | None = dig(inherited or self._written(module).get(key), "env")
        return name

    def _inherits(self, module: str) -> bool:
        """Tells whether the module has its version from the stack's."""
        declared, spec = self.plan.stack.declarations[module], self.plan.stack.spec
        names_one = declared.spec.version or any(split_image(declared.spec.image or "")[1:])
        is_from_set = spec.version_set and declared.catalog and declared.catalog.version_sets
        return bool(spec.version and declared.version and not (names_one or is_from_set))

    def _write_release(self, name: str, new: Release, *, keeps_version: bool) -> None:
        """Each part goes where the config has it now. A digest never stays under a new tag, since it would win."""
        written, keys = self._written(name), dict[str, str | None]()
        image, version = split_image(written.get("image") or ""), written.get("version")
        has_tag = not (new.digest and new.version.startswith(_DIGEST_AS_VERSION))
        is_in_image = bool(image.digest or not has_tag or (image.tag and not written.get("digest")))
        is_in_version = not is_in_image and isinstance(version, str) and "@" in version and not written.get("digest")
        if image.tag or is_in_image:
            tag = new.version if has_tag and (image.tag or not (new.digest and version)) else ""
            keys["image"] = str(
                Image(image.repository or self.repository(name), tag, new.digest * is_in_image).reference
            )
        if not has_tag:
            keys["version"] = None
        elif version or not ("image" in keys or keeps_version):
            keys["version"] = f"{new.version}@{new.digest}" if is_in_version and new.digest else new.version
        keys["digest"] = None if is_in_image or is_in_version else new.digest or None
        self.values |= {("modules", name, key): value for key, value in keys.items() if value != written.get(key)}

    def _take_other_images(self, name: str, running: Mapping[Container, Image]) -> None:
        """A service, a sidecar or a Job may name a tag of its own."""
        for keys, text in _image_keys(self._written(name), ()):
            was = split_image(text)
            users = [key for key, image in self.images[name].items() if _is_alike(image, was) and image[1:] == was[1:]]
            found = {running[key][1:] for key in users if key in running and _is_alike(running[key], was)}
            if len(keys) > 1 and len(found) == 1 and (new := Image(was.repository, *found.pop())) != was:
                self.values["modules", name, *keys] = str(new.reference)
                self.lines.append((name, f"{'.'.join(keys)}: {text} → {new.reference}"))

    def take_chart(self, name: str, running: Mapping[str, Any]) -> None:
        was = self.plan.stack.spec.charts[name]
        repository, at, _ = was.chart.partition("@")
        digest = str(running["chart"]).partition("@")[2]
        chart = f"{repository}@{digest}" if digest and was.chart.startswith("oci://") else repository
        if running["version"] != was.version or (digest and chart != was.chart):
            self.values["charts", name, "version"] = running["version"]
            if chart != was.chart and (at or digest):
                self.values["charts", name, "chart"] = chart
            self.lines.append((name, f"the chart {was.version} → {inline(running['version'])}"))

    def share_version(self) -> None:
        """If all that have the stack's version get the same one, it is the stack's that changes."""
        paths = [("modules", name, "version") for name in self.plan.modules if self._inherits(name)]
        versions = {self.values.get(path) for path in paths}
        if len(versions) == 1 and (version := versions.pop()):
            self.values = {keys: value for keys, value in self.values.items() if keys not in paths}
            self.values["version",] = version


def _is_alike(one: Image, other: Image) -> bool:
    return short_name(one.repository) == short_name(other.repository)


def _image_keys(config: Mapping[str, Any], above: Keys) -> Iterator[tuple[Keys, str]]:
    for key, value in config.items():
        if key == "image" and isinstance(value, str) and any(split_image(value)[1:]):
            yield (*above, key), value
        elif isinstance(value, Mapping) and key not in _NOT_SETTINGS:
            yield from _image_keys(value, (*above, key))


def remaining_differences(name: str, planned: Mapping[Container, Image], source: Source) -> Sequence[str]:
    """Names the images that no key could change, such as those in a list of hooks or in a catalog."""
    running = source.images.get(name, {})
    pairs = ((image, running[key]) for key, image in planned.items() if key in running)
    different = (pair for pair in pairs if _is_alike(*pair) and pair[0].tag != pair[1].tag)
    return sorted({f"{ours.reference} stays, where the source has the tag {theirs.tag}" for ours, theirs in different})
