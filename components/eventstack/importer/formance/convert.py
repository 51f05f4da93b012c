"""The operator's objects in, an environment's config out."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from eventstack.formance.crds import StackMemberFields
from eventstack.importer.formance.leftovers import report_leftovers
from eventstack.importer.formance.objects import Resource, read_resources
from eventstack.importer.formance.settings import Setting, Settings
from eventstack.importer.formance.source import Config, Source
from eventstack.importer.formance.stack import stack_config
from eventstack.importer.reader import objects_in
from eventstack.importer.report import Report
from eventstack.importer.result import Imported
from eventstack.importer.vault import Vault
from eventstack.model.documents import Document
from eventstack.model.problems import did_you_mean

_NEVER_DEFAULTS = ("modules", "consumers", "objects", "patches", "disabled", "host")


def is_for_the_operator(documents: Iterable[Document]) -> bool:
    """A chart that installs the operator brings Settings and Versions too, beside its own Deployments."""
    objects = [data for _, _, data in objects_in(documents, Report())]
    kinds = {each["kind"] for each in objects if "formance" in each["apiVersion"]}
    return "Stack" in kinds or bool(kinds and all(each["kind"] != "Deployment" for each in objects))


def convert(
    documents: Iterable[Document],
    *,
    skips: Iterable[str] = (),
    references: Literal["env", "config"] = "env",
    secret_namespace: str | None = None,
) -> Imported:
    """Raises an EventstackError that lists all that cannot be imported."""
    report, vault = Report(frozenset(skips)), Vault(references)
    resources = read_resources(documents, report)
    stacks = {each.name: each for each in sorted(resources, key=lambda each: each.name) if each.kind == "Stack"}
    by_stack: dict[str | None, list[Resource]] = defaultdict(list)
    for each in resources:
        by_stack[each.spec.stack if isinstance(each.spec, StackMemberFields) else None].append(each)
    if not stacks:
        report.raise_errors()
        report.error("input", "there is no Stack", "Give the Stack with its Settings, Versions and modules.")
    for name in sorted(filter(None, by_stack.keys() - stacks.keys())) if stacks else ():
        if not report.is_skipped(f"the objects of the stack {name}", [f"Stack/{name}"]):
            guess = did_you_mean(name, stacks)
            cause = f"its Stack `{name}` is not in the input" + (f" ({guess})" if guess else "")
            report.gap(by_stack[name][0].place, cause, f"Stack/{name}")
    settings = [Setting(each) for each in resources if each.kind == "Settings"]
    common = [each for each in by_stack[None] if each.kind not in ("Stack", "Settings")]
    configs = {}
    for name, stack in stacks.items():
        own = Settings(name, settings, report)
        configs[name] = stack_config(Source(stack, by_stack[name] + common, own, vault, report, secret_namespace))
    report_leftovers(settings, stacks, report)
    report.raise_errors()
    report.note_idle_skips()
    secrets = {name: value for name, value in vault.values.items() if value is not None}
    return Imported(_with_defaults(configs), secrets, list(report.notes))


def _with_defaults(stacks: dict[str, Config]) -> Config:
    first, *others = stacks.values()
    defaults = {
        key: value
        for key, value in first.items()
        if others and key not in _NEVER_DEFAULTS and all(other.get(key) == value for other in others)
    }
    own = {name: {key: value for key, value in each.items() if key not in defaults} for name, each in stacks.items()}
    return ({"eventstack:defaults": defaults} if defaults else {}) | {"eventstack:stacks": own}
