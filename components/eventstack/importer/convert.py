"""Turns files of objects, and perhaps a live broker, into an environment's config."""

import io
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eventstack.importer.charts import Release, chart_config, read_releases
from eventstack.importer.comparing import remaining_differences
from eventstack.importer.consumers import assign_consumers, lift_consumers
from eventstack.importer.files import save_files, split_into_files
from eventstack.importer.formance.stack import is_operator_input, operator_config
from eventstack.importer.inputs import InputFile, InputObject, ObjectKey, key_of, read_objects
from eventstack.importer.kafka import is_kafka_object, read_kafka
from eventstack.importer.nats import ImportedServer, is_nack_object, read_servers, stream_changes, streams_config
from eventstack.importer.output import STACKS_KEY, Config, ImportLog, ImportResult, Vault, yaml_text
from eventstack.importer.secrets import SecretExtractor
from eventstack.importer.stack import StackImporter
from eventstack.model.documents import Document, load_documents
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.kubernetes.names import is_dns_label
from eventstack.model.passwords import PasswordDetector
from eventstack.model.problems import EventstackError, format_path
from eventstack.program.offline import CheckResult, check_text

_BROKERS_KEY = "eventstack:brokers"
_SIZE_ERROR = "the config takes"
_FIX_THE_INPUT = "Correct it in the input, or `--skip` its object."


@dataclass(frozen=True)
class ImportOptions:
    """These are the command's options. `nats` and `kafka` have the keys by which a broker is reached."""

    namespace: str | None = None
    nats: Config | None = None
    kafka: Config | None = None
    skips: Iterable[str] = ()
    public: Iterable[str] = ()
    secret_namespace: str | None = None
    charts: Mapping[str, str] = field(default_factory=dict)
    consumers: Mapping[str, str] = field(default_factory=dict)
    output: Path | None = None


def convert(files: Sequence[InputFile], options: ImportOptions, vault: Vault) -> ImportResult:
    """Raises an EventstackError that lists all that cannot be imported. It writes nothing that stays."""
    log = ImportLog(frozenset(options.skips))
    for path in (each for each in (options.output, vault.folder) if "{" in str(each)):
        raise EventstackError(f"the config would name {path}, where `{{` starts a placeholder. Choose another path.")
    documents = _documents(files, as_kubectl=True)
    if not is_operator_input(documents):
        config = _PlainImporter(options, vault, log).config(documents)
    elif options.nats or options.kafka or options.charts or options.consumers:
        raise EventstackError("Formance's modules declare their own streams. Import the rest apart, if at all.")
    else:
        config = operator_config(_documents(files, as_written=True), options.secret_namespace, vault, log)
    log.raise_errors()
    log.note_unused_skips()
    secrets = {name: value for name, value in vault.values.items() if value is not None}
    for name, value in secrets.items():
        if "\0" in value and "/" not in name:
            raise EventstackError(f"the secret {name} holds a NUL, which no variable can. Correct it in the input.")
    config, written = split_into_files(config, options.output) if options.output else (config, {})
    return ImportResult(config, written, secrets, list(log.notes))


def _documents(files: Sequence[InputFile], **typing: bool) -> list[Document]:
    return [document for file in files for document in load_documents(io.BytesIO(file.content), file.name, **typing)]


