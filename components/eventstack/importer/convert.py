"""Turns files of objects, and perhaps a live NATS server, into an environment's config."""

import io
from collections.abc import Iterable, Sequence

from eventstack.importer.formance.stack import is_operator_input, operator_config
from eventstack.importer.inputs import InputFile, InputObject, key_of, read_objects
from eventstack.importer.nats import ImportedServer, is_nack_object, read_servers, stream_changes, streams_config
from eventstack.importer.output import Config, ImportLog, ImportResult, ReferenceKind, Vault
from eventstack.importer.secrets import SecretExtractor
from eventstack.importer.stack import SIZE_ERROR, StackImporter, check_config
from eventstack.model.documents import Document, load_documents
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.kubernetes.names import is_dns_label
from eventstack.model.passwords import PasswordDetector
from eventstack.model.problems import EventstackError, format_path


def convert(
    files: Sequence[InputFile],
    *,
    namespace: str | None = None,
    nats: Config | None = None,
    skips: Iterable[str] = (),
    public: Iterable[str] = (),
    references: ReferenceKind = "env",
    secret_namespace: str | None = None,
) -> ImportResult:
    """Raises an EventstackError that lists all that cannot be imported. `nats` says how to reach a live server."""
    log, vault = ImportLog(frozenset(skips)), Vault(references)
    as_text = _documents(files, as_written=True)
    is_formance = is_operator_input(as_text)
    if is_formance and nats:
        raise EventstackError("Formance's modules declare their own streams. Import the server apart, if at all.")
    if is_formance:
        config = operator_config(as_text, secret_namespace, vault, log)
    else:
        objects = read_objects(_documents(files, as_kubectl=True), namespace, log)
        config = _plain_config(objects, nats, PasswordDetector(frozenset(public)), vault, log)
    log.raise_errors()
    log.note_unused_skips()
    if not is_formance and "eventstack:stacks" in config:
        log.note(
            "next",
            "objects gain Eventstack's labels, so pods roll once. To take over what runs, add `adopt: true` to the "
            "stack and read `pulumi preview`.",
        )
    secrets = {name: value for name, value in vault.values.items() if value is not None}
    for name, value in secrets.items():
        if "\0" in value:
            raise EventstackError(f"the secret {name} holds a NUL, which no variable can. Correct it in the input.")
    return ImportResult(config, secrets, list(log.notes))


def _documents(files: Sequence[InputFile], **typing: bool) -> list[Document]:
    return [document for file in files for document in load_documents(io.BytesIO(file.content), file.name, **typing)]


def _plain_config(
    objects: list[InputObject], nats: Config | None, detector: PasswordDetector, vault: Vault, log: ImportLog
) -> Config:
    _assign_namespaces(objects, log)
    extractor = SecretExtractor(detector, vault, log)
    nack_objects = [each for each in objects if is_nack_object(each)]
    objects = extractor.extract([each for each in objects if not is_nack_object(each)])
    log.raise_errors()
    stacks = {}
    for name in sorted({str(each.namespace) for each in objects}):
        own = {key_of(each.manifest): each for each in objects if each.namespace == name}
        stacks[name] = StackImporter(name, own, vault, log, sorted(detector.public)).config()
    servers = [server for server in read_servers(nack_objects, nats, vault, log) if server.streams]
    log.raise_errors()
    if not (stacks or servers):
        log.error("input", "there is nothing to import", "Give Kubernetes objects, or a server that has streams.")
    streams = [streams_config(server.streams) for server in servers]
    for each in streams:
        extractor.refuse_passwords("NATS", each)
    log.raise_errors()
    config = _assemble(stacks, servers, streams)
    _verify(config, servers, vault, log)
    return config


def _assign_namespaces(objects: Sequence[InputObject], log: ImportLog) -> None:
    """Puts each object that has no namespace with the others, if they are all in one."""
    named = sorted({each.namespace for each in objects if each.namespace})
    for name in named:
        if not is_dns_label(name):
            log.error("input", f"{name!r} cannot name a namespace", "Use lower-case letters, digits and hyphens.")
    unplaced = [each for each in objects if each.namespace is None]
    guessed = [each for each in unplaced if not each.is_live and not each.kind.startswith("Cluster")]
    if guessed and len(named) > 1:
        log.error(guessed[0].place, "it names no namespace, and the input has several", "Add `--namespace NAME`.")
    for each in unplaced:
        each.namespace = named[0] if named else "default"
    if not all(map(is_nack_object, guessed)):
        log.note("input", f"objects without a namespace went into `{guessed[0].namespace}`. `--namespace` chooses.")


def _assemble(stacks: Config, servers: Sequence[ImportedServer], streams: Sequence[Config]) -> Config:
    """Joins one stack and one server. If there are more, nothing tells which stack uses which server."""
    if len(stacks) == len(servers) == 1:
        ((name, stack),) = stacks.items()
        return {"eventstack:stacks": {name: {"broker": servers[0].connection} | streams[0] | stack}}
    brokers = {
        f"nats-{index + 1}" if index else "nats": server.connection | streams[index]
        for index, server in enumerate(servers)
    }
    return non_empty(**{"eventstack:stacks": stacks, "eventstack:brokers": brokers})


def _verify(config: Config, servers: Sequence[ImportedServer], vault: Vault, log: ImportLog) -> None:
    result = check_config(config, vault)
    for finding in result.findings:
        problem = finding.problem
        if finding.severity == "warning" or problem.cause.startswith(SIZE_ERROR):
            log.note(format_path(problem.path), f"{problem.cause}. {problem.fix}")
        elif finding in result.errors:
            log.error(format_path(problem.path), problem.cause, "Correct it in the input, or `--skip` its object.")
    log.raise_errors()
    plans = [result.plan.brokers[name] for name in config.get("eventstack:brokers", ())] or result.plan.components
    for server, plan in zip(servers, plans, strict=False):
        for change in stream_changes(server.streams, plan):
            log.note("differs in NATS", change)
