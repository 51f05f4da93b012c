"""Plain objects, NACK's objects and a live server in, an environment's config out."""

from collections.abc import Iterable, Sequence
from typing import Literal

from eventstack.importer import nack
from eventstack.importer.brokers import Server, servers_of
from eventstack.importer.inputs import Found, key_of, read_objects
from eventstack.importer.passwords import Passwords
from eventstack.importer.rendering import SIZE_LIMIT, checked
from eventstack.importer.report import Report
from eventstack.importer.result import Config, Imported
from eventstack.importer.secrets import Withholder
from eventstack.importer.stack import StackImport
from eventstack.importer.streams import stores_config, stream_changes
from eventstack.importer.vault import Vault
from eventstack.model.documents import Document
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.kubernetes.names import is_dns_label
from eventstack.model.problems import format_path


def convert(
    documents: Iterable[Document],
    *,
    namespace: str | None = None,
    nats: Config | None = None,
    skips: Iterable[str] = (),
    public: Iterable[str] = (),
    references: Literal["env", "config"] = "env",
) -> Imported:
    """`nats` is how to reach a server. Raises an EventstackError that lists all that cannot be imported."""
    report, vault = Report(frozenset(skips)), Vault(references)
    withholder = Withholder(Passwords(frozenset(public)), vault, report)
    objects = read_objects(documents, namespace, report)
    _place(objects, report)
    of_nack = [each for each in objects if each.manifest["apiVersion"].startswith(nack.GROUP)]
    objects = withholder.withhold([each for each in objects if not each.manifest["apiVersion"].startswith(nack.GROUP)])
    report.raise_errors()
    stacks = {
        name: StackImport(name, {key_of(e.manifest): e for e in objects if e.namespace == name}, vault, report).config()
        for name in sorted({str(each.namespace) for each in objects})
    }
    servers = [server for server in servers_of(of_nack, nats, vault, report) if server.streams]
    report.raise_errors()
    if not (stacks or servers):
        report.error("input", "there is nothing to import", "Give Kubernetes objects, or a server that has streams.")
    stores = [stores_config(server.streams) for server in servers]
    for each in stores:
        withholder.refuse_any("NATS", each)
    report.raise_errors()
    config = _assembled(stacks, servers, stores)
    _verify(config, servers, vault, report)
    report.raise_errors()
    report.note_idle_skips()
    if stacks:
        report.note(
            "next",
            "objects gain Eventstack's labels, so pods roll once. To take over what runs, add `adopt: true` to the "
            "stack and read `pulumi preview`.",
        )
    return Imported(
        config, {name: value for name, value in vault.values.items() if value is not None}, list(report.notes)
    )


def _place(objects: Sequence[Found], report: Report) -> None:
    """An object without a namespace joins the others, if they are all in one."""
    named = sorted({each.namespace for each in objects if each.namespace})
    for name in (name for name in named if not is_dns_label(name)):
        report.error("input", f"{name!r} cannot name a namespace", "Use lower-case letters, digits and hyphens.")
    homeless = [each for each in objects if each.namespace is None]
    unsure = [each for each in homeless if not each.is_live and not each.kind.startswith("Cluster")]
    if unsure and len(named) > 1:
        report.error(unsure[0].place, "it names no namespace, and the input has several", "Add `--namespace NAME`.")
    for each in homeless:
        each.namespace = named[0] if named else "default"
    if unsure and not all(each.manifest["apiVersion"].startswith(nack.GROUP) for each in unsure):
        report.note("input", f"objects without a namespace went into `{unsure[0].namespace}`. `--namespace` chooses.")


def _assembled(stacks: Config, servers: Sequence[Server], stores: Sequence[Config]) -> Config:
    """One stack and one server belong together. Of more, nothing tells which uses which."""
    if len(stacks) == len(servers) == 1:
        ((name, stack),) = stacks.items()
        return {"eventstack:stacks": {name: {"broker": servers[0].connection} | stores[0] | stack}}
    brokers = {
        f"nats-{index + 1}" if index else "nats": server.connection | stores[index]
        for index, server in enumerate(servers)
    }
    return non_empty(**{"eventstack:stacks": stacks, "eventstack:brokers": brokers})


def _verify(config: Config, servers: Sequence[Server], vault: Vault, report: Report) -> None:
    result = checked(config, vault)
    for finding in result.findings:
        problem = finding.problem
        if finding.severity == "warning" or problem.cause.startswith(SIZE_LIMIT):
            report.note(format_path(problem.path), f"{problem.cause}. {problem.fix}")
        elif finding in result.errors:
            report.error(format_path(problem.path), problem.cause, "Correct it in the input, or `--skip` its object.")
    report.raise_errors()
    plans = [result.plan.brokers[name] for name in config.get("eventstack:brokers", ())] or result.plan.components
    for server, plan in zip(servers, plans, strict=False):
        for change in stream_changes(server.streams, plan):
            report.note("differs in NATS", change)