@dataclass
class _PlainImporter:
    options: ImportOptions
    vault: Vault
    log: ImportLog
    _found: dict[str, dict[ObjectKey, InputObject]] = field(default_factory=lambda: defaultdict(dict))
    """Holds the objects of each stack."""

    def config(self, documents: list[Document]) -> Config:
        options, vault, log = self.options, self.vault, self.log
        detector = PasswordDetector(frozenset(options.public))
        extractor = SecretExtractor(detector, vault, log)
        releases = read_releases(documents, options.charts, log)
        objects = read_objects(documents, options.namespace, log)
        objects = [each for each in objects if not any(release.has(each) for release in releases)]
        _assign_namespaces(objects, releases, log)
        for each in extractor.extract([each for each in objects if not _is_of_a_broker(each)]):
            self._found[str(each.namespace)][key_of(each.manifest)] = each
        log.raise_errors()
        stacks = {
            name: StackImporter(name, self._found[name], vault, log, sorted(detector.public)).config()
            for name in sorted({*self._found, *(release.namespace for release in releases)})
        }
        for release in releases:
            stacks[release.namespace].setdefault("charts", {})[release.name] = chart_config(release, detector, vault)
        servers = read_servers(list(filter(is_nack_object, objects)), options.nats, vault, log)
        servers = [server for server in servers if server.streams]
        clusters = read_kafka(list(filter(is_kafka_object, objects)), options.kafka, vault, log)
        log.raise_errors()
        brokers = {
            _numbered("nats", index): (each.connection, lift_consumers(streams_config(each.streams)))
            for index, each in enumerate(servers)
        }
        brokers |= {_numbered("kafka", index): (each.connection, each.config) for index, each in enumerate(clusters)}
        if not (stacks or brokers):
            log.error(
                "input", "there is nothing to import", "Give Kubernetes objects, or a server with streams or topics."
            )
        for name, (_, content) in brokers.items():
            extractor.refuse_passwords(name, content)
        config = self._assemble(stacks, brokers)
        log.raise_errors()
        result = self._check(config)
        self._note_differences(result, releases, servers)
        if stacks:
            log.note(
                "next",
                "objects gain Eventstack's labels, so pods roll once. To take over what runs, add `adopt: true` to "
                "the stack and read `pulumi preview`.",
            )
        return config

    def _assemble(self, stacks: Config, brokers: Mapping[str, tuple[Config, Config]]) -> Config:
        """Joins one stack and one broker. If there are more, nothing tells which stack uses which broker."""
        if len(stacks) == len(brokers) == 1:
            ((name, stack),), ((connection, content),) = stacks.items(), brokers.values()
            assign_consumers(joined := {"broker": connection} | content | stack, self.options.consumers, self.log)
            return {STACKS_KEY: {name: joined}}
        if self.options.consumers:
            cause = "it needs the workloads of one namespace and the consumers of one broker"
            self.log.error("--consumer", cause, "Give both in one import, and any others in another.")
        apart = {name: connection | content for name, (connection, content) in brokers.items()}
        return non_empty(**{STACKS_KEY: stacks, _BROKERS_KEY: apart})

    def _check(self, config: Config) -> CheckResult:
        """Plans the text and the files that the user gets, just as `eventstack check` and `pulumi up` would."""
        with tempfile.TemporaryDirectory() as folder:
            printed, files = split_into_files(config, Path(folder)) if self.options.output else (config, {})
            save_files(files)
            result = check_text(yaml_text({"config": printed | self.vault.stand_ins}))
        for finding in result.findings:
            problem, place = finding.problem, format_path(finding.problem.path)
            cause = problem.cause.replace(folder, str(self.options.output))
            if cause.startswith(_SIZE_ERROR):
                self.log.note(place, f"{cause}. Import again with `--output FOLDER`.")
            elif finding.severity == "warning":
                self.log.note(place, f"{cause}. {problem.fix}")
            elif finding in result.errors and problem.path[2:3] == ("objects",) and len(problem.path) > 3:
                own = config[STACKS_KEY][problem.path[1]]["objects"][problem.path[3]]
                label = f"{own['kind']}/{own['metadata']['name']}"
                self.log.unsupported(label, f"{format_path(problem.path[4:])}: {cause}", label)
            elif finding in result.errors:
                self.log.error(place, cause, problem.fix if "charts" in problem.path else _FIX_THE_INPUT)
        self.log.raise_errors()
        return result

    def _note_differences(
        self, result: CheckResult, releases: Sequence[Release], servers: Sequence[ImportedServer]
    ) -> None:
        for name, plan in result.plan.stacks.items():
            rendered = {key_of(manifest): manifest for manifest in plan.manifests}
            for release in (each for each in releases if each.namespace == name):
                for kind, own in (key for key in release.objects if rendered.pop(key, None) is None):
                    self.log.note(f"differs in {name}", f"the chart {release.name} no longer has the {kind} {own}.")
            for names, changes in remaining_differences(self._found[name], rendered, self.vault).items():
                self.log.note(f"differs in {name}", "\n  ".join([names, *changes]))
        for index, server in enumerate(servers):
            holder = result.plan.brokers.get(_numbered("nats", index)) or result.plan.components[0]
            for change in stream_changes(server.streams, holder):
                self.log.note("differs in NATS", change)


def _is_of_a_broker(found: InputObject) -> bool:
    return is_nack_object(found) or is_kafka_object(found)


def _numbered(name: str, index: int) -> str:
    return f"{name}-{index + 1}" if index else name


def _assign_namespaces(objects: Sequence[InputObject], releases: Sequence[Release], log: ImportLog) -> None:
    """Puts each object that has no namespace with the others, if they are all in one."""
    named = sorted({*(each.namespace for each in objects if each.namespace), *(each.namespace for each in releases)})
    for name in named:
        if not is_dns_label(name):
            log.error("input", f"{name!r} cannot name a namespace", "Use lower-case letters, digits and hyphens.")
    unplaced = [each for each in objects if each.namespace is None]
    guessed = [each for each in unplaced if not each.is_live and not each.kind.startswith("Cluster")]
    if guessed and len(named) > 1:
        log.error(guessed[0].place, "it names no namespace, and the input has several", "Add `--namespace NAME`.")
    for each in unplaced:
        each.namespace = named[0] if named else "default"
    if not all(map(_is_of_a_broker, guessed)):
        log.note("input", f"objects without a namespace went into `{guessed[0].namespace}`. `--namespace` chooses.")
