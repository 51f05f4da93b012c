"""Writes each Stack of the operator, with its objects and Settings, as the config of one stack."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from eventstack.broker.spec import BY_SERVICE
from eventstack.formance.catalog import CATALOG, VERSION_SETS
from eventstack.formance.crds import StackMemberFields
from eventstack.formance.module_parts import CONSUMERS, PUBLISHERS
from eventstack.importer.formance import connections
from eventstack.importer.formance.modules import (
    SHARED_OPTIONS,
    gateway_objects,
    has_option,
    module_client_ids,
    module_options,
    public_address,
    user_clients,
)
from eventstack.importer.formance.objects import OperatorObject, read_operator_objects
from eventstack.importer.formance.settings import Setting, StackSettings, log_unused_settings
from eventstack.importer.formance.source import StackSource, broker_mode, module_versions, nearest_version_set, pruned
from eventstack.importer.formance.workloads import add_workloads
from eventstack.importer.inputs import objects_in
from eventstack.importer.lifting import take_shared
from eventstack.importer.output import Config, ImportLog, Vault
from eventstack.model.documents import Document
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.problems import Findings, did_you_mean
from eventstack.model.spec import parse
from eventstack.stack.definition import Module
from eventstack.stack.plan import plan_stack
from eventstack.stack.spec.stack import StackSpec

_SKIP_CHECK = "check"
"""A user who skips this name gets the config even if it would fail its preview."""
_CAN_PUBLISH = (*PUBLISHERS, "gateway")
_LAST_KEYS = ("modules", "consumers", "objects", "patches")
_NEVER_DEFAULTS = ("modules", "consumers", "objects", "patches", "disabled", "host")


def is_operator_input(documents: Iterable[Document]) -> bool:
    """A chart that installs the operator is no such input. It has Settings too, but also its own Deployments."""
    objects = [raw.data for raw in objects_in(documents, ImportLog())]
    kinds = {each["kind"] for each in objects if "formance" in each["apiVersion"]}
    return "Stack" in kinds or bool(kinds and all(each["kind"] != "Deployment" for each in objects))


def operator_config(
    documents: Iterable[Document], secret_namespace: str | None, vault: Vault, log: ImportLog
) -> Config:
    objects = read_operator_objects(documents, log)
    stacks = {each.name: each for each in sorted(objects, key=lambda each: each.name) if each.kind == "Stack"}
    by_stack: dict[str | None, list[OperatorObject]] = defaultdict(list)
    for each in objects:
        by_stack[each.spec.stack if isinstance(each.spec, StackMemberFields) else None].append(each)
    if not stacks:
        log.raise_errors()
        log.error("input", "there is no Stack", "Give the Stack with its Settings, Versions and modules.")
    for name in sorted(filter(None, by_stack.keys() - stacks.keys())) if stacks else ():
        if not log.is_skipped(f"the objects of the stack {name}", [f"Stack/{name}"]):
            guess = did_you_mean(name, stacks)
            cause = f"its Stack `{name}` is not in the input" + (f" ({guess})" if guess else "")
            log.unsupported(by_stack[name][0].place, cause, f"Stack/{name}")
    settings = [Setting(each) for each in objects if each.kind == "Settings"]
    common = [each for each in by_stack[None] if each.kind not in ("Stack", "Settings")]
    configs = {}
    for name, stack in stacks.items():
        own = StackSettings(name, settings, log)
        configs[name] = _stack_config(StackSource(stack, by_stack[name] + common, own, vault, log, secret_namespace))
    log_unused_settings(settings, stacks, log)
    log.raise_errors()
    layers = list(configs.values())
    defaults = take_shared(layers, (key for key in layers[0] if key not in _NEVER_DEFAULTS))
    return non_empty(**{"eventstack:defaults": defaults, "eventstack:stacks": configs})


def _stack_config(source: StackSource) -> Config:
    versions = module_versions(source)
    _log_unused_objects(source)
    if not all(versions.values()):
        return {}
    config = _base_config(source, versions)
    if (modules := _plan(source, config, Findings())) is not None:
        config |= pruned(images=connections.images(source, modules))
        add_workloads(source, modules, config)
    findings = Findings(("eventstack:stacks", source.name))
    _plan(source, config, findings)
    for problem in findings.errors:
        source.log.unsupported(
            source.stack.place, f"its config would fail the preview: {problem}".rstrip("."), _SKIP_CHECK
        )
    return dict(sorted(config.items(), key=lambda item: _LAST_KEYS.index(item[0]) if item[0] in _LAST_KEYS else -1))


def _plan(source: StackSource, config: Config, findings: Findings) -> Mapping[str, Module] | None:
    spec = parse(StackSpec, config, findings)
    return None if spec is None else plan_stack(source.name, spec, None, findings, [CATALOG]).modules


def _base_config(source: StackSource, versions: Mapping[str, str]) -> Config:
    stack, settings = source.stack.spec, source.settings
    version_set = nearest_version_set(source, versions)
    server, own_servers = connections.postgres(
        source, (name for name in versions if has_option(name, "connectionPool"))
    )
    if broker := connections.broker(source):
        is_kafka = broker["url"].startswith("kafka:")
        # The groups have their positions under the operator's names, also while no pod is there to show that.
        broker |= pruned(mode=broker_mode(source, versions, is_kafka)) | ({"prefixGroups": False} if is_kafka else {})
    options = {name: module_options(source, name, version) for name, version in versions.items()}
    shared = {
        "temporal": connections.temporal(source),
        "issuers": [issuer for item in settings.items("auth.issuers") for issuer in item.split()],
        "jsonLogs": settings.flag("logging.json"),
    }
    for key in SHARED_OPTIONS:
        shared |= take_shared([own for name, own in options.items() if has_option(name, key)], [key])
    config = pruned(
        disabled=stack.disabled or None,
        debug=stack.debug or None,
        dev=stack.dev or None,
        **public_address(source),
        versionSet=version_set,
        namespaceLabels=settings.pairs("namespace.labels"),
        namespaceAnnotations=settings.pairs("namespace.annotations"),
        networkPolicies=settings.flag("networkpolicies.enabled"),
        postgres=server,
        broker=broker,
        telemetry=connections.telemetry(source),
        catalogs={CATALOG.name: shared},
        consumers=_consumers(source, by_service=bool(broker and broker.get("mode") == BY_SERVICE)),
        objects=list(gateway_objects(source)),
    )
    topics = {each.spec.service for each in source.of_kind("BrokerTopic") if not each.is_derived}
    modules, client_ids = {}, module_client_ids(source)
    for name, module in source.modules.items():
        modules[name] = {"from": CATALOG.name} | pruned(
            version=None if VERSION_SETS.get(version_set or "", {}).get(name) == versions[name] else versions[name],
            debug=module.spec.debug or None,
            dev=module.spec.dev or None,
            publishes=(name in topics and name in _CAN_PUBLISH) or None,
            postgres=own_servers.get(name),
            oauthClient={"id": client_ids.get(name)},
        )
        modules[name] |= {"options": options[name]} if options[name] else {}
    return config | _aws_service_account(source) | {"modules": modules}


def _aws_service_account(source: StackSource) -> Config:
    if not (name := source.settings.text("aws.service-account")):
        return {}
    if (account := source.find_shared("ServiceAccount", name)) is None:
        source.log.note(
            source.stack.place,
            f"the ServiceAccount `{name}` is not in the input. Add it there, or to the stack's `serviceAccounts`.",
        )
        return {"awsServiceAccount": name}
    annotations = {
        key: value
        for key, value in account.metadata.annotations.items()
        if not key.startswith(("kubectl.kubernetes.io/", "meta.helm.sh/", "formance.com/"))
    }
    return {"awsServiceAccount": name, "serviceAccounts": {name: pruned(annotations=annotations)}}


def _consumers(source: StackSource, by_service: bool) -> Config:
    consumers: Config = {}
    for consumer in source.of_kind("BrokerConsumer"):
        spec = consumer.spec
        if consumer.is_derived or (
            spec.queried_by in source.modules and spec.queried_by in CONSUMERS and not spec.name
        ):
            continue
        name = f"{spec.queried_by}_{spec.name}" if spec.name and not by_service else spec.queried_by
        entry = consumers.setdefault(name, {"from": [], "group": None if name == spec.queried_by else spec.queried_by})
        for service in spec.services:
            if service in source.modules and service in _CAN_PUBLISH:
                entry["from"] = sorted({*entry["from"], service})
            else:
                cause = f"it reads `{service}`, which is not a publishing module of the stack"
                source.log.unsupported(consumer.place, cause, f"BrokerConsumer/{consumer.name}?{service}")
    return {name: entry for name, entry in consumers.items() if entry["from"]}


def _log_unused_objects(source: StackSource) -> None:
    """Accounts for the objects and fields that no part of the config takes."""
    log, stack = source.log, source.stack
    if stack.spec.stack:
        log.note(stack.place, "`spec.stack` is left out. Formance's chart writes it, and the operator ignores it.")
    if stack.spec.enable_audit:
        log.note(stack.place, "`enableAudit` is left out. For audit records, consume the module `gateway`.")
    if missing := [kind for kind in stack.status.modules if kind.lower() not in source.modules]:
        log.note(stack.place, f"its status lists modules that the config will not have: {', '.join(missing)}.")
    for name, module in source.modules.items():
        if (first := source.of_kind(module.kind)[0]) is not module:
            log.unsupported(module.place, f"the stack has the {name} {first.name} too", f"{module.kind}/{module.name}")
    unused = [] if "auth" in source.modules else [(each, "the stack has no Auth") for each in user_clients(source)]
    unused += (
        (each, f"`{each.spec.service}` is not a module of the stack that can use it")
        for kind, users in (("Database", source.modules), ("BrokerTopic", source.modules.keys() & _CAN_PUBLISH))
        for each in source.of_kind(kind)
        if not each.is_derived and each.spec.service not in users
    )
    for resource, cause in unused:
        log.unsupported(resource.place, cause, f"{resource.kind}/{resource.name}")
