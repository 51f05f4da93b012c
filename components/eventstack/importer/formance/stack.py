"""One Stack with its objects, as the config of one stack."""

from collections.abc import Mapping

from eventstack.broker.stack_spec import BY_SERVICE
from eventstack.formance.catalog import CATALOG, VERSION_SETS
from eventstack.formance.module_parts import CONSUMERS, PUBLISHERS
from eventstack.importer.formance import connections, gateway, registries, versions
from eventstack.importer.formance.module_options import (
    SHARED_OPTIONS,
    has_option,
    module_client_ids,
    module_options,
    own_clients,
)
from eventstack.importer.formance.source import Config, Source, pruned
from eventstack.importer.formance.workloads import add_workloads
from eventstack.model.problems import Findings
from eventstack.model.spec import parse
from eventstack.stack.definition import Module
from eventstack.stack.plan.stack import plan_stack
from eventstack.stack.spec.stack import StackSpec

CHECK = "check"
"""What to skip in order to get config that would fail its preview."""
_CAN_PUBLISH = (*PUBLISHERS, "gateway")
_LAST_KEYS = ("modules", "consumers", "objects", "patches")


def stack_config(source: Source) -> Config:
    chosen = versions.module_versions(source)
    _report_strays(source)
    if not all(chosen.values()):
        return {}
    config = _outline(source, chosen)
    if (modules := _plan(source, config, Findings())) is not None:
        config |= pruned(images=registries.images(source, modules))
        add_workloads(source, modules, config)
    findings = Findings(("eventstack:stacks", source.name))
    _plan(source, config, findings)
    for problem in findings.errors:
        source.report.gap(source.stack.place, f"its config would fail the preview: {problem}".rstrip("."), CHECK)
    return dict(sorted(config.items(), key=lambda item: _LAST_KEYS.index(item[0]) if item[0] in _LAST_KEYS else -1))


def _plan(source: Source, config: Config, findings: Findings) -> Mapping[str, Module] | None:
    spec = parse(StackSpec, config, findings)
    return None if spec is None else plan_stack(source.name, spec, None, findings, [CATALOG]).modules


def _outline(source: Source, chosen: Mapping[str, str]) -> Config:
    stack, settings = source.stack.spec, source.settings
    version_set = versions.nearest_set(source, chosen)
    server, own_servers = connections.postgres(source, (name for name in chosen if has_option(name, "connection_pool")))
    if broker := connections.broker(source):
        broker |= pruned(mode=versions.broker_mode(source, chosen, broker["url"].startswith("kafka:")))
    options = {name: module_options(source, name, version) for name, version in chosen.items()}
    shared = {
        "temporal": connections.temporal(source),
        "issuers": [issuer for item in settings.items("auth.issuers") for issuer in item.split()],
        "jsonLogs": settings.flag("logging.json"),
        **_lift_shared(options),
    }
    config = pruned(
        disabled=stack.disabled or None,
        debug=stack.debug or None,
        dev=stack.dev or None,
        **gateway.public_address(source),
        versionSet=version_set,
        namespaceLabels=settings.pairs("namespace.labels"),
        namespaceAnnotations=settings.pairs("namespace.annotations"),
        networkPolicies=settings.flag("networkpolicies.enabled"),
        postgres=server,
        broker=broker,
        telemetry=connections.telemetry(source),
        catalogs={CATALOG.name: shared},
        consumers=_consumers(source, by_service=bool(broker and broker.get("mode") == BY_SERVICE)),
        objects=list(gateway.gateway_objects(source)),
    )
    topics = {each.spec.service for each in source.all("BrokerTopic") if not each.is_derived}
    modules, client_ids = {}, module_client_ids(source)
    for name, module in source.modules.items():
        modules[name] = {"from": CATALOG.name} | pruned(
            version=None if VERSION_SETS.get(version_set or "", {}).get(name) == chosen[name] else chosen[name],
            debug=module.spec.debug or None,
            dev=module.spec.dev or None,
            publishes=(name in topics and name in _CAN_PUBLISH) or None,
            postgres=own_servers.get(name),
            oauthClient={"id": client_ids.get(name)},
        )
        modules[name] |= {"options": options[name]} if options[name] else {}
    return config | _aws(source) | {"modules": modules}


def _lift_shared(options: Mapping[str, Config]) -> Config:
    """Takes out the options on which several modules, and all that have them, agree."""
    shared = {}
    for key, field in SHARED_OPTIONS.items():
        holders = [own for name, own in options.items() if has_option(name, field)]
        if len(holders) > 1 and key in holders[0] and all(own.get(key) == holders[0][key] for own in holders):
            for own in holders:
                shared[key] = own.pop(key)
    return shared


def _aws(source: Source) -> Config:
    if not (name := source.settings.text("aws.service-account")):
        return {}
    if (account := source.shared("ServiceAccount", name)) is None:
        source.report.note(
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


def _consumers(source: Source, by_service: bool) -> Config:
    consumers: Config = {}
    for consumer in source.all("BrokerConsumer"):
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
                source.report.gap(consumer.place, cause, f"BrokerConsumer/{consumer.name}?{service}")
    return {name: entry for name, entry in consumers.items() if entry["from"]}


def _report_strays(source: Source) -> None:
    """The objects and fields that no part of the config takes."""
    report, stack = source.report, source.stack
    if stack.spec.stack:
        report.note(stack.place, "`spec.stack` is left out. Formance's chart writes it, and the operator ignores it.")
    if stack.spec.enable_audit:
        report.note(stack.place, "`enableAudit` is left out. For audit records, consume the module `gateway`.")
    if missing := [kind for kind in stack.status.modules if kind.lower() not in source.modules]:
        report.note(stack.place, f"its status lists modules that the config will not have: {', '.join(missing)}.")
    for name, module in source.modules.items():
        if (first := source.all(module.kind)[0]) is not module:
            report.gap(module.place, f"the stack has the {name} {first.name} too", f"{module.kind}/{module.name}")
    strays = [] if "auth" in source.modules else [(each, "the stack has no Auth") for each in own_clients(source)]
    strays += (
        (each, f"`{each.spec.service}` is not a module of the stack that can use it")
        for kind, users in (("Database", source.modules), ("BrokerTopic", source.modules.keys() & _CAN_PUBLISH))
        for each in source.all(kind)
        if not each.is_derived and each.spec.service not in users
    )
    for resource, cause in strays:
        report.gap(resource.place, cause, f"{resource.kind}/{resource.name}")
